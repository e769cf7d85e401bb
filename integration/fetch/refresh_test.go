package fetch

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/guard"
)

const life = 10 * time.Second

var ahead = client.Policy{RefreshAhead: 0.4}

// counting is a loader that takes 100 ms, and gives the number of its call.
func counting(loads *atomic.Int64) loader {
	return func(context.Context) ([]byte, error) {
		n := loads.Add(1)
		time.Sleep(100 * time.Millisecond)
		return []byte(strconv.FormatInt(n, 10)), nil
	}
}

func fetchFor(t *testing.T, c *client.Client, ttl time.Duration, load loader) (a answer) {
	a.Result, a.err = c.Fetch(t.Context(), "k", ttl, load)
	return a
}

// keepFetching has 200 callers in four clients fetch one key, and returns the loads. A call that waited for
// a load would get its value from the origin, or would start one of its own in the client that lost the lease.
func keepFetching(t *testing.T, p *pool, policy client.Policy, ttl, total, pause time.Duration) (loads, waited int64) {
	var loaded, misses atomic.Int64
	clients := []*client.Client{p.client(policy), p.client(policy), p.client(policy), p.client(policy)}
	fetchFor(t, clients[0], ttl, counting(&loaded)).is(t, "1", client.Origin)
	var callers sync.WaitGroup
	for i := range 200 {
		callers.Go(func() {
			time.Sleep(pause * time.Duration(i) / 200)
			for began := time.Now(); time.Since(began) < total; time.Sleep(pause) {
				called := time.Now()
				got := fetchFor(t, clients[i%len(clients)], ttl, counting(&loaded))
				if !assert.NoError(t, got.err) || got.Stale || got.Source == client.Origin || p.Simulated() && time.Since(called) > 10*time.Millisecond {
					misses.Add(1)
				}
			}
		})
	}
	callers.Wait()
	return loaded.Load(), misses.Load()
}

func TestNobodyWaitsForAHotKeyThatIsRefreshedAhead(t *testing.T) {
	t.Parallel()
	loads, waited := keepFetching(t, newPool(t), ahead, life, 15*time.Second, 200*time.Millisecond)
	assert.Zero(t, waited)
	assert.InDelta(t, 3, loads, 1, "the first, and one every six seconds")
}

func TestOneCallerInTheFleetRefreshesUnderEveryPolicy(t *testing.T) {
	for name, c := range map[string]struct {
		policy client.Policy
		ttl    time.Duration
		outage outage
		loads  int64 // in 20 s, with the first
	}{
		"40%":                {policy: ahead, ttl: life, loads: 4},
		"at least 3 s":       {policy: client.Policy{RefreshAhead: 0.01}, ttl: life, loads: 3},
		"once a second":      {policy: ahead, ttl: 3 * time.Second, loads: 21},
		"master only":        {policy: client.Policy{RefreshAhead: 0.4, NoBackup: true, NoRedis: true}, ttl: life, loads: 4},
		"shared":             {policy: client.Policy{RefreshAhead: 0.4, Shared: true}, ttl: life, loads: 4},
		"local":              {policy: client.Policy{RefreshAhead: 0.4, LocalTTL: time.Hour}, ttl: life, loads: 4},
		"hedged":             {policy: client.Policy{RefreshAhead: 0.4, Hedge: time.Microsecond}, ttl: life, loads: 4},
		"without the master": {policy: ahead, ttl: life, outage: masterDown, loads: 4},
		"never":              {policy: ahead, loads: 1},
	} {
		t.Run(name, func(t *testing.T) {
			simulated(t, func(t *testing.T, p *pool) {
				p.cause(c.outage)
				loads, waited := keepFetching(t, p, c.policy, c.ttl, 19500*time.Millisecond, time.Second)
				assert.Zero(t, waited)
				assert.Equal(t, c.loads, loads)
			})
		})
	}
	t.Run("off", func(t *testing.T) {
		simulated(t, func(t *testing.T, p *pool) {
			_, waited := keepFetching(t, p, client.Policy{}, life, 15*time.Second, time.Second)
			assert.Positive(t, waited)
		})
	})
}

