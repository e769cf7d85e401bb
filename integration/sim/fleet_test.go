package sim

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
)

// idleAfter is how long a client goes without calls before it saves on surveys.
const idleAfter = 26 * timeout

func (c *process) putMany(n int, value string) {
	together(n, func(i int) { assert.NoError(c.pool.t, c.put(name("k", i), []byte(value))) })
}

func TestARepairCostsRedisLittleMoreWithManyClients(t *testing.T) {
	for name, fault := range map[string]func(p *pool) (end func()){
		"a master returns": func(p *pool) func() { p.hosts[master].Freeze(); return p.hosts[master].Thaw },
		"Redis returns":    func(p *pool) func() { p.hosts[redis].Freeze(); return p.hosts[redis].Thaw },
	} {
		t.Run(name, func(t *testing.T) {
			bytes := make(map[int]int64)
			for _, size := range []int{2, 40} {
				scripted(t, shape{}, func(t *testing.T, p *pool) {
					var traffic atomic.Int64
					clients := make([]*process, size)
					for i := range clients {
						clients[i] = p.addSeat().start(countingRedis(&traffic))
					}
					end := fault(p)
					together(size, func(i int) { clients[i].lose() })
					clients[0].putMany(2000, "new")
					time.Sleep(bound)
					traffic.Store(0)
					began := time.Now()
					end()
					require.True(t, awaitCalm(clients...))
					assert.Less(t, time.Since(began), 3*bound)
					bytes[size] = traffic.Load()
				})
			}
			assert.Less(t, bytes[40], bytes[2]*3/2)
		})
	}
}

func TestAClientFetchesOnlyWhatHasChanged(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		var traffic atomic.Int64
		a, z := p.client(leaveRepairsToOthers), p.client(leaveRepairsToOthers, countingRedis(&traffic))
		z.set("clean")
		a.lose(master)
		a.putMany(2000, "v")
		time.Sleep(surveyEvery)
		traffic.Store(0)
		for i := range 10 {
			require.NoError(t, a.put(name("more", i), nil))
			time.Sleep(surveyEvery)
			r, err := z.Cache.Get(t.Context(), name("more", i))
			require.NoError(t, err)
			assert.Equal(t, client.Backup, r.Source)
			assert.Equal(t, "clean from master", z.read())
		}
		assert.Less(t, traffic.Load(), int64(15_000), "the list alone has 70 KB")
	})
}

func TestAnIdleClientCostsRedisLittleAndCatchesUpBeforeItAnswers(t *testing.T) {
	for _, down := range []bool{false, true} {
		scripted(t, shape{ringSize: 2}, func(t *testing.T, p *pool) {
			var traffic atomic.Int64
			a, z := p.client(leaveRepairsToOthers), p.client(countingRedis(&traffic))
			a.set("old")
			if p.keepFromReplaying(); down {
				z.lose(history.Master0, history.Master1)
			}
			a.lose(history.Master0, history.Master1)
			time.Sleep(idleAfter)
			traffic.Store(0)
			paced(t, 100, 20*time.Second, func(i int) error { return a.put(name("k", i), nil) })
			assert.Less(t, traffic.Load(), int64(20_000))

			a.set("new")
			time.Sleep(bound)
			require.Equal(t, "old", p.held(key)[0])
			assert.Equal(t, "new from backup", z.read())
		})
	}
}

func TestAServerWhoseListIsNotFetchedStillAnswersWhenNoOtherRingCan(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(leaveRepairsToOthers), p.client(leaveRepairsToOthers)
		a.set("clean")
		a.putMany(300, "old")
		time.Sleep(bound)
		a.lose(master)
		z.lose(master)
		a.putMany(300, "new")
		z.link(master).Heal()
		time.Sleep(bound)
		require.Equal(t, "clean from backup", z.read(), "z has fetched the list")

		p.memcached[backup].Evict(key)
		p.memcached[backup].Evict(name("k", 0))
		assert.Equal(t, "clean from master", z.read())
		found, err := z.Cache.GetMulti(t.Context(), []string{key, name("k", 0)})
		require.NoError(t, err)
		assert.Equal(t, []string{"clean", "new"}, []string{string(found[key].Value), string(found[name("k", 0)].Value)})
		assert.Equal(t, client.Master, found[key].Source)

		time.Sleep(3 * bound) // nobody has repaired it, so the list is worth fetching after all
		a.link(master).Heal()
		z.set("again")
		assert.Equal(t, "again from master", z.read())
	})
}

