package release

import (
	"encoding/json"
	"flag"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/integration/internal/rig"
)

var capture = flag.Bool("capture", false, "rewrite testdata/*.json from a build of the released commit, which needs the git history")

func TestCaptureWhatTheReleaseStores(t *testing.T) {
	if !*capture {
		t.Skip("it rewrites testdata; run with -capture")
	}
	released := buildReleasedPeer(t)
	for name, scene := range map[string]func(t *testing.T, r *rig.Rig, p *peer) snapshot{
		"record1": func(t *testing.T, r *rig.Rig, p *peer) snapshot {
			p.expect("set lasting value", ok)
			p.expect("set expired value 3", ok)
			p.expect("add lock holder", ok)
			p.expect("add expired-lock holder 3", ok)
			p.expect("fetch shared:absent", "error: twinring: not found")
			p.expect("begin-load shared:abandoned", ok)
			return fromRedis(t, r, "twinring:v:*")
		},
		"marker1": func(t *testing.T, r *rig.Rig, p *peer) snapshot {
			p.expect("fetch absent", "error: twinring: not found")
			p.expect("begin-load loading", ok)
			items, err := r.Plain(r.Master[0]).GetMulti([]string{"absent", "loading"})
			require.NoError(t, err)
			s := snapshot{Items: make(map[string]item)}
			for key, held := range items {
				s.Items[key] = item{held.Flags, held.Value}
			}
			return s
		},
		"j1-seen": func(t *testing.T, r *rig.Rig, _ *peer) snapshot { return journalOf(t, r) },
		"j1-keys": func(t *testing.T, r *rig.Rig, p *peer) snapshot {
			require.NoError(t, r.Master[0].Freeze())
			p.expect("set unanswered new", ok)
			p.expect("set missed new", ok)
			return journalOf(t, r)
		},
		"j1-flush": func(t *testing.T, r *rig.Rig, p *peer) snapshot {
			require.NoError(t, r.Master[0].Kill())
			p.expect("flush", "error")
			return journalOf(t, r)
		},
		"j1-overflow": func(t *testing.T, r *rig.Rig, p *peer) snapshot {
			require.NoError(t, r.Master[0].Kill())
			for _, key := range []string{"a", "b", "c", "d"} {
				p.expect("set "+key+" new", ok)
			}
			return journalOf(t, r)
		},
		"bloom1": func(t *testing.T, r *rig.Rig, p *peer) snapshot {
			p.expect("build-filter user:1", ok)
			return fromRedis(t, r, "twinring:f:*")
		},
		"stock1": func(t *testing.T, r *rig.Rig, p *peer) snapshot {
			p.expect("sell tickets", ok)
			return fromRedis(t, r, "stock:*")
		},
		"cookie-v1": func(_ *testing.T, _ *rig.Rig, p *peer) snapshot { return snapshot{Cookies: p.ask("log-in")} },
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t, rig.Single())
			p := startPeer(t, r, []string{released}, "TWINRING_JOURNAL_LIMIT=3",
				"TWINRING_POLICY_SHARED=prefix=shared: shared absent_ttl=5200w", // outlasts any test
				"TWINRING_POLICY_USERS=prefix=user: filter_capacity=100")
			summary := func() int64 { return r.PlainRedis().HLen(t.Context(), journalPrefix+"summary").Val() }
			require.Eventually(t, func() bool { return summary() == 2 }, patience, 50*time.Millisecond, "both nodes should be seen")
			text, err := json.MarshalIndent(scene(t, r, p), "", "\t")
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(snapshotPath(name), append(text, '\n'), 0o644))
		})
	}
}

// journalOf leaves out the layouts, which name this run's ports.
func journalOf(t *testing.T, r *rig.Rig) snapshot {
	s := fromRedis(t, r, journalPrefix+"*")
	delete(s.SortedSets, journalPrefix+"layouts")
	return s
}

func fromRedis(t *testing.T, r *rig.Rig, pattern string) snapshot {
	ctx, rdb := t.Context(), r.PlainRedis()
	s := snapshot{Strings: map[string][]byte{}, Hashes: map[string]map[string]string{}, SortedSets: map[string]map[string]float64{}}
	keys := rdb.Keys(ctx, pattern).Val()
	require.NotEmpty(t, keys)
	for _, key := range keys {
		switch kind := rdb.Type(ctx, key).Val(); kind {
		case "string":
			s.Strings[key] = []byte(rdb.Get(ctx, key).Val())
		case "hash":
			s.Hashes[key] = rdb.HGetAll(ctx, key).Val()
		default:
			require.Equal(t, "zset", kind, key)
			s.SortedSets[key] = make(map[string]float64)
			for _, z := range rdb.ZRangeWithScores(ctx, key, 0, -1).Val() {
				member, _ := z.Member.(string)
				s.SortedSets[key][member] = z.Score
			}
		}
	}
	return s
}
