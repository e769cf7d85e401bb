package integration

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
)

func policies(list ...client.Policy) option { return func(cfg *client.Config) { cfg.Policies = list } }

func TestTheLongestPrefixChoosesTheTiersAndTheRedisTTL(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(func(cfg *client.Config) { cfg.RedisTTL = time.Hour }, policies(
			client.Policy{Prefix: "a:", NoBackup: true, RedisTTL: 10 * time.Minute},
			client.Policy{Prefix: "a:b:", NoRedis: true},
			client.Policy{Prefix: "alone:", NoBackup: true, NoRedis: true},
		))
		for key, want := range map[string][]string{
			"other": {"v", "v", "v"}, "a:1": {"v", miss, "v"}, "a:b:1": {"v", "v", miss}, "alone:1": {"v", miss, miss},
		} {
			c.setFor(key, "v", 300)
			assert.Equal(t, want, p.copies(key), key)
		}
		c.setFor("a:long", "v", 7200)
		for key, life := range map[string]int{"other": 3600, "a:1": 600, "a:long": 7200} {
			assert.InDelta(t, life, p.inspect(p.Redis, key)[0].ttl, 30, key)
		}
		p.kill(p.M)
		assert.Equal(t, "v from redis", c.read("a:1"))
		assert.Equal(t, "v from backup", c.read("a:b:1"))
		assert.Equal(t, "unavailable", c.read("alone:1"))
	})
}

func TestAnExpiredCopyIsServedOnlyInAnOutageAndAsItsPolicyAllows(t *testing.T) {
	p := single(t)
	c := p.client(policies(
		client.Policy{Prefix: "session:", MaxStale: client.Never},
		client.Policy{Prefix: "brief:", MaxStale: time.Millisecond},
		client.Policy{Prefix: "capped:", MaxStale: time.Hour},
	))
	const ttl = 4 // long enough to be settled before it expires
	for _, key := range []string{"page", "session:1", "brief:1", "capped:1", "counter"} {
		c.setFor(key, "1", ttl)
	}
	require.NoError(t, errorOf(c.Increment(t.Context(), "counter", 1)))
	for _, key := range []string{"lock", "renewed", "touched"} {
		require.NoError(t, c.add(key, "1", ttl))
	}
	renewal := item("renewed", "2", ttl)
	renewal.CasID = c.get("renewed").CasID
	require.NoError(t, c.CompareAndSwap(t.Context(), renewal))
	require.NoError(t, c.Touch(t.Context(), "touched", ttl))
	time.Sleep((ttl + 1) * time.Second)

	for _, s := range []*server{p.M, p.B} {
		awaitEqual(t, miss, func() string { return p.holds(s, "page") })
		assert.Equal(t, miss, c.read("page"), "a ring can still answer")
		p.kill(s)
	}
	for _, key := range []string{"page", "capped:1"} {
		r := c.get(key)
		assert.Equal(t, "stale 1 from redis", c.read(key))
		assert.Greater(t, r.Age, ttl*time.Second)
		require.ErrorIs(t, r.Cause, client.ErrUnavailable)
	}
	for _, key := range []string{"session:1", "brief:1", "counter", "lock", "renewed", "touched"} {
		assert.Equal(t, miss, c.read(key), key)
	}
}
