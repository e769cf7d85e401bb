package infra

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

func masterAt(addr string) func(*client.Config) {
	return func(cfg *client.Config) { cfg.Master = []string{addr} }
}

// refusing is a server that is memcached in all but one command.
func refusing(command, reply string, hangUp bool) testcluster.Quirks {
	return func(words []string) (string, bool) {
		if strings.Join(words, " ") == command {
			return reply, hangUp
		}
		return "", false
	}
}

func longKeys(n, padding int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("%d:%s", i, strings.Repeat("k", padding))
	}
	return keys
}

func TestARefusedCommandTurnsOffAFeatureAndNeverTheNode(t *testing.T) {
	t.Parallel()
	with := func(quirks testcluster.Quirks) func(*testing.T, *testcluster.Server) string {
		return func(t *testing.T, s *testcluster.Server) string { return testcluster.ImitateMemcached(t, s, quirks) }
	}
	everything := client.Abilities{Meta: true, Stats: true, Listing: true, Flush: true, CAS: true}
	but := func(change func(*client.Abilities)) client.Abilities {
		can := everything
		change(&can)
		return can
	}
	noMeta, noFlush := but(func(can *client.Abilities) { can.Meta = false }), but(func(can *client.Abilities) { can.Flush = false })
	for name, tc := range map[string]struct {
		start func(*testing.T, *testcluster.Server) string
		can   client.Abilities
	}{
		"mcrouter":               {with(testcluster.Mcrouter), client.Abilities{CAS: true}},
		"ElastiCache Serverless": {with(testcluster.ElastiCacheServerless), but(func(can *client.Abilities) { can.Listing = false })},
		"the built-in proxy": {
			func(t *testing.T, s *testcluster.Server) string { return testcluster.NewBuiltInProxy(t, s) },
			client.Abilities{Meta: true, CAS: true},
		},
		"hangs up on version":        {with(refusing("version", "", true)), everything},
		"hangs up on stats settings": {with(refusing("stats settings", "", true)), everything},
		"fails stats settings":       {with(refusing("stats settings", "SERVER_ERROR not supported", false)), everything},
		"refuses mn":                 {with(refusing("mn", "CLIENT_ERROR bad command", false)), noMeta},
		"hangs up on mn":             {with(refusing("mn", "", true)), noMeta},
		"hangs up on flush_all":      {with(refusing("flush_all", "", true)), noFlush},
		"does not know flush_all":    {with(refusing("flush_all", "ERROR", false)), noFlush},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var log transcript
			// The keys need several round trips. They are few, since an imitation passes lines on one by one, and a proxy gets one for each.
			r, ctx, keys := rings(t), t.Context(), longKeys(400, 240)
			c := r.Client(patient, masterAt(tc.start(t, r.Master[0])), log.asLog)

			assert.Equal(t, tc.can.Flush, c.FlushAll(ctx) == nil)
			set(t, c, keys[399], "1")
			require.NoError(t, c.Ping(ctx))
			require.NoError(t, c.Add(ctx, &memcache.Item{Key: "lock", Value: []byte("ours")}))
			got, err := c.GetMulti(ctx, keys)
			require.NoError(t, err)
			require.Len(t, got, 1)
			assert.Equal(t, client.Master, got[keys[399]].Source)
			require.NoError(t, c.CompareAndSwap(ctx, &memcache.Item{Key: keys[399], Value: []byte("2"), CasID: got[keys[399]].CasID}))

			can, err := c.Admin().Abilities(ctx, "master-0")
			require.NoError(t, err)
			assert.Equal(t, tc.can, can)
			assert.Equal(t, client.Up, node(c, "master-0").State)
			for line := range strings.Lines(log.String()) {
				assert.Regexp(t, `"twinring: node is warming" node=backup-0 |"twinring: node is up" node=backup-0 .* was=warming|sweep="refilling backup-0"`, line,
					"only the refill that follows any FlushAll may be logged")
			}
		})
	}
}

