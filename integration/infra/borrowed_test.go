package infra

import (
	"context"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

func TestACallersOwnRedisClient(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *redis.UniversalOptions{
		"single": func(t *testing.T) *redis.UniversalOptions {
			t.Helper()
			return &redis.UniversalOptions{Addrs: []string{rig.New(t, testcluster.Options{Redis: true}).Redis.Addr()}, Protocol: 2}
		},
		"failover": func(t *testing.T) *redis.UniversalOptions {
			t.Helper()
			s := testcluster.NewSentinel(t)
			return &redis.UniversalOptions{Addrs: testcluster.Addrs(s.Sentinels), MasterName: s.MasterName}
		},
		"cluster": func(t *testing.T) *redis.UniversalOptions {
			t.Helper()
			return &redis.UniversalOptions{Addrs: testcluster.Addrs(testcluster.NewRedisCluster(t, 0).Primaries)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, rdb := rings(t), closing(t, redis.NewUniversalClient(start(t)))
			c := r.Client(patient, borrowing(rdb))
			awaitRedisWrites(t, c, rdb)
			set(t, c, "flushed", "v")
			require.NoError(t, c.FlushAll(t.Context()))
			assert.ErrorIs(t, rdb.Get(t.Context(), "twinring:v:flushed").Err(), redis.Nil)
			requireEveryTierServes(t, c, r.Cluster)

			require.NoError(t, c.Close())

			assert.NoError(t, rdb.Get(t.Context(), "twinring:v:everywhere").Err(), "the caller's client is still open")
		})
	}
}

// By default go-redis ignores deadlines, and waits 5 s or more for a frozen server.
func TestADefaultRedisClientCannotHoldCallers(t *testing.T) {
	t.Parallel()
	const slow = 2 * time.Second
	r := rig.New(t, rig.Single())
	rdb := r.PlainRedis()
	c := r.Client(borrowing(rdb), func(cfg *client.Config) { cfg.Timeout = slow })
	awaitRedisWrites(t, c, rdb)
	kill(t, r.Master[0]) // so that a miss goes on to Redis
	require.NoError(t, r.Redis.Freeze())
	both := func(deadline time.Duration) (setErr, getErr error) {
		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), deadline)
		defer cancel()
		setErr = c.Set(ctx, &memcache.Item{Key: "k", Value: []byte("v")})
		ctx, cancel = context.WithTimeout(t.Context(), deadline)
		defer cancel()
		_, getErr = c.Get(ctx, "missing")
		assert.Less(t, time.Since(start), slow/2)
		return setErr, getErr
	}

	setErr, getErr := both(50 * time.Millisecond)
	assert.ErrorIs(t, setErr, client.ErrOutcomeUnknown)
	assert.Error(t, getErr)

	rig.AwaitState(t, c, "redis", client.Down)
	setErr, getErr = both(patience)
	assert.NoError(t, setErr)
	assert.ErrorIs(t, getErr, memcache.ErrCacheMiss)

	require.NoError(t, r.Redis.Thaw())
	awaitRedisWrites(t, c, rdb)
}