func TestJitterDoesNotMakeANewValueDue(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c, loads := p.client(client.Policy{RefreshAhead: 0.5, Jitter: client.Jitter{Shorten: 0.9}}), new(atomic.Int64)
		for range 2 {
			for _, key := range numbered("k", 20) {
				require.NoError(t, fetch(t.Context(), c, key, counting(loads)).err)
			}
		}
		assert.EqualValues(t, 20, loads.Load())
	})
}

// beginRefresh caches "old", and returns once the slow loader has been called to refresh it.
func beginRefresh(t *testing.T, c *client.Client, slow *slowLoader) {
	t.Helper()
	const ttl = time.Hour
	require.NoError(t, c.Set(t.Context(), &memcache.Item{Key: "k", Value: []byte("old"), Expiration: 600}))
	await(t, "the refresh to begin", func() bool {
		fetchFor(t, c, ttl, slow.load).is(t, "old", 0)
		return slow.loads.Load() > 0
	})
}

func TestARefreshLosesToALaterWrite(t *testing.T) {
	for name, policy := range map[string]client.Policy{"leased in the ring": ahead, "shared": {RefreshAhead: 0.4, Shared: true}} {
		for _, want := range []string{"newer from master", "nothing"} {
			t.Run(name+", "+want, func(t *testing.T) {
				t.Parallel()
				p, slow := newPool(t), slowly(gives("loaded"))
				a, z := p.client(policy), p.client(policy)
				beginRefresh(t, a, slow)
				if want == "nothing" {
					require.NoError(t, z.Delete(t.Context(), "k"))
				} else {
					set(t, z, "k", "newer")
				}
				slow.release()
				time.Sleep(timeout) // a refresh that loses leaves nothing to wait for
				assert.Zero(t, a.Stats().Policies["default"].Refreshes)
				assert.Equal(t, want, describe(t, z, "k"))
				assert.NotContains(t, strings.Join(p.copies("k", ringsUp), " "), "loaded")
			})
		}
	}
}

func TestARefreshLosesToADeleteThatMissedTheMaster(t *testing.T) {
	for name, policy := range map[string]client.Policy{"with Redis": ahead, "without": {RefreshAhead: 0.4, NoRedis: true}, "shared": {RefreshAhead: 0.4, Shared: true}} {
		t.Run(name, func(t *testing.T) {
			simulated(t, func(t *testing.T, p *pool) {
				a, slow := p.client(policy), slowly(gives("loaded"))
				z, links := p.LinkedClient(with(policy))
				links[p.master].Cut()
				_ = z.Ping(t.Context())                                                                                    // so that z knows
				require.NoError(t, p.Plain(p.master).Set(&memcache.Item{Key: "k", Value: []byte("old"), Expiration: 600})) // and no mirror has it
				fetch(t.Context(), a, "k", slow.load).is(t, "old", client.Master)
				await(t, "the refresh to begin", func() bool { return slow.loads.Load() > 0 })
				remove(t, z, "k")
				slow.release()
				time.Sleep(timeout / 10)
				assert.NotContains(t, strings.Join(p.copies("k", ringsUp), " "), "loaded")
			})
		})
	}
}

func TestAFailedRefreshKeepsTheValueAndIsTriedAgain(t *testing.T) {
	for name, c := range map[string]struct {
		limits   guard.Limits
		load     loader
		failures float64
	}{
		"an error": {load: fails(errOrigin), failures: 6},
		"a panic":  {load: func(context.Context) ([]byte, error) { panic("the loader") }, failures: 6},
		"refused":  {limits: guard.Limits{Rate: 0.05, Burst: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			simulated(t, func(t *testing.T, p *pool) {
				const ttl = time.Minute
				a := p.client(client.Policy{RefreshAhead: 0.9, Origin: c.limits})
				fetchFor(t, a, ttl, gives("old")).is(t, "old", client.Origin)
				if c.load == nil {
					c.load = forbidden(t)
				}
				for range 160 {
					time.Sleep(100 * time.Millisecond)
					fetchFor(t, a, ttl, c.load).is(t, "old", client.Master)
				}
				assert.InDelta(t, c.failures, a.Stats().Policies["default"].FailedLoads, c.failures/2, "in ten seconds")
				assert.Len(t, p.copies("k", ringsUp), 3)
				await(t, "a refresh to succeed", func() bool { return string(fetchFor(t, a, ttl, gives("new")).Value) == "new" })
				assert.EqualValues(t, 1, a.Stats().Policies["default"].Hits[client.Origin])
			})
		})
	}
}

