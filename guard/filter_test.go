package guard_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/guard"
	"github.com/twinring/twinring/internal/testcluster"
)

const (
	liveKey = "app:f:{bloom:users}:live"
	nextKey = "app:f:{bloom:users}:next"

	patience = 20 * time.Second
)

func startRedis(t testing.TB, args ...string) (*testcluster.Server, *redis.Client) {
	t.Helper()
	server := testcluster.New(t, testcluster.Options{Redis: true, RedisArgs: args}).Redis
	return server, connect(t, server.Addr())
}

// connect keeps go-redis's defaults, which ignore deadlines and repeat commands.
func connect(t testing.TB, addr string) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func newFilter(t testing.TB, rdb redis.UniversalClient, cfg guard.FilterConfig) *guard.Filter {
	t.Helper()
	cfg.Name = "users"
	if cfg.Capacity == 0 {
		cfg.Capacity = 20_000
	}
	if cfg.Timeout == 0 {
		cfg.Timeout = patience // a busy machine must not look like an outage
	}
	f, err := guard.NewFilter(rdb, "app", cfg)
	require.NoError(t, err)
	return f
}

// builtFilter holds the one key "old".
func builtFilter(t *testing.T, rdb redis.UniversalClient) *guard.Filter {
	t.Helper()
	f := newFilter(t, rdb, guard.FilterConfig{})
	require.NoError(t, f.Rebuild(t.Context(), scan("old")))
	return f
}

func ids(prefix string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint(prefix, i)
	}
	return keys
}

func scan(keys ...string) iter.Seq2[string, error] {
	return scanThen(keys, func() error { return nil })
}

// scanThen runs a step when every key has been read but the rebuild is unfinished.
func scanThen(keys []string, step func() error) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for _, key := range keys {
			if !yield(key, nil) {
				return
			}
		}
		if err := step(); err != nil {
			yield("", err)
		}
	}
}

func passing(t *testing.T, f *guard.Filter, keys ...string) (n int) {
	t.Helper()
	may := f.MayContain(t.Context(), keys...)
	require.Len(t, may, len(keys))
	for _, passes := range may {
		if passes {
			n++
		}
	}
	return n
}

// assertHolds checks that the keys pass, and not because everything does.
func assertHolds(t *testing.T, f *guard.Filter, keys ...string) {
	t.Helper()
	assert.Equal(t, len(keys), passing(t, f, keys...), "denied keys that exist")
	assert.Zero(t, passing(t, f, "made up"), "not filtering")
}

func assertOpen(t *testing.T, f *guard.Filter) {
	t.Helper()
	assert.Equal(t, 2, passing(t, f, "new", "made up"))
	assert.False(t, f.Ready(t.Context()))
}

func awaitReady(t *testing.T, f *guard.Filter) {
	t.Helper()
	require.Eventually(t, func() bool { return f.Ready(t.Context()) }, patience, 5*ms)
}

func TestNewFilterRejectsBadSettings(t *testing.T) {
	_, rdb := startRedis(t)
	for want, cfg := range map[string]guard.FilterConfig{
		"needs a Capacity":         {},
		"FalsePositiveRate is 1;":  {Capacity: 1, FalsePositiveRate: 1},
		"FalsePositiveRate is -1;": {Capacity: 1, FalsePositiveRate: -1},
		"FalsePositiveRate is NaN": {Capacity: 1, FalsePositiveRate: math.NaN()},
		"Timeout is negative":      {Capacity: 1, Timeout: -1},
		"512 MB":                   {Capacity: math.MaxUint},
	} {
		_, err := guard.NewFilter(rdb, "app", cfg)
		assert.ErrorContains(t, err, want)
	}
	_, err := guard.NewFilter(nil, "app", guard.FilterConfig{Capacity: 1})
	require.ErrorContains(t, err, "Redis client")
	_, err = guard.NewFilter(rdb, "a{}", guard.FilterConfig{Capacity: 1})
	require.ErrorContains(t, err, "namespace")
}

func TestFalsePositiveRate(t *testing.T) {
	_, rdb := startRedis(t)
	rows, madeUp := ids("user:", 20_000), ids("user:x", 100_000)
	for _, rate := range []float64{0.01, 0.001} {
		f := newFilter(t, rdb, guard.FilterConfig{FalsePositiveRate: rate})
		require.NoError(t, f.Rebuild(t.Context(), scan(rows...)))
		assert.Equal(t, len(rows), passing(t, f, rows...))
		got := passing(t, f, madeUp...)
		t.Logf("rate %v: %d of %d made-up keys pass", rate, got, len(madeUp))
		assert.InEpsilon(t, rate*float64(len(madeUp)), got, 0.2)
	}
}

func TestStoredFormat(t *testing.T) {
	_, rdb := startRedis(t)
	f := newFilter(t, rdb, guard.FilterConfig{Capacity: 10_000})
	require.NoError(t, f.Rebuild(t.Context(), scan("user:1", "", "\x00 名前\r\n")))

	assert.Equal(t, []string{liveKey}, rdb.Keys(t.Context(), "*").Val())
	assert.EqualValues(t, -1, rdb.TTL(t.Context(), liveKey).Val())
	value := rdb.Get(t.Context(), liveKey).Val()
	assert.Regexp(t, `^bloom1 [0-9a-f]{40} 95851 7 \d+\.\d+\x00+$`, value[:128])
	assert.Equal(t, "6a3fd78832b730646704a5e6e8cd2b02259a9ae3382746913879277e4d34da1f",
		fmt.Sprintf("%x", sha256.Sum256([]byte(value[128:]))))
}

