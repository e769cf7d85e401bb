package main

import (
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

// Healing takes some tens of timeouts, so these tests have a shorter one than the others.
const healingTimeout = 400 * time.Millisecond

func healingEnv(c *testcluster.Cluster) []string {
	return append(c.Env(), "TWINRING_TIMEOUT="+healingTimeout.String())
}

// repeat runs each function again and again, until stop is called.
func repeat(t *testing.T, work ...func(round int)) (stop func()) {
	var (
		stopped atomic.Bool
		running sync.WaitGroup
	)
	for _, step := range work {
		running.Go(func() {
			for round := 0; !stopped.Load() && !t.Failed(); round++ {
				step(round)
				time.Sleep(2 * time.Millisecond)
			}
		})
	}
	stop = func() { stopped.Store(true); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestARollingRestartWithWaitLosesNothing(t *testing.T) {
	t.Parallel()
	const keys, written = 600, 200 // the rest are read only at the end
	c := testcluster.New(t, testcluster.Standard())
	writer, reader := connect(t, c, client.Config{Timeout: healingTimeout}), connect(t, c, client.Config{Timeout: healingTimeout})
	var acknowledged [keys]atomic.Int64
	for i := range keys {
		require.NoError(t, writer.Set(t.Context(), item(keyN(i), "0")))
	}
	check := func(i int) {
		atLeast := acknowledged[i].Load()
		got, err := reader.Get(t.Context(), keyN(i))
		if assert.NoError(t, err, keyN(i)) {
			version, _ := strconv.ParseInt(string(got.Value), 10, 64)
			assert.False(t, version < atLeast || got.Stale, "%s: got %+v after %d", keyN(i), got, atLeast)
		}
	}
	stop := repeat(t, func(round int) { check(round * 7 % written) }, func(round int) {
		assert.NoError(t, writer.Set(t.Context(), item(keyN(round%written), strconv.Itoa(round))))
		acknowledged[round%written].Store(int64(round))
	})

	twinring(t, exitOK, healingEnv(c), "wait")
	for _, s := range c.Servers() {
		require.NoError(t, s.Restart())
		assert.Contains(t, twinring(t, exitOK, healingEnv(c), "wait", "--timeout=1m").stdout, "The pool is whole")
	}
	stop()
	for i := range keys {
		check(i)
	}
	assert.Equal(t, keys, decode[struct{ Compared int }](t, twinring(t, exitOK, healingEnv(c), "verify", "--json").stdout).Compared)
}

func TestWaitSaysWhatItIsWaitingFor(t *testing.T) {
	t.Parallel()
	c := smallCluster(t)
	require.NoError(t, c.Backup[0].Kill())
	o := twinring(t, exitFound, healingEnv(c), "wait", "--timeout=3s")
	assert.Contains(t, o.stderr, "waiting: backup-0 is down")
	assert.Contains(t, o.stdout, "! backup-0 is down")
	assert.Contains(t, twinring(t, exitFound, healingEnv(c), "wait", "--timeout=3s", "--json").stdout, `{"whole":false,"waiting_for":["backup-0 is down`)
}

func TestStatsShowsARunningSweep(t *testing.T) {
	t.Parallel()
	c := smallCluster(t)
	fill(t, plain(c.Master[0].Addr()), 300)
	slow := command(t, healingEnv(c), "sync", "--from=master", "--to=backup", "--rate=5")
	require.NoError(t, slow.Start())
	require.Eventually(t, func() bool {
		sweeps := decode[struct{ Sweeps []client.SweepProgress }](t, twinring(t, exitOK, healingEnv(c), "stats", "--json").stdout).Sweeps
		return len(sweeps) == 1 && sweeps[0].Done > 0
	}, patience, tick)
	assert.Regexp(t, `Sweep: sync from master to backup, \d+ of 300 keys`, twinring(t, exitOK, healingEnv(c), "stats").stdout)
	require.NoError(t, slow.Process.Signal(os.Interrupt))
	_ = slow.Wait()
	assert.NotContains(t, twinring(t, exitOK, healingEnv(c), "stats").stdout, "Sweep")
}

func TestVerifyReportsByTierAndPolicy(t *testing.T) {
	t.Parallel()
	c := smallCluster(t)
	env := append(healingEnv(c), "TWINRING_POLICY_ODD=prefix=odd tiers=master+backup")
	fill(t, plain(c.Master[0].Addr()), 3)
	require.NoError(t, plain(c.Backup[0].Addr()).Set(item("odd\u009b", "deleted")))
	out := twinring(t, exitFound, env, "verify").stdout
	assert.Regexp(t, `backup +default +0 +3 +0 +0 +key:`, out)
	assert.Regexp(t, `backup +odd +0 +0 +1 +0 +odd\\u009b`, out)
	assert.Contains(t, out, "4 (100.00%) had a wrong copy")
	assert.Regexp(t, `redis +default +0 +3 +0 +3 `, twinring(t, exitOK, env, "verify", "--repair").stdout)
	assert.Contains(t, twinring(t, exitOK, env, "verify", "--sample").stdout, "Compared 3 keys")
}

func TestExplainSaysWhereAKeyIsUnderTheWrongPlacement(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, testcluster.Options{Masters: 2})
	fill(t, plain(testcluster.Addrs(c.Master)...), 1)
	twinring(t, exitOK, c.Env(), "explain", keyN(0))
	reversed := testcluster.Addrs(c.Master)
	slices.Reverse(reversed)
	out := twinring(t, exitFound, append(c.Env(), "TWINRING_MASTER="+reversed[0]+","+reversed[1]), "explain", keyN(0)).stdout
	assert.Regexp(t, `Verdict: elsewhere. No home has the key, but it is on master-\d .*TWINRING_PLACEMENT`, out)
}