func TestARefreshThatAMirrorDefeatsKeepsTheValue(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		a, slow := p.client(ahead), slowly(gives("loaded"))
		beginRefresh(t, a, slow)
		require.NoError(t, p.Plain(p.backup).Delete("k")) // as an eviction would
		slow.release()
		time.Sleep(timeout)
		assert.Equal(t, "old from master", describe(t, a, "k"))
	})
}

func TestASlowRefreshKeepsItsLeaseAndCloseEndsIt(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		a, z, slow := p.client(ahead), p.client(ahead), slowly(gives("loaded"))
		beginRefresh(t, a, slow)
		for range 20 {
			time.Sleep(time.Second)
			fetch(t.Context(), z, "k", forbidden(t)).is(t, "old", client.Master)
		}
		time.Sleep(time.Second)
		require.NoError(t, a.Close())
		await(t, "the other client's refresh", func() bool { return string(fetch(t.Context(), z, "k", gives("new")).Value) == "new" })
	})
}

func TestARefreshThatFindsNoRowEndsTheValue(t *testing.T) {
	for name, policy := range map[string]client.Policy{"remembered": {}, "not remembered": {AbsentTTL: client.Never}, "local": {LocalTTL: time.Hour}, "shared": {Shared: true}} {
		t.Run(name, func(t *testing.T) {
			simulated(t, func(t *testing.T, p *pool) {
				policy.RefreshAhead = 0.4
				a, slow := p.client(policy), slowly(fails(client.ErrNotFound))
				beginRefresh(t, a, slow)
				slow.release()
				for range 200 { // some of these race with the fill
					describe(t, a, "k")
					time.Sleep(50 * time.Microsecond)
				}
				assert.Equal(t, "nothing", describe(t, a, "k"))
				assert.NotContains(t, strings.Join(p.copies("k", ringsUp), " "), "old")
			})
		})
	}
}

func TestFetchMultiRefreshesItsDueKeysInOneLoad(t *testing.T) {
	t.Parallel()
	p, keys := newPool(t), numbered("k", 3000)
	c, items := p.client(ahead), make([]*memcache.Item, len(keys))
	for i, key := range keys {
		items[i] = &memcache.Item{Key: key, Value: make([]byte, 2000), Expiration: 3600}
	}
	items[1].Expiration, items[2].Expiration = 600, 600
	require.NoError(t, c.SetMulti(t.Context(), items))
	asked := make(chan []string, 10)
	results, err := c.FetchMulti(t.Context(), keys, time.Hour, func(ctx context.Context, keys []string) (map[string][]byte, error) {
		asked <- keys
		return echo(ctx, keys)
	})
	require.NoError(t, err)
	assert.Len(t, results, len(keys))
	await(t, "the refresh", func() bool { return c.Stats().Policies["default"].Refreshes == 2 })
	assert.Equal(t, []string{"k1", "k2"}, <-asked)
	assert.Equal(t, "k2 from master", describe(t, c, "k2"))
	assert.InDelta(t, 3600, p.secondsLeft(t, p.backup, "k2"), 60)
}

func TestRefreshesLeaveRoomInTheOriginLimitsForCallersWhoWait(t *testing.T) {
	for name, limits := range map[string]guard.Limits{"slots": {MaxConcurrent: 4}, "rate": {Rate: 10}} {
		t.Run(name, func(t *testing.T) {
			simulated(t, func(t *testing.T, p *pool) {
				c, loads := p.client(client.Policy{RefreshAhead: 0.4, Origin: limits}), new(atomic.Int64)
				for _, key := range numbered("k", 50) {
					require.NoError(t, c.Set(t.Context(), &memcache.Item{Key: key, Expiration: 600}))
					require.NoError(t, fetch(t.Context(), c, key, counting(loads)).err)
				}
				assert.Positive(t, loads.Load())
				fetch(t.Context(), c, "missing", gives("row")).is(t, "row", client.Origin)
				assert.Zero(t, c.Stats().Policies["default"].RefusedLoads)
				time.Sleep(time.Second)
			})
		})
	}
}
