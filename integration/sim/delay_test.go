package sim

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
)

// paced starts calls on schedule, however long the earlier ones take, and returns their times in order.
func paced(t *testing.T, perSecond int, length time.Duration, call func(i int) error) (took []time.Duration) {
	t.Helper()
	var calls sync.WaitGroup
	took = make([]time.Duration, int(length.Seconds()*float64(perSecond)))
	for i := range took {
		calls.Go(func() {
			began := time.Now()
			assert.NoError(t, call(i))
			took[i] = time.Since(began)
		})
		time.Sleep(time.Second / time.Duration(perSecond))
	}
	calls.Wait()
	slices.Sort(took)
	return took
}

func quantile(sorted []time.Duration, q float64) time.Duration {
	return sorted[int(q*float64(len(sorted)-1))]
}

func (c *process) put(key string, value []byte) error {
	return c.Cache.Set(context.Background(), &memcache.Item{Key: key, Value: value})
}

func (c *process) status(n history.Node) client.NodeStatus {
	nodes := c.Cache.Stats().Nodes
	return nodes[slices.IndexFunc(nodes, func(s client.NodeStatus) bool { return s.Name == n.String() })]
}

func eachNode(t *testing.T, test func(t *testing.T, p *pool, n history.Node)) {
	t.Helper()
	for _, n := range []history.Node{master, backup, redis} {
		t.Run(n.String(), func(t *testing.T) { scripted(t, shape{}, func(t *testing.T, p *pool) { test(t, p, n) }) })
	}
}

func TestASlowServerAddsOnlyItsOwnDelayToSets(t *testing.T) {
	eachNode(t, func(t *testing.T, p *pool, n history.Node) {
		const roundTrip = timeout / 2
		a, value := p.client(), make([]byte, 2000)
		a.link(n).SetDelay(roundTrip / 2)
		paced(t, 1000, time.Second, func(i int) error { return a.put(name("first", i), value) }) // while it opens its connections
		missed := a.status(n).MissedWrites
		took := paced(t, 1000, time.Second, func(i int) error { return a.put(name("k", i), value) })
		assert.Less(t, quantile(took, 0.5), roundTrip*12/10)
		assert.Less(t, quantile(took, 0.99), 2*timeout)
		assert.Equal(t, missed, a.status(n).MissedWrites)
		assert.True(t, a.status(n).Slow)
		assert.InDelta(t, roundTrip, a.status(n).Latency, float64(timeout/100))
		assert.Len(t, slices.DeleteFunc(a.Cache.Stats().Nodes, func(s client.NodeStatus) bool { return !s.Slow }), 1, "no other server is blamed")
	})
}

func TestAServerThatCannotKeepUpMissesWritesAndIsRepaired(t *testing.T) {
	eachNode(t, func(t *testing.T, p *pool, n history.Node) {
		var outages atomic.Int64
		a, value := p.client(countingOutages(n, &outages)), string(make([]byte, 10_000))
		a.link(n).SetDelay(timeout / 20)
		a.link(n).SetBandwidth(4 << 20)
		took := paced(t, 800, 2*time.Second, func(i int) error { return a.put(name("k", i), []byte(value)) })
		assert.Less(t, quantile(took, 0.5), 2*timeout)
		assert.Less(t, quantile(took, 1), 8*timeout)
		status := a.status(n)
		assert.Greater(t, status.Skipped, uint64(400))
		assert.GreaterOrEqual(t, status.MissedWrites, uint64(400))

		p.awaitCalm()
		for i := range took {
			require.Equal(t, [3]string{value, value, value}, p.held(name("k", i)), i)
		}
		assert.Zero(t, outages.Load(), "our own load took it out")
	})
}