func TestAbilitiesAreFoundAgainAfterARestart(t *testing.T) {
	t.Parallel()
	var upgraded atomic.Bool
	r := rings(t)
	c := r.Client(patient, masterAt(testcluster.ImitateMemcached(t, r.Master[0], func(words []string) (string, bool) {
		if upgraded.Load() {
			return "", false
		}
		return testcluster.Mcrouter(words)
	})))
	copiesCounters := func() bool {
		set(t, c, "n", "1")
		_, _ = c.Increment(t.Context(), "n", 1)
		item, err := r.Plain(r.Backup...).Get("n")
		return err == nil && string(item.Value) == "2"
	}
	require.False(t, copiesCounters())
	require.Error(t, c.FlushAll(t.Context()))

	upgraded.Store(true)
	require.NoError(t, r.Master[0].Restart())
	require.Eventually(t, copiesCounters, patience, poll)
	assert.NoError(t, c.FlushAll(t.Context()))
}

func TestCASIsTriedWhereSettingsDoNotTell(t *testing.T) {
	t.Parallel()
	r := rig.New(t, testcluster.Options{Masters: 1, MemcachedArgs: []string{"-C"}})
	can, err := r.Client(patient, masterAt(testcluster.ImitateMemcached(t, r.Master[0], testcluster.Mcrouter))).Admin().Abilities(t.Context(), "master-0")
	require.NoError(t, err)
	assert.False(t, can.CAS)
}

// A shard is the keys of one server behind a proxy, which can be made to fail.
type shard struct{ failing atomic.Bool }

func (s *shard) quirks(words []string) (string, bool) {
	for _, word := range words[1:] {
		if s.failing.Load() && strings.HasPrefix(word, "shard:") {
			return "SERVER_ERROR unavailable", false
		}
	}
	return testcluster.Mcrouter(words)
}

func TestOnlyTheKeysOfAFailedServerBehindAProxyFailOver(t *testing.T) {
	t.Parallel()
	var failed shard
	r := rig.New(t, rig.Single())
	c := r.Client(masterAt(testcluster.ImitateMemcached(t, r.Master[0], failed.quirks)), patient)
	set(t, c, "shard:k", "old")
	set(t, c, "other", "v")

	failed.failing.Store(true)
	set(t, c, "shard:k", "new")
	require.NoError(t, c.Add(t.Context(), &memcache.Item{Key: "shard:lock", Value: []byte("ours")}))
	got, err := c.GetMulti(t.Context(), []string{"shard:none", "shard:k", "other"})
	require.NoError(t, err)
	assert.Equal(t, []client.Source{client.Backup, client.Master}, []client.Source{got["shard:k"].Source, got["other"].Source})

	failed.failing.Store(false)
	awaitAllUp(t, c)
	requireValue(t, c, "shard:k", "new", client.Master)
	requireValue(t, c, "shard:lock", "ours", client.Master)
}

func TestAProxyWithNoLiveServerIsDown(t *testing.T) {
	t.Parallel()
	var dead atomic.Bool
	r := rings(t)
	c := r.Client(patient, masterAt(testcluster.ImitateMemcached(t, r.Master[0], func(words []string) (string, bool) {
		if reply, hangUp := testcluster.Mcrouter(words); reply != "" || !dead.Load() {
			return reply, hangUp
		}
		return "SERVER_ERROR connection error", false
	})))
	set(t, c, "k", "v")
	dead.Store(true)
	require.Eventually(t, func() bool {
		requireValue(t, c, "k", "v", client.Backup)
		return node(c, "master-0").State == client.Down
	}, patience, poll)
	assert.Contains(t, node(c, "master-0").Cause, "no server behind the proxy")

	dead.Store(false)
	awaitAllUp(t, c)
	requireValue(t, c, "k", "v", client.Master)
}

func TestANameThatMovesFromAProxyToMemcachedIsFollowed(t *testing.T) {
	t.Parallel()
	r := rings(t)
	var target atomic.Pointer[string]
	target.Store(new(testcluster.ImitateMemcached(t, r.Master[0], testcluster.Mcrouter)))
	c := r.Client(func(cfg *client.Config) {
		cfg.Master, cfg.Backup, cfg.Timeout = []string{"cache.test"}, nil, timeout/5
		cfg.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return r.Dial(ctx, network, *target.Load())
		}
	})
	awaitAllUp(t, c)
	require.NoError(t, r.Plain(r.Backup...).Set(&memcache.Item{Key: "k", Value: []byte("new")}))
	target.Store(new(r.Backup[0].Addr()))
	require.Eventually(t, func() bool {
		got, err := c.Get(t.Context(), "k")
		return err == nil && string(got.Value) == "new"
	}, patience, poll)
}
