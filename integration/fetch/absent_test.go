package fetch

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
)

func isAbsent(t *testing.T, c *client.Client, key string, load loader) {
	t.Helper()
	require.ErrorIs(t, fetch(t.Context(), c, key, load).err, client.ErrNotFound, key)
}

func TestAnAbsentRowIsRememberedUntilItIsWritten(t *testing.T) {
	simulatedInEach(t, ringsDown, func(t *testing.T, p *pool, o outage) {
		p.cause(o)
		policies := []client.Policy{{AbsentTTL: time.Hour}, {Prefix: "shared:", Shared: true, AbsentTTL: time.Hour}}
		a, z := p.client(policies...), p.client(policies...)
		for _, key := range []string{"k", "shared:k"} {
			isAbsent(t, a, key, fails(client.ErrNotFound))
			isAbsent(t, z, key, forbidden(t))
			_, err := z.Get(t.Context(), key)
			require.ErrorIs(t, err, memcache.ErrCacheMiss)

			remove(t, z, key)
			isAbsent(t, a, key, fails(client.ErrNotFound))
			set(t, z, key, "created")
			fetch(t.Context(), a, key, forbidden(t)).is(t, "created", o.answers())
		}
		assert.EqualValues(t, 2, a.Stats().Policies["default"].Loads)
	})
}

func TestAbsenceHasItsOwnTTL(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(client.Policy{Prefix: "brief:", AbsentTTL: time.Second}, client.Policy{Prefix: "off:", AbsentTTL: client.Never})
		for _, key := range []string{"k", "brief:k", "off:k"} {
			isAbsent(t, c, key, fails(client.ErrNotFound))
		}
		assert.InDelta(t, 3, p.secondsLeft(t, p.master, "k"), 2)
		assert.LessOrEqual(t, p.PlainRedis().PTTL(t.Context(), "twinring:v:k").Val(), 5*time.Second)
		assert.Empty(t, p.copies("off:k", ringsUp))
		await(t, "a new load", func() bool { return fetch(t.Context(), c, "brief:k", gives("row")).err == nil })
	})
}

// Callers must not queue for the lease just to learn what Redis remembers.
func TestACrowdOnAnAbsentSharedKeyIsToldSo(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(client.Policy{Shared: true, AbsentTTL: time.Hour, Waiters: client.ServeFallback, Fallback: fallback})
		isAbsent(t, c, "k", fails(client.ErrNotFound))
		for _, wait := range crowd(t.Context(), 100, c, "k", forbidden(t)) {
			require.ErrorIs(t, wait().err, client.ErrNotFound)
		}
	})
}

func TestTheFilterStopsMadeUpIDs(t *testing.T) {
	t.Parallel()
	const rows, madeUp, allowed = 20_000, 100_000, 1_200 // the stated 1%, and six standard deviations
	p, policy := newPool(t), client.Policy{Prefix: "user:", FilterCapacity: rows, AbsentTTL: time.Hour}
	slowRedis := func(cfg *client.Config) { cfg.Timeout = 3 * timeout } // a lookup that times out lets its keys pass
	a, z := p.client(policy), p.Client(with(policy), slowRedis)
	require.NoError(t, a.Filter("user:").Rebuild(t.Context(), stream(numbered("user:", rows))))

	var reached atomic.Int64
	for keys := range slices.Chunk(numbered("user:x", madeUp), 2_000) {
		found, err := z.FetchMulti(t.Context(), keys, time.Hour, func(_ context.Context, keys []string) (map[string][]byte, error) {
			reached.Add(int64(len(keys)))
			return nil, nil
		})
		require.NoError(t, err)
		require.Empty(t, found)
	}
	t.Log(reached.Load(), "reached the origin")
	assert.LessOrEqual(t, reached.Load(), int64(allowed))
	assert.EqualValues(t, madeUp-reached.Load(), z.Stats().Policies["user:"].Filtered)
	assert.EqualValues(t, reached.Load(), p.number(t, p.master, "stats", "STAT curr_items "))
	assert.EqualValues(t, reached.Load(), p.number(t, p.backup, "stats", "STAT curr_items "))
	assert.LessOrEqual(t, p.PlainRedis().DBSize(t.Context()).Val(), reached.Load()+10)

	found, err := z.FetchMulti(t.Context(), numbered("user:", 500), time.Hour, echo)
	require.NoError(t, err)
	assert.Len(t, found, 500)
}

func TestTheFilterNeverDeniesARow(t *testing.T) {
	t.Parallel()
	p, policy := newPool(t), client.Policy{FilterCapacity: 1000}
	a, z := p.client(policy), p.client(policy)
	loads := func(key string) { fetch(t.Context(), z, key, gives("row")).is(t, "row", client.Origin) }
	loads("before-the-build")

	require.NoError(t, a.Filter("").Rebuild(t.Context(), stream([]string{"listed"})))
	loads("listed")
	isAbsent(t, z, "created", forbidden(t))
	require.NoError(t, a.Filter("").Add(t.Context(), "created"))
	loads("created")

	require.NoError(t, a.Filter("").Rebuild(t.Context(), func(func(string, error) bool) {
		isAbsent(t, z, "made-up", forbidden(t)) // the old filter still serves
		require.NoError(t, z.Filter("").Add(t.Context(), "during-the-rebuild"))
	}))
	loads("during-the-rebuild")

	require.NoError(t, p.Redis.Kill())
	loads("without-redis")
	require.NoError(t, p.Redis.Restart())
	loads("without-the-data")
}