func TestSmallCallsDoNotMakeANarrowLinkLookWide(t *testing.T) {
	for what, small := range map[string]func(a *process, key string) error{
		"sets":    func(a *process, key string) error { return a.put(key, []byte("v")) },
		"deletes": func(a *process, key string) error { return a.Cache.DeleteMulti(context.Background(), []string{key}) },
	} {
		t.Run(what, func(t *testing.T) {
			eachNode(t, func(t *testing.T, p *pool, n history.Node) {
				var outages atomic.Int64
				a := p.client(countingOutages(n, &outages))
				a.link(n).SetDelay(timeout / 20)
				a.link(n).SetBandwidth(2 << 20)
				paced(t, 10_000, timeout, func(i int) error { return small(a, name("small", i)) })
				began := time.Now()
				together(300, func(i int) { assert.NoError(t, a.put(name("k", i), make([]byte, 10_000))) })
				assert.Less(t, time.Since(began), 3*timeout)
				assert.Zero(t, outages.Load(), "our own load took it out")
			})
		})
	}
}

func TestReadsGoOnWithoutAMasterThatCannotKeepUp(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		for i := range 100 {
			require.NoError(t, a.put(name("k", i), make([]byte, 40_000)))
		}
		a.link(master).SetDelay(timeout / 4)
		took := paced(t, 500, 2*time.Second, func(i int) error {
			_, err := a.Cache.Get(t.Context(), name("k", i%100))
			return err
		})
		assert.Less(t, quantile(took, 1), 2*timeout)
		assert.Positive(t, a.Cache.Stats().Policies["default"].Hits[client.Backup])
	})
}

func TestABurstThatEveryTierIsBehindWithWaitsAndMissesNone(t *testing.T) {
	scripted(t, shape{noRedis: true}, func(t *testing.T, p *pool) {
		a, began := p.client(), time.Now()
		a.link(master).SetDelay(timeout / 20)
		a.link(backup).SetDelay(timeout / 20)
		var burst sync.WaitGroup
		for i := range 400 {
			burst.Go(func() { assert.NoError(t, a.put(name("k", i), make([]byte, 40_000))) })
			// No time passes, but the write joins both queues before the next one starts. If it were
			// preempted between them it would be far behind on the backup alone, and rightly give up there.
			synctest.Wait()
		}
		burst.Wait()
		assert.Greater(t, time.Since(began), bound)
		assert.Zero(t, a.status(master).MissedWrites+a.status(backup).MissedWrites)
	})
}

func TestSetsOfAHotKeyOverlapOnASlowServerAndThenAgree(t *testing.T) {
	eachNode(t, func(t *testing.T, p *pool, n history.Node) {
		const roundTrip = timeout / 4
		a := p.client()
		a.link(n).SetDelay(roundTrip / 2)
		took := paced(t, 1000, 3*time.Second, func(i int) error { return a.trySet(strconv.Itoa(i)) })
		assert.Less(t, quantile(took, 0.5), roundTrip*12/10)
		assert.Less(t, quantile(took, 0.99), 2*timeout)
		time.Sleep(bound)
		p.assertEverywhere(p.copies()[0])
	})
}

// slowForSets makes a's Sets of one key overlap.
func slowForSets(p *pool) *process {
	a := p.client()
	a.link(redis).SetDelay(timeout / 8)
	for range 5 {
		a.set("first")
	}
	return a
}

func TestOverlappingSetsThatCrossAreSettled(t *testing.T) {
	for _, n := range []history.Node{master, backup} {
		scripted(t, shape{}, func(t *testing.T, p *pool) {
			a := slowForSets(p)
			inBackground(func() { a.set("ahead") }) // so that neither travels alone
			a.link(n).Trap(lateBy(timeout/4, "\r\nA\r\n"))
			earlier := inBackground(func() { a.set("A") })
			a.set("B")
			p.await(earlier)
			require.NotEqual(t, p.copies()[0], p.copies()[1], "they did not cross")
			time.Sleep(bound)
			p.assertEverywhere(p.copies()[0])
		})
	}
}

