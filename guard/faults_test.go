package guard_test

import (
	"context"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/twinring/twinring/guard"
)

func TestEvictedFilterPassesEverything(t *testing.T) {
	_, rdb := startRedis(t)
	f := builtFilter(t, rdb)
	require.NoError(t, rdb.Del(t.Context(), liveKey).Err())
	require.NoError(t, f.Add(t.Context(), "new"))
	assertOpen(t, f)
}

func TestEvictedBuildIsNeverPublished(t *testing.T) {
	_, rdb := startRedis(t)
	f := builtFilter(t, rdb)
	err := f.Rebuild(t.Context(), scanThen([]string{"old"}, func() error {
		require.NoError(t, f.Add(t.Context(), "new"))
		require.NoError(t, rdb.Del(t.Context(), nextKey).Err())
		// Another rebuild starts a look-alike under the same key, and fails.
		require.Error(t, f.Rebuild(t.Context(), scanThen(nil, func() error { return assert.AnError })))
		return nil
	}))
	require.ErrorIs(t, err, guard.ErrRebuildLost)
	assertHolds(t, f, "old", "new")
}

func TestFilterFromASnapshotIsNotBelieved(t *testing.T) {
	server, rdb := startRedis(t)
	f := builtFilter(t, rdb)
	snapshot := rdb.Dump(t.Context(), liveKey).Val()
	require.NoError(t, f.Add(t.Context(), "new"))
	require.NoError(t, server.Restart())
	require.NoError(t, rdb.RestoreReplace(t.Context(), liveKey, 0, snapshot).Err())
	assertOpen(t, f)

	require.NoError(t, f.Rebuild(t.Context(), scan("old", "new")))
	awaitReady(t, f)
	assertHolds(t, f, "old", "new")
}

func TestFilterOnAPromotedReplicaIsNotBelieved(t *testing.T) {
	server, primary := startRedis(t, "--repl-diskless-sync-delay", "0")
	link, err := server.Link()
	require.NoError(t, err)
	host, port, err := net.SplitHostPort(link.Addr())
	require.NoError(t, err)
	_, replica := startRedis(t, "--replicaof", host, port)
	require.Eventually(t, func() bool {
		return strings.Contains(replica.Info(t.Context(), "replication").Val(), "master_link_status:up")
	}, patience, 5*ms)

	f := builtFilter(t, primary)
	require.Eventually(t, func() bool { return replica.Exists(t.Context(), liveKey).Val() == 1 }, patience, 5*ms)
	link.Cut()
	require.NoError(t, f.Add(t.Context(), "new"))
	assertOpen(t, newFilter(t, replica, guard.FilterConfig{}))

	require.NoError(t, replica.Do(t.Context(), "REPLICAOF", "NO", "ONE").Err())
	assertOpen(t, newFilter(t, replica, guard.FilterConfig{}))
}

func TestAddDeletesAFilterThatCannotTakeIt(t *testing.T) {
	for name, spoil := range map[string][]any{
		"Redis is full":  {"CONFIG", "SET", "maxmemory", "1"},
		"a later format": {"SETRANGE", liveKey, 0, "bloom2"},
	} {
		t.Run(name, func(t *testing.T) {
			_, rdb := startRedis(t)
			f := builtFilter(t, rdb)
			require.NoError(t, rdb.Do(t.Context(), spoil...).Err())
			require.NoError(t, f.Add(t.Context(), "new"))
			assert.Zero(t, rdb.Exists(t.Context(), liveKey).Val())
			assertOpen(t, f)
		})
	}
}

// failAdds has a process add keys while cut off from Redis, and then heals the
// cut. It returns that process's filter and another's.
func failAdds(t *testing.T, keys []string) (adder, other *guard.Filter) {
	t.Helper()
	server, rdb := startRedis(t)
	other = builtFilter(t, rdb)
	link, err := server.Link()
	require.NoError(t, err)
	adder = newFilter(t, connect(t, link.Addr()), guard.FilterConfig{Timeout: 500 * ms})
	link.Cut()
	require.Error(t, adder.Add(t.Context(), keys...))
	assertOpen(t, adder)
	link.Heal()
	return adder, other
}

func TestFailedAddIsRetriedUnasked(t *testing.T) {
	keys := ids("user:", 1200)
	adder, other := failAdds(t, keys)
	require.Eventually(t, func() bool { return passing(t, other, keys...) == len(keys) }, patience, 20*ms)
	assertHolds(t, other, keys...)
	awaitReady(t, adder)
}