func TestAddAloneDoesNotStartAFilter(t *testing.T) {
	_, rdb := startRedis(t)
	f := newFilter(t, rdb, guard.FilterConfig{})
	require.NoError(t, f.Add(t.Context(), "new"))
	assertOpen(t, f)
	assert.Empty(t, f.MayContain(t.Context()))
}

func TestProcessesWithDifferentSizesShareAdds(t *testing.T) {
	_, rdb := startRedis(t)
	before := builtFilter(t, rdb)
	after := newFilter(t, rdb, guard.FilterConfig{Capacity: 500_000, FalsePositiveRate: 0.0001})
	require.NoError(t, after.Add(t.Context(), "a"))
	assertHolds(t, before, "old", "a")

	require.NoError(t, after.Rebuild(t.Context(), scanThen([]string{"a"}, func() error {
		return before.Add(t.Context(), "b")
	})))
	require.NoError(t, before.Add(t.Context(), "c"))
	assertHolds(t, before, "a", "b", "c")
	assertHolds(t, after, "a", "b", "c")
}

func TestAddOutlivesItsContext(t *testing.T) {
	_, rdb := startRedis(t)
	f := builtFilter(t, rdb)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.NoError(t, f.Add(ctx, "new"))
	assert.Equal(t, []bool{true}, f.MayContain(ctx, "made up"))
	assertHolds(t, f, "new")
}

func TestRebuildHasNoGapAndKeepsAdds(t *testing.T) {
	_, rdb := startRedis(t)
	f, rows := builtFilter(t, rdb), ids("user:", 1200)
	require.NoError(t, f.Rebuild(t.Context(), scanThen(rows, func() error {
		require.NoError(t, f.Add(t.Context(), "new"))
		assertHolds(t, f, "old", "new")
		return nil
	})))
	assertHolds(t, f, append(rows, "new")...)
	assert.Zero(t, passing(t, f, "old"), "a deleted row is forgotten")
}

func TestFailedRebuildLeavesTheOldFilter(t *testing.T) {
	_, rdb := startRedis(t)
	f, rows := builtFilter(t, rdb), ids("user:", 1200)
	broken := errors.New("the query failed")
	require.ErrorIs(t, f.Rebuild(t.Context(), scanThen(rows, func() error { return broken })), broken)
	assertHolds(t, f, "old")
	assert.Positive(t, rdb.TTL(t.Context(), nextKey).Val(), "the leftovers expire")

	// Some iterators just stop when their context ends.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	require.ErrorIs(t, f.Rebuild(ctx, scanThen(rows, func() error { cancel(); return nil })), context.Canceled)
	assertHolds(t, f, "old")

	require.NoError(t, f.Rebuild(t.Context(), scan("new")))
	assertHolds(t, f, "new")
}

func TestOverlappingRebuilds(t *testing.T) {
	for capacity, want := range map[uint]error{20_000: nil, 50_000: guard.ErrRebuildLost} {
		_, rdb := startRedis(t)
		slow, fast := builtFilter(t, rdb), newFilter(t, rdb, guard.FilterConfig{Capacity: capacity})
		err := slow.Rebuild(t.Context(), scanThen([]string{"old"}, func() error {
			return errors.Join(fast.Rebuild(t.Context(), scan("old", "imported")), fast.Add(t.Context(), "new"))
		}))
		require.ErrorIs(t, err, want)
		assertHolds(t, slow, "old", "imported", "new")
	}
}

func TestRacingAddsAndRebuildsDenyNothing(t *testing.T) {
	_, rdb := startRedis(t)
	var (
		mu      sync.Mutex
		table   []string
		workers sync.WaitGroup
	)
	query := func(yield func(string, error) bool) {
		mu.Lock()
		rows := table
		mu.Unlock()
		scan(rows...)(yield)
	}
	f := builtFilter(t, rdb)
	ctx, stop := context.WithCancel(t.Context())
	defer workers.Wait()
	defer stop()
	for range 2 {
		workers.Go(func() {
			for ctx.Err() == nil {
				_ = f.Rebuild(ctx, query) // losing to the other is allowed
			}
		})
	}
	for _, key := range ids("user:", 150) {
		mu.Lock()
		table = append(table, key)
		mu.Unlock()
		require.NoError(t, f.Add(t.Context(), key))
		assertHolds(t, f, table...)
	}
}

func BenchmarkFilter(b *testing.B) {
	_, rdb := startRedis(b)
	f, rows := newFilter(b, rdb, guard.FilterConfig{}), ids("user:", 20_000)
	b.Run("Rebuild20000", func(b *testing.B) {
		for b.Loop() {
			require.NoError(b, f.Rebuild(b.Context(), scan(rows...)))
		}
	})
	b.Run("MayContain", func(b *testing.B) {
		for b.Loop() {
			f.MayContain(b.Context(), "user:7")
		}
	})
	b.Run("PlainGet", func(b *testing.B) {
		for b.Loop() {
			rdb.Get(b.Context(), "user:7")
		}
	})
}
