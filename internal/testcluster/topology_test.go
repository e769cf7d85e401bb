package testcluster

import (
	"crypto/tls"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestUnixMemcached(t *testing.T) {
	t.Parallel()
	s := NewUnixMemcached(t)
	info, err := os.Stat(s.Addr())
	require.NoError(t, err)
	assert.Equal(t, os.ModeSocket, info.Mode().Type())

	store(t, s)
	require.NoError(t, s.Restart())
	assert.False(t, holds(t, s))

	l, err := s.Link()
	require.NoError(t, err)
	dial(t, l.Addr()).requireAnswers()
}

func TestTwoAddressesShareAPort(t *testing.T) {
	t.Parallel()
	first := NewMemcachedAt(t, loopback, 0)
	second := NewMemcachedAt(t, "127.0.0.2", first.Port())
	assert.Equal(t, fmt.Sprintf("127.0.0.2:%d", first.Port()), second.Addr())
	store(t, second)
	assert.False(t, holds(t, first))
}

func TestTLS(t *testing.T) {
	t.Parallel()
	for _, auth := range []ClientAuth{NoClientCert, RequireClientCert} {
		c := NewTLS(t, Options{Masters: 1, Redis: true}, auth)
		assert.Contains(t, c.Env(), "TWINRING_REDIS_URL=rediss://"+c.Redis.Addr())
		pair, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
		require.NoError(t, err)

		for _, s := range c.Servers() {
			e := s.endpoint
			e.tls = c.ClientConfig()
			e.tls.Certificates = []tls.Certificate{pair}
			assert.NoError(t, e.ping())

			e.tls.Certificates = nil
			assert.Equal(t, auth == RequireClientCert, e.ping() != nil, "refused without a certificate")

			e.tls.RootCAs = nil
			var untrusted *tls.CertificateVerificationError
			assert.ErrorAs(t, e.ping(), &untrusted)
		}
	}
}

func TestSentinelPromotesALaggingReplica(t *testing.T) {
	t.Parallel()
	s := NewSentinel(t)
	store(t, s.Primary)
	require.NoError(t, await(func() error { return s.Replica.expect("GET k", "v") }))
	assert.NoError(t, s.Replica.expect(fmt.Sprintf("SLAVEOF %s %d", loopback, s.Primary.Port()), "NOPERM"),
		"replication must not be moved off the link")

	s.Replication.Cut()
	require.NoError(t, s.Primary.expect("DEL k", ":1"))
	require.NoError(t, s.Sentinels[2].Freeze())
	require.NoError(t, s.Primary.Kill())
	require.NoError(t, s.AwaitFailover())

	assert.True(t, holds(t, s.Replica), "the delete was lost")
	store(t, s.Replica)
}

func TestSentinelFailsOverOnRequest(t *testing.T) {
	t.Parallel()
	s := NewSentinel(t)
	require.NoError(t, s.Failover())
	store(t, s.Replica)
}

func TestRedisCluster(t *testing.T) {
	t.Parallel()
	c := NewRedisCluster(t, 1)
	require.Len(t, c.Servers(), 6)
	// The key k is in slot 7629, in the middle third.
	owner, heir := c.Primaries[1], c.Replicas[1]
	require.NoError(t, c.Primaries[0].expect("SET k v", "MOVED 7629 "+owner.Addr()))
	store(t, owner)

	require.NoError(t, owner.Kill())
	assert.NoError(t, await(func() error { return heir.expect("SET k v", "+OK") }))
}

func TestRedisClusterWithoutReplicas(t *testing.T) {
	t.Parallel()
	c := NewRedisCluster(t, 0)
	assert.Empty(t, c.Replicas)
	store(t, c.Primaries[1])
}