func TestOneClientRestoresWhatRedisLostOfAWriterThatHasGone(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(leaveRepairsToOthers), p.client(leaveRepairsToOthers)
		p.keepFromReplaying()
		others := make([]*process, 20)
		for i := range others {
			others[i] = p.addSeat().start()
		}
		a.set("old")
		a.lose(master)
		a.putMany(1000, "v")
		a.set("new")
		a.crash()
		time.Sleep(surveyEvery)
		together(len(others), func(i int) { others[i].lose(master) })

		shared := func() int { return strings.Count(p.net.Trace("missed\r\n$4\r\nk500\r\n"), "\n") }
		before := shared()
		p.hosts[redis].Restart()
		for range 50 {
			time.Sleep(timeout / 2)
			require.Equal(t, "new from backup", z.read())
		}
		assert.Equal(t, "new from backup", p.client(leaveRepairsToOthers).read())
		assert.InDelta(t, 1.5, shared()-before, 0.5, "one client sends the entry, and again if Redis has yet to learn the script")
	})
}

// returnedWithLongList returns two clients just after the master's return. Only the first knows its list.
func returnedWithLongList(p *pool) (a, z *process) {
	a, z = p.client(), p.client()
	p.keepFromReplaying()
	a.set("0")
	time.Sleep(bound)
	together(2, func(i int) { []*process{a, z}[i].lose(master) })
	a.putMany(300, "new")
	a.link(master).Heal()
	z.link(master).Heal()
	time.Sleep(bound)
	require.Equal(p.t, []string{"0 from master", "0 from backup"}, []string{a.read(), z.read()})
	return a, z
}

// The race at needsUnfetched.
func TestClientsAgreeOnTheDeciderWhetherOrNotTheyHaveFetchedItsList(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := returnedWithLongList(p)
		together(2, func(i int) {
			_, err := []*process{a, z}[i].Cache.Increment(t.Context(), key, 1)
			assert.NoError(t, err)
		})
		time.Sleep(3 * timeout)
		p.assertEverywhere("2")

		swap := func() error {
			r, err := z.Cache.Get(t.Context(), key)
			require.NoError(t, err)
			return z.Cache.CompareAndSwap(t.Context(), &memcache.Item{Key: key, Value: []byte("swapped"), CasID: r.CasID})
		}
		require.ErrorIs(t, swap(), memcache.ErrCASConflict)
		time.Sleep(timeout / 20)
		assert.NoError(t, swap())
	})
}

func TestAServerWhoseListWasPutOffIsTheLastResortWithoutRedis(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		_, z := returnedWithLongList(p)
		z.lose(backup, redis)
		assert.Equal(t, "0 from master", z.read())
	})
}

func TestAServerWhoseListWasPutOffIsAlsoTheLastResortAfterAWarmingOnesMiss(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		_, z := returnedWithLongList(p)
		p.hosts[backup].Restart()
		z.lose(redis)
		time.Sleep(timeout)
		assert.Equal(t, "0 from master", z.read())
	})
}

func TestAClientThatKnowsMoreRestoresAfterOneThatKnewLess(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, y, z := p.client(leaveRepairsToOthers), p.client(), p.client()
		p.keepFromReplaying()
		a.set("old")
		a.lose(master)
		require.NoError(t, a.put("first", nil))
		time.Sleep(surveyEvery)
		y.lose(master)
		a.set("new")
		time.Sleep(surveyEvery)
		a.crash()
		z.lose(redis)
		p.hosts[redis].Restart()
		time.Sleep(surveyEvery)
		z.link(redis).Heal()
		time.Sleep(4 * bound)
		assert.Equal(t, "new from master", z.read())
	})
}

func TestALongOutageOverflowsItsOwnServerAndNotOneThatIsBrieflyAway(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client(func(cfg *client.Config) { cfg.JournalBytes, cfg.NoAutoSweep = 100_000, true })
		a.lose(backup)
		a.putMany(800, "v")
		time.Sleep(bound)
		a.lose(master)
		a.putMany(100, "v")
		a.link(master).Heal()
		time.Sleep(3 * bound)
		assert.Equal(t, client.Up, a.status(master).State)
		a.link(backup).Heal()
		time.Sleep(3 * bound)
		assert.Equal(t, client.Overflowed, a.status(backup).State)
	})
}

func TestARepairWaitsUntilItCanTellWhetherItsSourceIsClean(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		p.keepFromReplaying()
		together(2, func(i int) { []*process{a, z}[i].lose(backup) })
		a.putMany(300, "v")
		z.link(backup).Heal()
		time.Sleep(bound)

		z.lose(master, redis)
		z.set("v")
		z.link(master).Heal()
		time.Sleep(3 * bound)
		assert.Equal(t, "v from master", z.read())
	})
}
