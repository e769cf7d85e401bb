package infra

import (
	"context"
	"net"
	"strings"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

func sentinelURL(s *testcluster.Sentinel) string {
	return "redis+sentinel://" + hosts(s.Sentinels) + "?master_name=" + s.MasterName
}

func direct(t *testing.T, s *testcluster.Server) *redis.Client {
	t.Helper()
	return closing(t, redis.NewClient(&redis.Options{Addr: s.Addr()}))
}

// followed returns the sentinel whose announcements the only client listens to.
func followed(t *testing.T, s *testcluster.Sentinel) (found *testcluster.Server) {
	t.Helper()
	require.Eventually(t, func() bool {
		for _, sentinel := range s.Sentinels {
			if strings.Contains(direct(t, sentinel).ClientList(t.Context()).Val(), "cmd=subscribe") {
				found = sentinel
			}
		}
		return found != nil
	}, patience, poll)
	return found
}

func TestSentinelFailsOverToALaggingReplicaWithOurSentinelFrozen(t *testing.T) {
	t.Parallel()
	r, s := rings(t), testcluster.NewSentinel(t)
	c, replica := r.Client(patient, redisAt(sentinelURL(s))), direct(t, s.Replica)
	awaitAllUp(t, c)
	set(t, c, "k", "deleted later")
	require.Eventually(t, func() bool { return replica.Exists(t.Context(), "twinring:v:k").Val() == 1 }, patience, poll)
	stop := startLoad(t, c)

	s.Replication.Cut()
	require.NoError(t, c.Delete(t.Context(), "k"))
	require.NoError(t, followed(t, s).Freeze())
	kill(t, s.Primary)
	require.NoError(t, s.AwaitFailover())

	awaitRedisWrites(t, c, replica)
	stop()
	assert.Zero(t, c.Stats().Policies["default"].Hits[client.Redis], "the rings served every read")
	awaitAllUp(t, c)
	kill(t, r.Master[0], r.Backup[0])
	_, err := c.Get(t.Context(), "k")
	assert.ErrorIs(t, err, memcache.ErrCacheMiss, "Redis lost the delete, and has been swept since")
}

func TestSentinelPlannedFailoverUnderLoad(t *testing.T) {
	t.Parallel()
	r, s := rings(t), testcluster.NewSentinel(t)
	c := r.Client(patient, redisAt(sentinelURL(s)))
	stop := startLoad(t, c)
	awaitRedisWrites(t, c, direct(t, s.Primary))

	require.NoError(t, s.Failover())
	s.Replication.Cut()

	awaitRedisWrites(t, c, direct(t, s.Replica))
	stop()
	requireEveryTierServes(t, c, r.Cluster)
}

func TestSentinelWithOneFrozenAndOneDeadAtStart(t *testing.T) {
	t.Parallel()
	r, s := rings(t), testcluster.NewSentinel(t)
	require.NoError(t, s.Sentinels[0].Freeze())
	kill(t, s.Sentinels[1])

	c := r.Client(patient, redisAt(sentinelURL(s)))

	awaitRedisWrites(t, c, direct(t, s.Primary))
}

func TestSentinelPasswordsDatabaseAndDialer(t *testing.T) {
	t.Parallel()
	r, s := rings(t), testcluster.NewSentinel(t)
	primary := closing(t, redis.NewClient(&redis.Options{Addr: s.Primary.Addr(), DB: 3, Password: "s3cret"}))
	for _, sentinel := range s.Sentinels {
		require.NoError(t, direct(t, sentinel).Do(t.Context(), "sentinel", "set", s.MasterName, "auth-pass", "s3cret").Err())
	}
	require.NoError(t, primary.ConfigSet(t.Context(), "requirepass", "s3cret").Err())

	for _, url := range []string{
		"redis+sentinel://:s3cret@sentinel.test/3?master_name=cache",
		"redis+sentinel://sentinel.test/3?master_name=cache&password=s3cret",
	} {
		require.NoError(t, primary.FlushDB(t.Context()).Err())
		c := r.Client(patient, redisAt(url), func(cfg *client.Config) {
			cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
				if addr == "sentinel.test:26379" {
					addr = s.Sentinels[0].Addr()
				}
				return (&net.Dialer{}).DialContext(ctx, network, addr)
			}
		})
		awaitRedisWrites(t, c, primary)
	}
}
