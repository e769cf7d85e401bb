// Package infra tests twinring on the Redis and the networks that people have:
// Sentinel, Cluster, passwords, TLS, sockets and names that move.
package infra

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"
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

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // the tests mostly wait; the command line still overrides this
	os.Exit(rig.Main(m))
}

const (
	// timeout keeps a busy machine from passing for a dead server.
	timeout  = 500 * time.Millisecond
	patience = 30 * time.Second
	poll     = 20 * time.Millisecond
)

func patient(cfg *client.Config) { cfg.Timeout = timeout }

func redisAt(url string) func(*client.Config) {
	return func(cfg *client.Config) { cfg.RedisURL = url }
}

func borrowing(rdb redis.UniversalClient) func(*client.Config) {
	return func(cfg *client.Config) { cfg.RedisURL, cfg.Redis = "", rdb }
}

// rings starts a master and a backup, for tests that bring their own Redis.
func rings(t *testing.T) *rig.Rig {
	t.Helper()
	return rig.New(t, testcluster.Options{Masters: 1, Backups: 1})
}

func hosts(servers []*testcluster.Server) string {
	return strings.Join(testcluster.Addrs(servers), ",")
}

func closing[T redis.UniversalClient](t *testing.T, rdb T) T {
	t.Helper()
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func set(t *testing.T, c *client.Client, key, value string) {
	t.Helper()
	require.NoError(t, c.Set(t.Context(), &memcache.Item{Key: key, Value: []byte(value)}))
}

func requireValue(t *testing.T, c *client.Client, key, value string, from client.Source) {
	t.Helper()
	got, err := c.Get(t.Context(), key)
	require.NoError(t, err, key)
	require.Equal(t, value, string(got.Value), key)
	require.Equal(t, from.String(), got.Source.String(), key)
}

func node(c *client.Client, name string) client.NodeStatus {
	for _, status := range c.Stats().Nodes {
		if status.Name == name {
			return status
		}
	}
	return client.NodeStatus{}
}

func awaitAllUp(t *testing.T, c *client.Client) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		for _, status := range c.Stats().Nodes {
			assert.Contains(t, []client.State{client.Up, client.Warming}, status.State, "%+v", status)
		}
	}, patience, poll)
}

func kill(t *testing.T, servers ...*testcluster.Server) {
	t.Helper()
	for _, s := range servers {
		require.NoError(t, s.Kill())
	}
}

// requireEveryTierServes reads one value from each tier, killing the rings in turn.
func requireEveryTierServes(t *testing.T, c *client.Client, cluster *testcluster.Cluster) {
	t.Helper()
	awaitAllUp(t, c)
	set(t, c, "everywhere", "v")
	requireValue(t, c, "everywhere", "v", client.Master)
	kill(t, cluster.Master...)
	requireValue(t, c, "everywhere", "v", client.Backup)
	kill(t, cluster.Backup...)
	requireValue(t, c, "everywhere", "v", client.Redis)
}

// awaitRedisWrites waits until writes to keys all over the key space reach rdb.
func awaitRedisWrites(t *testing.T, c *client.Client, rdb redis.UniversalClient) {
	t.Helper()
	ctx, round := t.Context(), 0
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		round++
		for i := range 12 {
			key := fmt.Sprintf("resumed:%d:%d", round, i)
			require.NoError(t, c.Set(ctx, &memcache.Item{Key: key, Value: []byte("v")}))
			require.NoError(t, rdb.Get(ctx, "twinring:v:"+key).Err(), "%+v", node(c, "redis"))
		}
	}, patience, 5*poll)
}

// startLoad has callers write and read back keys of their own. stop fails the
// test if a call failed or read anything else, and returns the last values.
func startLoad(t *testing.T, c *client.Client) (stop func() map[string]string) {
	t.Helper()
	var (
		callers sync.WaitGroup
		stopped atomic.Bool
		mu      sync.Mutex
		last    = make(map[string]string)
		ctx     = context.Background()
	)
	for caller := range 8 {
		callers.Go(func() {
			for i := 0; !stopped.Load(); i++ {
				key, value := fmt.Sprintf("load:%d:%d", caller, i%10), fmt.Sprint(i)
				err := c.Set(ctx, &memcache.Item{Key: key, Value: []byte(value)})
				got, readErr := c.Get(ctx, key)
				if !assert.NoError(t, err) || !assert.NoError(t, readErr) || !assert.Equal(t, value, string(got.Value)) {
					return
				}
				mu.Lock()
				last[key] = value
				mu.Unlock()
				time.Sleep(poll) // the servers under test need the processor too
			}
		})
	}
	stop = func() map[string]string {
		stopped.Store(true)
		callers.Wait()
		return last
	}
	t.Cleanup(func() { stop() })
	return stop
}

// requireRedisCaughtUp checks that Redis alone serves the last values.
func requireRedisCaughtUp(t *testing.T, c *client.Client, r *rig.Rig, last map[string]string) {
	t.Helper()
	require.NotEmpty(t, last)
	awaitAllUp(t, c)
	kill(t, r.Master[0], r.Backup[0])
	for key, value := range last {
		requireValue(t, c, key, value, client.Redis)
	}
}
