package infra

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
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

func clusterURL(servers []*testcluster.Server) string { return "redis+cluster://" + hosts(servers) }

func clusterClient(t *testing.T, servers []*testcluster.Server) *redis.ClusterClient {
	t.Helper()
	return closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: testcluster.Addrs(servers)}))
}

func TestClusterFailoverUnderLoad(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*testcluster.Server) error{
		"killed": (*testcluster.Server).Kill,
		"frozen": (*testcluster.Server).Freeze,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, rc := rings(t), testcluster.NewRedisCluster(t, 1)
			// The URL names only the primary that fails.
			c := r.Client(patient, redisAt(clusterURL(rc.Primaries[:1])))
			awaitAllUp(t, c)
			stop := startLoad(t, c)
			awaitRedisWrites(t, c, clusterClient(t, rc.Primaries))

			require.NoError(t, fault(rc.Primaries[0]))
			require.Eventually(t, func() bool { return node(c, "redis").MissedWrites > 0 }, patience, poll)
			rig.AwaitState(t, c, "redis", client.Up)

			requireRedisCaughtUp(t, c, r, stop())
			require.NoError(t, r.Master[0].Restart())
			require.NoError(t, r.Backup[0].Restart())
			awaitAllUp(t, c)
			assert.NoError(t, c.FlushAll(t.Context()), "the old primary is still listed, but holds no slots")
		})
	}
}

func TestCluster(t *testing.T) {
	t.Parallel()
	rc := testcluster.NewRedisCluster(t, 0)
	inNamespace := func(name string) func(*client.Config) {
		return func(cfg *client.Config) {
			cfg.RedisURL, cfg.Namespace, cfg.Timeout = clusterURL(rc.Primaries), name, timeout
		}
	}

	t.Run("keys with braces", func(t *testing.T) {
		r := rings(t)
		c := r.Client(inNamespace("braces"))
		awaitAllUp(t, c)
		keys := []string{"{a}1", "{a}2", "{b}1", "{}", "}", "{", "}{x}", "a{", "{{a}}", "*", "[a]", "plain"}
		for _, key := range keys {
			set(t, c, key, "of "+key)
		}
		kill(t, r.Master[0], r.Backup[0])
		got, err := c.GetMulti(t.Context(), keys)
		require.NoError(t, err)
		for _, key := range keys {
			assert.Equal(t, "of "+key, string(got[key].Value))
			require.NoError(t, c.Delete(t.Context(), key))
			loaded, err := c.Fetch(t.Context(), key, time.Minute, func(context.Context) ([]byte, error) { return []byte("loaded"), nil })
			require.NoError(t, err)
			assert.Equal(t, client.Origin, loaded.Source)
			requireValue(t, c, key, "loaded", client.Redis)
		}
	})

	t.Run("the journal outlives its writer", func(t *testing.T) {
		requireJournalIsShared(t, rings(t), inNamespace("journal"))
	})

	t.Run("one load with both rings down", func(t *testing.T) {
		r := rings(t)
		kill(t, r.Master[0], r.Backup[0])
		requireOneLoad(t, r.Client(inNamespace("leases")), r.Client(inNamespace("leases")))
	})

	t.Run("FlushAll empties our namespace on every primary", func(t *testing.T) {
		c, rdb := rings(t).Client(inNamespace("flush")), clusterClient(t, rc.Primaries)
		awaitAllUp(t, c)
		require.NoError(t, rdb.Set(t.Context(), "flush2:v:k", "another pool's", 0).Err())
		for i := range 60 {
			set(t, c, fmt.Sprint("k", i), "v")
		}
		for _, primary := range rc.Primaries {
			require.NotEmpty(t, direct(t, primary).Keys(t.Context(), "flush:v:*").Val())
		}
		require.NoError(t, c.FlushAll(t.Context()))
		for _, primary := range rc.Primaries {
			assert.Empty(t, direct(t, primary).Keys(t.Context(), "flush:v:*").Val())
		}
		assert.NoError(t, rdb.Get(t.Context(), "flush2:v:k").Err())
	})
}

// requireJournalIsShared has one client repair the writes that another, now gone,
// could not get to the master.
func requireJournalIsShared(t *testing.T, r *rig.Rig, settings func(*client.Config)) {
	t.Helper()
	writer, links := r.LinkedClient(settings)
	awaitAllUp(t, writer)
	set(t, writer, "{changed}", "old")
	set(t, writer, "}deleted", "old")
	links[r.Master[0]].Cut()
	set(t, writer, "{changed}", "new")
	require.NoError(t, writer.Delete(t.Context(), "}deleted"))
	require.NoError(t, writer.Close())

	r.Client(settings)

	master := r.Plain(r.Master...)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		item, err := master.Get("{changed}")
		require.NoError(t, err)
		assert.Equal(t, "new", string(item.Value))
		_, err = master.Get("}deleted")
		assert.ErrorIs(t, err, memcache.ErrCacheMiss)
	}, patience, poll)
}

func requireOneLoad(t *testing.T, clients ...*client.Client) {
	t.Helper()
	var (
		loads   atomic.Int32
		callers sync.WaitGroup
	)
	for _, c := range clients {
		rig.AwaitState(t, c, "redis", client.Up)
	}
	for i := range 10 {
		callers.Go(func() {
			got, err := clients[i%len(clients)].Fetch(t.Context(), "{hot}", time.Minute, func(context.Context) ([]byte, error) {
				loads.Add(1)
				time.Sleep(200 * time.Millisecond) // a slow origin
				return []byte("loaded"), nil
			})
			assert.NoError(t, err)
			assert.Equal(t, "loaded", string(got.Value))
		})
	}
	callers.Wait()
	require.EqualValues(t, 1, loads.Load())
}
