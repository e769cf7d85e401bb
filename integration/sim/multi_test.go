package sim

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/internal/simnet"
)

func batchOf(n int, value string) (keys []string, items []*memcache.Item) {
	for i := range n {
		keys, items = append(keys, name("batch:", i)), append(items, &memcache.Item{Key: name("batch:", i), Value: []byte(value)})
	}
	return keys, items
}

func (p *pool) assertAllHold(keys []string, value string) {
	p.t.Helper()
	for _, key := range keys {
		require.Equal(p.t, [3]string{value, value, value}, p.held(key), key)
	}
}

func TestABatchTakesOneRoundTripForEachPart(t *testing.T) {
	scripted(t, shape{ringSize: 2}, func(t *testing.T, p *pool) {
		a := p.client()
		time.Sleep(bound)
		a.setDelay(oneWay)
		for n, want := range map[int]int{1: 1, 100: 1, 500: 1, 1001: 3} {
			keys, items := batchOf(n, "v")
			require.NoError(t, a.Cache.SetMulti(t.Context(), items)) // which opens the connections
			assert.Equal(t, want, roundTrips(func() { assert.NoError(t, a.Cache.SetMulti(t.Context(), items)) }), n)
			p.assertAllHold(keys, "v")
			assert.Equal(t, want, roundTrips(func() { assert.NoError(t, a.Cache.DeleteMulti(t.Context(), keys)) }), n)
			p.assertAllHold(keys, "")
		}
	})
}

func TestAFrozenServerHoldsUpOnlyItsOwnKeysOfABatch(t *testing.T) {
	scripted(t, shape{ringSize: 2}, func(t *testing.T, p *pool) {
		a := p.client()
		keys, items := batchOf(400, "batch")
		a.link(master).Cut()
		began := time.Now()
		written := inBackground(func() { assert.NoError(t, a.Cache.SetMulti(t.Context(), items)) })
		for _, key := range slices.Backward(keys) {
			if history.HomesOf(key, 2)[0] != master {
				require.NoError(t, a.Cache.Set(t.Context(), &memcache.Item{Key: key, Value: []byte("batch")}))
				break
			}
		}
		assert.Less(t, time.Since(began), timeout/10)
		p.await(written)
		assert.Less(t, time.Since(began), timeout*3/2)
		a.link(master).Heal()
		p.awaitCalm()
		p.assertAllHold(keys, "batch")
	})
}

func TestBatchesThatWaitForAFrozenServerLeaveRoomForOthers(t *testing.T) {
	scripted(t, shape{ringSize: 2}, func(t *testing.T, p *pool) {
		a := p.client()
		_, items := batchOf(4100, "v")
		a.link(master).Cut()
		for part := range slices.Chunk(items[:4000], 500) {
			inBackground(func() { _ = a.Cache.SetMulti(context.Background(), part) })
		}
		time.Sleep(timeout / 10)
		elsewhere := slices.DeleteFunc(items[4000:], func(item *memcache.Item) bool { return history.HomesOf(item.Key, 2)[0] == master })
		began := time.Now()
		require.NoError(t, a.Cache.SetMulti(t.Context(), elsewhere))
		assert.Less(t, time.Since(began), timeout/10)
	})
}

func TestABatchGoesOnWithoutAMirrorThatCannotKeepUp(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		for range 2 { // as many as a queue has in flight
			a.link(backup).Trap(simnet.Trap{Text: "filler:", Before: func() { time.Sleep(bound) }})
		}
		for i := range 3 {
			inBackground(func() { _ = a.Cache.Set(context.Background(), &memcache.Item{Key: name("filler:", i)}) })
			inBackground(func() { _ = a.Cache.Set(context.Background(), &memcache.Item{Key: name("filler:", i+3)}) })
		}
		keys, items := batchOf(10, "v")
		began := time.Now()
		require.NoError(t, a.Cache.SetMulti(t.Context(), items))
		assert.Less(t, time.Since(began), timeout)
		assert.Equal(t, [3]string{"v", "", "v"}, p.held(keys[0]))
		time.Sleep(bound)
		p.awaitCalm()
		p.assertAllHold(keys, "v")
	})
}

