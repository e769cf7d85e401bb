package sim

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
)

// oneWay is a delay beside which the links' own is small.
const oneWay = timeout / 50

// beBusy makes conditional writes to another key until c may skip their reads.
func (c *process) beBusy() {
	for range 4 {
		_ = c.Cache.Add(context.Background(), &memcache.Item{Key: "filler:busy"}) // it is there from the second on
		time.Sleep(timeout / 20)
	}
}

func (c *process) setDelay(d time.Duration) {
	for _, n := range c.pool.nodes() {
		c.link(n).SetDelay(d)
	}
}

func roundTrips(call func()) int {
	began := time.Now()
	call()
	return int(time.Since(began) / (2 * oneWay))
}

func (c *process) tryIncrement() (uint64, error) {
	return c.Cache.Increment(context.Background(), key, 1)
}

func TestABusyClientsConditionalWritesTakeTwoRoundTrips(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, p *pool) {
		a := p.client()
		time.Sleep(bound)
		a.setDelay(oneWay)
		a.beBusy()
		a.beBusy()
		lock := &memcache.Item{Key: key, Value: []byte("1"), Flags: 7}
		assert.Equal(t, 2, roundTrips(func() { assert.NoError(t, a.Cache.Add(t.Context(), lock)) }))
		assert.Equal(t, 1, roundTrips(func() { assert.ErrorIs(t, a.Cache.Add(t.Context(), lock), memcache.ErrNotStored) }))
		assert.Equal(t, 2, roundTrips(func() { assert.NoError(t, errorOf(a.tryIncrement())) }))
		p.assertEverywhere("2")
		require.NoError(t, a.Cache.Replace(t.Context(), lock)) // which teaches Redis the script that a swap needs
		read, err := a.Cache.Get(t.Context(), key)
		require.NoError(t, err)
		lock.CasID, lock.Value = read.CasID, []byte("swapped")
		a.beBusy()
		assert.Equal(t, 2, roundTrips(func() { assert.NoError(t, a.Cache.CompareAndSwap(t.Context(), lock)) }))
		assert.Equal(t, 1, roundTrips(func() { assert.ErrorIs(t, a.Cache.CompareAndSwap(t.Context(), lock), memcache.ErrCASConflict) }))
		p.assertEverywhere("swapped")
	})
}

func errorOf[T any](_ T, err error) error { return err }

// The race on awaitLeases.
func TestAWriteThatMissedTheMasterOutlastsOthersLeases(t *testing.T) {
	for name, write := range map[string]func(*process) error{
		"Set": func(c *process) error { return c.trySet("100") },
		"SetMulti": func(c *process) error {
			return c.Cache.SetMulti(context.Background(), []*memcache.Item{{Key: key, Value: []byte("100")}})
		},
		"Increment": func(c *process) error { return errorOf(c.Cache.Increment(context.Background(), key, 99)) },
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, shape{}, func(t *testing.T, p *pool) {
				a, z := p.client(), p.client()
				a.set("1")
				a.lose(master)
				time.Sleep(bound)
				z.beBusy()
				require.NoError(t, write(a))
				sum, err := z.tryIncrement()
				require.NoError(t, err)
				assert.EqualValues(t, 101, sum)
				a.link(master).Heal()
				p.awaitCalm()
				p.assertEverywhere("101")
			})
		})
	}
}

// The race on checkUnread.
func TestAnUnreadWriteIsNotMirroredOverOneThatWaitsForItsLease(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		a.set("1")
		a.lose(master)
		time.Sleep(bound)
		z.beBusy()
		written := inBackground(func() { a.set("100") })
		assert.ErrorIs(t, errorOf(z.tryIncrement()), client.ErrOutcomeUnknown)
		p.await(written)
		assert.EqualValues(t, 101, z.increment())
		a.link(master).Heal()
		p.awaitCalm()
		p.assertEverywhere("101")
	})
}

func TestAnUnreadWriteCountsAsAUseOfItsItem(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.set("1")
		time.Sleep(bound)
		a.beBusy()
		a.increment()
		require.NotContains(t, p.net.Trace(key), "gets "+key)
		_, reply, _ := p.memcached[master].Connect().Step([]byte("mg "+key+" h u\r\n"), nil)
		assert.Equal(t, "HD h1\r\n", string(reply))
	})
}

func TestOnlyTheFirstMissedWritesWaitForLeases(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		a.lose(master)
		time.Sleep(bound)
		for i := range 20 {
			z.beBusy()
			began := time.Now()
			a.set(strconv.Itoa(i))
			if took := time.Since(began); i == 0 {
				assert.Less(t, took, timeout/3)
			} else {
				assert.Less(t, took, timeout/20)
			}
		}
	})
}

func TestNoLeaseIsGrantedWhileAClientOfTheFirstReleaseIsLive(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.set("1")
		p.askRedis("zadd", "twinring:j1:{twinring}:layouts", strconv.FormatInt(time.Now().Unix(), 10), "layout")
		time.Sleep(bound)
		a.beBusy()
		require.NoError(t, errorOf(a.tryIncrement()))
		assert.Contains(t, p.net.Trace(key), "gets "+key)
	})
}

func TestAnUnreadWriteTakesAMarkerForNothing(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client(func(cfg *client.Config) { cfg.Policies = []client.Policy{{AbsentTTL: time.Hour}} })
		_, err := a.Cache.Fetch(t.Context(), key, time.Hour, func(context.Context) ([]byte, error) { return nil, client.ErrNotFound })
		require.ErrorIs(t, err, client.ErrNotFound)
		time.Sleep(bound)
		item := &memcache.Item{Key: key, Value: []byte("1"), CasID: 1}
		a.beBusy()
		assert.ErrorIs(t, errorOf(a.tryIncrement()), memcache.ErrCacheMiss)
		assert.ErrorIs(t, a.Cache.CompareAndSwap(t.Context(), item), memcache.ErrCacheMiss)
		assert.ErrorIs(t, a.Cache.Replace(t.Context(), item), memcache.ErrNotStored)
		assert.ErrorIs(t, a.Cache.Append(t.Context(), item), memcache.ErrNotStored)
		assert.ErrorIs(t, a.Cache.Touch(t.Context(), key, 1), memcache.ErrCacheMiss)
		require.NoError(t, a.Cache.Add(t.Context(), item))
		p.assertEverywhere("1")
		assert.Contains(t, p.net.Trace(key), "=> CLIENT_ERROR cannot increment", "the increment was sent unread")
	})
}

func TestAMasterThatFrozeAWhileAgoIsReadFirstAndFailsNoWrite(t *testing.T) {
	scripted(t, shape{noRedis: true}, func(t *testing.T, p *pool) {
		a := p.client()
		a.set("1")
		a.beBusy()
		a.link(master).Cut()
		time.Sleep(timeout / 4)
		sum, err := a.tryIncrement()
		require.NoError(t, err)
		assert.EqualValues(t, 2, sum)
	})
}

func TestARestartedMasterIsReadFirst(t *testing.T) {
	scripted(t, shape{noRedis: true}, func(t *testing.T, p *pool) {
		a := p.client()
		a.set("1")
		a.beBusy()
		p.hosts[master].Restart()
		a.read()
		p.memcached[master].Evict(key)
		sum, err := a.tryIncrement()
		require.NoError(t, err)
		assert.EqualValues(t, 2, sum)
		assert.NotContains(t, p.net.Trace(key), "NOT_FOUND")
	})
}
