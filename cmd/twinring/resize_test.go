package main

import (
	"bufio"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/internal/testcluster"
)

const (
	// movingTimeout is short, since a move takes some tens of them.
	movingTimeout = 250 * time.Millisecond
	membersKey    = "twinring:j1:{twinring}:members1"
)

// A resizable pool has three servers for its master ring, of which the settings name some.
type resizable struct {
	*testcluster.Cluster
	t *testing.T
}

func newResizable(t *testing.T) resizable {
	return resizable{testcluster.New(t, testcluster.Options{Masters: 3, Backups: 1, Redis: true}), t}
}

func (p resizable) masters(positions ...int) (addrs []string) {
	for _, i := range positions {
		addrs = append(addrs, p.Master[i].Addr())
	}
	return addrs
}

func (p resizable) env(membership string, masters []string) []string {
	return append(p.Env(), "TWINRING_TIMEOUT="+movingTimeout.String(), "TWINRING_MEMBERSHIP="+membership, "TWINRING_MASTER="+strings.Join(masters, ","))
}

func (p resizable) start(cfg client.Config) *client.Client {
	p.t.Helper()
	if cfg.Backup == nil {
		cfg.Backup = testcluster.Addrs(p.Backup)
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	cfg.RedisURL, cfg.Timeout, cfg.MoveAfter = p.Redis.Addr(), movingTimeout, movingTimeout
	c, err := client.New(cfg)
	require.NoError(p.t, err)
	p.t.Cleanup(func() { _ = c.Close() })
	return c
}

// startShared also spares the test the 50 timeouts for which new lists do not move.
func (p resizable) startShared(masters []string) *client.Client {
	p.t.Helper()
	c := p.start(client.Config{Membership: client.SharedMembership, Master: masters})
	require.Eventually(p.t, func() bool { return c.Stats().Move.Epoch > 0 }, patience, tick)
	require.NoError(p.t, redisOf(p.t, p.Cluster).HSet(p.t.Context(), membersKey, "since", 0).Err())
	return c
}

// awaitFinding runs doctor until its text matches the pattern.
func awaitFinding(t *testing.T, env []string, pattern string) {
	t.Helper()
	var text string
	for end, want := time.Now().Add(patience), regexp.MustCompile(pattern); !want.MatchString(text); {
		require.True(t, time.Now().Before(end), "doctor never said %q:\n%s", pattern, text)
		text = finish(t, command(t, env, "doctor")).stdout
	}
}

// watchStats returns once `stats --watch` has printed something. stop returns all that it has.
func watchStats(t *testing.T, env []string, args ...string) (stop func() string) {
	t.Helper()
	cmd := command(t, env, append([]string{"stats", "--watch", "--interval=100ms"}, args...)...)
	pipe, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	var (
		text    strings.Builder
		reading sync.WaitGroup
		out     = bufio.NewReader(pipe)
	)
	stop = sync.OnceValue(func() string {
		_ = cmd.Process.Signal(os.Interrupt)
		reading.Wait()
		_ = cmd.Wait()
		return text.String()
	})
	t.Cleanup(func() { stop() })
	_, err = out.Peek(1)
	require.NoError(t, err)
	reading.Go(func() { _, _ = out.WriteTo(&text) })
	return stop
}

func TestAMoveIsWatchedAwaitedAndLeftByTheWayBack(t *testing.T) {
	t.Parallel()
	const keys = 5000 // at the pace for one node, the copy lasts long enough to report its progress
	p := newResizable(t)
	before, after := p.masters(0, 1), p.masters(2)
	env := p.env("shared", after)
	fill(t, plain(before...), keys)
	old := p.startShared(before)
	stopText, stopJSON := watchStats(t, env), watchStats(t, env, "--json")
	c := p.startShared(after)
	require.NoError(t, old.Close())

	waited := twinring(t, exitOK, env, "wait", "--timeout=3m")
	assert.Contains(t, waited.stderr, "waiting: the master ring is moving")
	assert.NotContains(t, waited.stderr, "Stop no node")
	shown := decode[struct {
		Shared struct {
			Phase string
			Lists failover.Lists
		} `json:"shared_lists"`
	}](t, twinring(t, exitOK, env, "doctor", "--json").stdout).Shared
	require.Equal(t, "stable", shown.Phase, "wait returned before the move had ended")
	require.Equal(t, after, shown.Lists.Master.Servers)

	text := stopText()
	assert.NotRegexp(t, `low hit rate.*\n(!.*\n)*Move: The master`, text, "the copy's own reads were blamed on the nodes")
	for _, want := range []string{
		`master-2 \(` + after[0] + `\) +\w+, joining `,
		`master-1 \(` + before[1] + `\) +\w+, leaving `,
		`Move: The master ring is moving, in phase 2 of 8 \(copy\)`,
		`Sweep: copying .*, [1-9]\d* of \d+ keys`,
	} {
		assert.True(t, regexp.MustCompile(want).MatchString(text), "stats never showed %q", want)
	}
	assert.True(t, slices.ContainsFunc(slices.Collect(strings.Lines(stopJSON())), func(line string) bool {
		r := decode[struct {
			Servers []struct{ Name, Role string }
			Sweeps  []struct{ Done, Total int }
			Lists   struct{ Phase, Ring string } `json:"shared_lists"`
		}](t, line)
		return r.Lists.Phase == "copy" && r.Lists.Ring == "master" && len(r.Sweeps) == 1 && r.Sweeps[0].Done > 0 &&
			fmt.Sprint(r.Servers) == "[{master-0 leaving} {master-1 leaving} {master-2 joining} {backup-0 } {redis }]"
	}), "stats --json never showed the copy")
	assert.NotRegexp(t, "Move|joining|leaving|master-1", twinring(t, exitOK, env, "stats").stdout)
	require.NoError(t, errors.Join(p.Master[0].Kill(), p.Master[1].Kill()))
	require.NoError(t, c.Set(t.Context(), item(keyN(0), "new")))
	require.NoError(t, c.Delete(t.Context(), keyN(1)))

	stray := p.start(client.Config{Master: after})
	awaitFinding(t, env, "PROBLEM .*lists have moved.* `fixed`")
	assert.Contains(t, diagnose(t, exitFound, env...), "problem cannot-follow")
	require.NoError(t, stray.Close())

	// The steps of "The way back".
	twinring(t, exitOK, env, "wait", "--timeout=3m")
	require.NoError(t, c.Close())
	rdb := redisOf(t, p.Cluster)
	require.NoError(t, rdb.Del(t.Context(), rdb.Keys(t.Context(), "twinring:j1:*").Val()...).Err())
	fixed := p.start(client.Config{Master: shown.Lists.Master.Servers, Backup: shown.Lists.Backup.Servers, Placement: shown.Lists.Master.Placement})

	found := make(map[string]int)
	for i := range keys {
		got, err := fixed.Get(t.Context(), keyN(i))
		if err == nil {
			found[string(got.Value)+" from "+got.Source.String()]++
		} else {
			found[err.Error()]++
		}
	}
	assert.Equal(t, map[string]int{"old from master": keys - 2, "new from master": 1, memcache.ErrCacheMiss.Error(): 1}, found)
	assert.NotContains(t, diagnose(t, exitOK, p.env("fixed", after)...), "namespace twinring")
}

func TestDoctorSaysWhatHoldsAMoveUp(t *testing.T) {
	t.Parallel()
	p := newResizable(t)
	before, after := p.masters(0, 1), p.masters(0, 1, 2)
	env, self := p.env("shared", after), fmt.Sprintf(`\S+\[%d\]`, os.Getpid())
	old := p.startShared(before)
	awaitFinding(t, env, "no client wants to change that")
	assert.Contains(t, twinring(t, exitOK, env, "wait", "--timeout=3m").stderr, "Stop no node that is still in use")

	p.startShared(after)
	awaitFinding(t, env, "clients want different lists: .*the present lists for "+self)
	o := twinring(t, exitFound, env, "wait", "--timeout=2s")
	assert.Contains(t, o.stdout, "! clients want different lists")
	assert.Contains(t, twinring(t, exitOK, env, "stats").stdout, "Move: Other lists are wanted by 1 of 2 live clients, and no move has started yet\n! clients want different lists")

	require.NoError(t, p.Master[2].Kill())
	require.NoError(t, old.Close())
	awaitFinding(t, env, "The move is waiting: "+self+": .*"+after[2]+".*connection refused")

	p.start(client.Config{Master: before})
	awaitFinding(t, env, "The move is waiting: a client that is `fixed`")
}

func TestDoctorAndTheLogWarnWhenFixedListsDiffer(t *testing.T) {
	t.Parallel()
	p := newResizable(t)
	before, after := p.masters(0, 1), p.masters(0, 1, 2)
	p.start(client.Config{Master: before})
	awaitFinding(t, p.env("fixed", after), "PROBLEM .*a client used .*master="+strings.Join(before, ",")+" ")
	assert.NotContains(t, diagnose(t, exitOK, p.env("fixed", before)...), "layouts-differ")

	log, err := os.Create(t.TempDir() + "/log")
	require.NoError(t, err)
	defer log.Close()
	p.start(client.Config{Master: after, Logger: slog.New(slog.NewTextHandler(log, nil))})
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		text, _ := os.ReadFile(log.Name())
		assert.Regexp(t, "WARN .*other clients use other lists.* others=.*master="+strings.Join(before, ",")+" ", string(text))
	}, patience, tick)
}
