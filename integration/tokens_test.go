package integration

import (
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

func replaceWith(value string) func([]byte, bool) ([]byte, error) {
	return func([]byte, bool) ([]byte, error) { return []byte(value), nil }
}

// casID is the server's own number for key.
func (p *pool) casID(s *server, key string) uint64 {
	it, err := p.Plain(s).Get(key)
	require.NoError(p.t, err)
	return it.CasID
}

// rewriteUntil gives key, on s alone, a value that has the server's number id.
func (p *pool) rewriteUntil(s *server, key string, id uint64) {
	mc := p.Plain(s)
	for got := uint64(0); got != id; got = p.casID(s, key) {
		require.Less(p.t, got, id)
		require.NoError(p.t, mc.Set(item(key, "unseen", 0)))
	}
}

func TestATokenNeverMatchesTheSameNumberOnAnotherNodeOrRun(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"failover", "restart"} {
		t.Run(fault, func(t *testing.T) {
			p := single(t)
			c := p.client()
			p.rewriteUntil(p.M, "k", 5)
			token := c.get("k").CasID
			if fault == "failover" {
				p.kill(p.M)
				p.rewriteUntil(p.B, "k", 5)
			} else {
				p.restart(p.M)
				p.rewriteUntil(p.M, "k", 5)
			}
			for _, holder := range []*caller{c, p.client()} {
				require.ErrorIs(t, holder.swap("blind", token), memcache.ErrCASConflict)
				assert.Equal(t, "unseen", holder.value("k"))
			}
			require.NoError(t, c.swap("seen", c.get("k").CasID))
		})
	}
}

func TestATokenWorksOnceInAnyClientAndItsSwapReachesEveryTier(t *testing.T) {
	p := single(t)
	a, z := p.client(), p.linked()
	a.set("k", "old")
	token := a.get("k").CasID
	require.NoError(t, z.swap("swapped", token))
	require.ErrorIs(t, a.swap("again", token), memcache.ErrCASConflict)
	p.kill(p.M)
	assert.Equal(t, "swapped from backup", a.read("k"))
	p.kill(p.B)
	assert.Equal(t, "swapped from redis", a.read("k"))
	assert.Zero(t, a.get("k").CasID)
	require.ErrorIs(t, a.swap("again", token), client.ErrUnavailable)
}

func TestATokenReadFromAWarmingMasterCanBeUsed(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client()
		c.set("k", "old")
		c.awaitCalm()
		p.restart(p.M)
		require.NoError(t, c.swap("new", c.get("k").CasID))
		assert.Equal(t, []string{"new", "new", "new"}, p.copies("k"))
	})
}

func TestDisabledCASIsAConfigurationErrorNotAConflict(t *testing.T) {
	p := start(t, testcluster.Options{Masters: 1, Backups: 1, Redis: true, MemcachedArgs: []string{"-C"}})
	c := p.linked()
	c.set("k", "old")
	require.ErrorIs(t, c.swap("new", c.get("k").CasID), client.ErrCASDisabled)
	require.ErrorIs(t, errorOf(c.Update(t.Context(), "k", 0, replaceWith("new"))), client.ErrCASDisabled)

	c.lose(p.M, "master-0")
	c.set("k", "new")
	c.heal(p.M)
	c.readsOnly("k", "new", miss) // without tokens, a repair can only remove
}

func TestConcurrentUpdatesLoseNothingAndKeepTheFlags(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		clients := []*caller{p.client(), p.client()}
		require.NoError(t, clients[0].Set(t.Context(), &memcache.Item{Key: "flagged", Value: []byte("0"), Flags: 42}))
		for _, key := range []string{"flagged", "absent"} {
			together(8, func(i int) {
				for range 10 {
					assert.NoError(t, errorOf(clients[i%2].Update(t.Context(), key, time.Hour, func(old []byte, _ bool) ([]byte, error) {
						n, _ := strconv.Atoi(string(old))
						return fmt.Append(nil, n+1), nil
					})))
				}
			})
			p.awaitEverywhere(key, "80")
		}
		got := p.inspect(p.B, "flagged")[0]
		assert.Equal(t, 42, got.flags)
		assert.InDelta(t, 3600, got.ttl, 60)
	})
}

func TestUpdateStartsAgainAfterAConflictOrAFailoverAndCanBeAborted(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		a.set("k", "first")
		var seen []string
		r, err := a.Update(t.Context(), "k", 0, func(old []byte, _ bool) ([]byte, error) {
			switch seen = append(seen, string(old)); len(seen) {
			case 1:
				z.set("k", "second")
			case 2:
				p.kill(p.M)
			}
			return append(old, '!'), nil
		})
		require.NoError(t, err)
		assert.Equal(t, []string{"first", "second", "second"}, seen)
		assert.Equal(t, client.Backup, r.Source)

		abort := errors.New("no change wanted")
		_, err = a.Update(t.Context(), "k", 0, func([]byte, bool) ([]byte, error) { return []byte("x"), abort })
		require.ErrorIs(t, err, abort)
		assert.Equal(t, "second!", a.value("k"))
	})
}

func TestUpdateIsNeverGivenARedisCopy(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client()
		c.set("k", "copy")
		c.awaitCalm()
		p.kill(p.M)
		p.restart(p.B)
		require.Equal(t, "copy from redis", c.read("k"))
		change := func(old []byte, found bool) ([]byte, error) { return fmt.Appendf(nil, "%q %t", old, found), nil }
		require.NoError(t, errorOf(c.Update(t.Context(), "k", 0, change)))
		assert.Equal(t, `"" false from backup`, c.read("k"))
		p.kill(p.B)
		require.ErrorIs(t, errorOf(c.Update(t.Context(), "k", 0, change)), client.ErrUnavailable)
	})
}