func TestTooManyFailedAddsDeleteTheFilter(t *testing.T) {
	adder, other := failAdds(t, ids("user:", 10_001))
	require.Eventually(t, func() bool { return !other.Ready(t.Context()) }, patience, 5*ms)
	require.NoError(t, other.Rebuild(t.Context(), scan("old")))
	awaitReady(t, adder)
}

func TestFrozenRedisCostsOneTimeout(t *testing.T) {
	const timeout = time.Second
	for name, callerWaits := range map[string]time.Duration{"patient callers": patience, "hasty callers": 50 * ms} {
		t.Run(name, func(t *testing.T) {
			server, rdb := startRedis(t)
			builtFilter(t, rdb)
			f := newFilter(t, rdb, guard.FilterConfig{Timeout: timeout})
			require.NoError(t, server.Freeze())

			// Long enough to span several probes, none of which may hold a caller.
			var waited time.Duration
			for range 100 {
				ctx, cancel := context.WithTimeout(t.Context(), callerWaits)
				start := time.Now()
				assert.Equal(t, []bool{true}, f.MayContain(ctx, "made up"))
				waited += time.Since(start)
				cancel()
				time.Sleep(10 * ms)
			}
			assert.Less(t, waited, 2*timeout)

			require.NoError(t, server.Thaw())
			awaitReady(t, f)
			assertHolds(t, f, "old")
		})
	}
}

// beforeCommand is a hook that sees each round trip first, and may fail it.
type beforeCommand func() error

func (beforeCommand) DialHook(next redis.DialHook) redis.DialHook { return next }

func (beforeCommand) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (before beforeCommand) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		if strings.HasPrefix(commands[0].Name(), "eval") { // and not a new connection's greeting
			if err := before(); err != nil {
				return err
			}
		}
		return next(ctx, commands)
	}
}

func countCommands(rdb *redis.Client) *atomic.Int64 {
	var commands atomic.Int64
	rdb.AddHook(beforeCommand(func() error { commands.Add(1); return nil }))
	return &commands
}

// The race on tier.Health.Fail.
func TestALookupLeftOverFromAnOutageDoesNotStartAnother(t *testing.T) {
	_, rdb := startRedis(t)
	f := builtFilter(t, rdb)
	var commands atomic.Int64
	rdb.AddHook(beforeCommand(func() error {
		switch commands.Add(1) {
		case 1:
			assert.False(t, f.Ready(t.Context()))
			assert.Eventually(t, func() bool { return f.Ready(t.Context()) }, patience, ms)
			return os.ErrDeadlineExceeded
		case 2:
			return os.ErrDeadlineExceeded
		}
		return nil
	}))
	assert.Equal(t, 1, passing(t, f, "made up"))
	assertHolds(t, f, "old")
}

func TestLookupIsOneRoundTrip(t *testing.T) {
	_, rdb := startRedis(t)
	f := builtFilter(t, rdb)
	passing(t, f, "so that Redis has the script")
	commands := countCommands(rdb)
	assert.Zero(t, passing(t, f, ids("user:", 500)...))
	assert.EqualValues(t, 1, commands.Load())
}

func TestRetriesEndWithTheClient(t *testing.T) {
	server, rdb := startRedis(t)
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	commands := countCommands(rdb)
	f := newFilter(t, rdb, guard.FilterConfig{Timeout: 50 * ms})
	require.NoError(t, server.Freeze())
	require.Error(t, f.Add(t.Context(), "new"))
	require.NoError(t, rdb.Close())

	assert.Eventually(t, func() bool {
		before := commands.Load()
		time.Sleep(time.Second) // longer than any pause between retries
		return commands.Load() == before
	}, patience, ms)
}

func TestAFilterOnARingIsStampedByItsOwnShard(t *testing.T) {
	first, firstRDB := startRedis(t)
	second, secondRDB := startRedis(t)
	shards := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"first": first.Addr(), "second": second.Addr()}})
	t.Cleanup(func() { _ = shards.Close() })
	for _, name := range ids("filter", 12) {
		f, err := guard.NewFilter(shards, "ns", guard.FilterConfig{Name: name, Capacity: 10})
		require.NoError(t, err)
		require.NoError(t, f.Rebuild(t.Context(), scan("old")))
	}
	for _, rdb := range []*redis.Client{firstRDB, secondRDB} {
		keys := rdb.Keys(t.Context(), "*").Val()
		require.NotEmpty(t, keys)
		for _, key := range keys {
			header := strings.Fields(rdb.GetRange(t.Context(), key, 0, 127).Val())
			assert.Contains(t, rdb.Info(t.Context(), "replication").Val(), "master_replid:"+header[1])
		}
	}
}