func TestASetDoesNotOverlapOneWhoseCallerHasGoneOn(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := slowForSets(p)
		a.link(master).Trap(lateBy(timeout/2, "abandoned"))
		ctx, cancel := context.WithTimeout(t.Context(), timeout/20)
		defer cancel()
		require.ErrorIs(t, a.Cache.Set(ctx, &memcache.Item{Key: key, Value: []byte("abandoned")}), client.ErrOutcomeUnknown)
		a.set("next")
		p.awaitCalm()
		p.assertEverywhere("next")
	})
}

func TestMixedWritesOfAHotKeyDoNotPileUp(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.link(redis).SetDelay(timeout / 8)
		took := paced(t, 1000, 2*time.Second, func(i int) error {
			if i%2 == 0 {
				a.remove()
				return nil
			}
			return a.trySet("v")
		})
		assert.Less(t, quantile(took, 0.99), 2*timeout)
	})
}

func TestEachRoundTripOfACallHasItsOwnTimeout(t *testing.T) {
	eachNode(t, func(t *testing.T, p *pool, n history.Node) {
		s := p.addSeat()
		a := s.start()
		s.link(n).SetDelay(timeout * 4 / 10)
		for range 3 {
			require.NoError(t, a.Cache.Add(t.Context(), &memcache.Item{Key: key, Value: []byte("1")}))
			time.Sleep(timeout)
			sum, err := a.Cache.Increment(t.Context(), key, 2)
			require.NoError(t, err)
			assert.EqualValues(t, 3, sum)
			a.remove()
			time.Sleep(bound)
		}
		assert.Equal(t, client.Up, a.status(n).State)
		assert.Zero(t, a.status(n).MissedWrites)
	})
}

func TestASlowBackupDelaysNoOtherBackupsSettling(t *testing.T) {
	scripted(t, shape{ringSize: 2}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		slow := history.Backup0 + history.Backup1 - history.HomesOf(key, 2)[1]
		var keys []string
		for i := 0; len(keys) < 1500; i++ {
			if k := name("k", i); history.HomesOf(k, 2)[1] == slow {
				keys = append(keys, k)
			}
		}
		// Each of these leaves a with a write to settle on the slow backup.
		together(len(keys), func(i int) { assert.NoError(t, a.put(keys[i], []byte("a"))) })
		together(len(keys), func(i int) { assert.NoError(t, z.put(keys[i], []byte("z"))) })
		a.link(slow).SetDelay(timeout * 4 / 10)
		time.Sleep(timeout / 2)

		cross(p, a, z, history.HomesOf(key, 2)[1])
		time.Sleep(3 * timeout)
		assert.Equal(t, [3]string{"z", "z", "z"}, p.held(key))
		assert.Positive(t, a.Cache.Stats().Unsettled, "the slow backup's were done already")
	})
}

func TestALargeReadTakesNoServerOutAndHoldsUpNoSmallOne(t *testing.T) {
	for _, n := range []history.Node{master, redis} {
		for _, size := range []int{20_000, 300_000} {
			scripted(t, shape{}, func(t *testing.T, p *pool) {
				var keys []string
				for z := p.client(); len(keys)*size < 4<<20; {
					keys = append(keys, name("k", len(keys)))
					require.NoError(t, z.put(keys[len(keys)-1], make([]byte, size)))
					z.set("small")
				}
				p.awaitCalm()
				var outages atomic.Int64
				a := p.client(countingOutages(n, &outages))
				a.link(n).SetBandwidth(4 << 20)
				if n == redis {
					a.lose(master, backup)
				}
				began := time.Now()
				together(4, func(i int) {
					if i > 0 {
						found, err := a.Cache.GetMulti(t.Context(), keys)
						assert.NoError(t, err)
						assert.Len(t, found, len(keys))
						return
					}
					took := paced(t, 100, time.Second, func(int) error {
						_, err := a.Cache.Get(t.Context(), key)
						return err
					})
					assert.Less(t, quantile(took, 1), timeout/5)
				})
				assert.Greater(t, time.Since(began), 4*timeout)
				assert.Zero(t, outages.Load())
			})
		}
	}
}