func TestBatchesThatShareKeysInOppositeOrdersAgree(t *testing.T) {
	scripted(t, shape{ringSize: 2}, func(t *testing.T, p *pool) {
		clients := []*process{p.client(), p.client()}
		together(8, func(i int) {
			_, items := batchOf(300, name("writer", i))
			if i%4 < 2 {
				slices.Reverse(items)
			}
			assert.NoError(t, clients[i%2].Cache.SetMulti(t.Context(), items))
		})
		p.awaitCalm()
		keys, _ := batchOf(300, "")
		for _, key := range keys {
			require.Contains(t, p.held(key)[0], "writer")
			p.assertAllHold([]string{key}, p.held(key)[0])
		}
	})
}

func TestASlowBatchConfirmsEachKey(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.link(backup).Trap(simnet.Trap{Text: "batch:", Before: func() { time.Sleep(2 * timeout) }})
		keys, items := batchOf(3, "v")
		require.NoError(t, a.Cache.SetMulti(t.Context(), items))
		assert.Equal(t, len(keys), strings.Count(p.net.Trace("append batch:"), "master-0"))
	})
}

func TestACrowdOfBatchesDoesNotMakeItsOwnWritesSlow(t *testing.T) {
	for what, tc := range map[string]struct{ callers, keys, size, bytesPerSecond int }{
		"many keys":    {48, 500, 1, 1 << 20},
		"large values": {24, 20, 100 << 10, 100 << 20},
	} {
		t.Run(what, func(t *testing.T) {
			scripted(t, shape{}, func(t *testing.T, p *pool) {
				a, value := p.client(func(cfg *client.Config) { cfg.Policies = []client.Policy{{Prefix: "batch:", NoRedis: true}} }), make([]byte, tc.size)
				a.link(master).SetBandwidth(tc.bytesPerSecond)
				a.link(backup).SetBandwidth(tc.bytesPerSecond)
				together(tc.callers, func(caller int) {
					items := make([]*memcache.Item, tc.keys)
					for i := range items {
						items[i] = &memcache.Item{Key: name("batch:", caller*tc.keys+i), Value: value}
					}
					assert.NoError(t, a.Cache.SetMulti(t.Context(), items))
				})
				assert.Zero(t, strings.Count(p.net.Trace("append batch:"), "master-0"), "writes that had to be confirmed")
			})
		})
	}
}

func TestABatchWhoseCallerLeavesSaysWhichKeysMayHaveBeenWritten(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.setDelay(timeout / 8)
		ctx, cancel := context.WithTimeout(t.Context(), timeout/16)
		defer cancel()
		keys, items := batchOf(501, "v")
		var failure *client.MultiError
		require.ErrorAs(t, a.Cache.SetMulti(ctx, items), &failure)
		items[0].Value[0] = 'x'
		assert.ErrorIs(t, failure.Failed[keys[0]], client.ErrOutcomeUnknown)
		assert.ErrorIs(t, failure.Failed[keys[500]], client.ErrUnavailable)
		p.awaitCalm()
		p.assertAllHold(keys[:500], "v")
		p.assertAllHold(keys[500:], "")
	})
}

func TestABatchsWriteToABusyKeyIsNotOvertakenByItsCallersNext(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.setDelay(timeout / 8)
		inBackground(func() { a.set("first") })
		ctx, cancel := context.WithTimeout(t.Context(), timeout/1000)
		defer cancel()
		_, items := batchOf(1, "v")
		require.Error(t, a.Cache.SetMulti(ctx, append(items, &memcache.Item{Key: key, Value: []byte("abandoned")})))
		a.set("last")
		p.awaitCalm()
		p.assertEverywhere("last")
	})
}
