package fetch

import (
	"bytes"
	"context"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/guard"
	"github.com/twinring/twinring/internal/marker"
)

func TestJitterSpreadsExpiries(t *testing.T) {
	const hour, month, slack = 3600, 30 * 24 * 3600, 10 // slack is for the seconds that pass
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(
			client.Policy{Prefix: "share:", Jitter: client.Jitter{Shorten: 0.25}},
			client.Policy{Prefix: "add:", Jitter: client.Jitter{AddMin: time.Second, AddMax: 120 * time.Second}},
		)
		for prefix, want := range map[string]struct{ asked, least, most int }{
			"plain:":     {8 * hour, 8 * hour, 8 * hour},
			"share:":     {8 * hour, 6 * hour, 8 * hour},
			"add:":       {hour, hour + 1, hour + 120},
			"add:month:": {month, month, month},
			"add:long:":  {2 * month, 2*month + 1, 2*month + 120},
			"add:never:": {0, -1, -1},
		} {
			keys := numbered(prefix, 100)
			_, err := c.FetchMulti(t.Context(), keys, time.Duration(want.asked)*time.Second, echo)
			require.NoError(t, err)
			var left []int
			for _, key := range keys {
				left = append(left, p.secondsLeft(t, p.master, key))
			}
			delta := float64(slack + (want.most-want.least)/6)
			assert.InDelta(t, want.least, slices.Min(left), delta, prefix)
			assert.InDelta(t, want.most, slices.Max(left), delta, prefix)
			assert.GreaterOrEqual(t, slices.Min(left), want.least-slack, prefix)
			assert.LessOrEqual(t, slices.Max(left), want.most+2, prefix)
		}
	})
}

func TestNeverExpire(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(client.Policy{NeverExpire: true})
		fetch(t.Context(), c, "fetched", gives("row")).is(t, "row", client.Origin)
		set(t, c, "set", "row")
		_, err := c.Update(t.Context(), "updated", time.Minute, func([]byte, bool) ([]byte, error) { return []byte("row"), nil })
		require.NoError(t, err)
		for _, key := range []string{"fetched", "set", "updated"} {
			assert.Equal(t, -1, p.secondsLeft(t, p.master, key), key)
			assert.Equal(t, -1, p.secondsLeft(t, p.backup, key), key)
		}
		set(t, c, "fetched", "edited")
		fetch(t.Context(), c, "fetched", forbidden(t)).is(t, "edited", client.Master)
	})
}

func TestColdKeysStayOutOfTheCacheAndUnderTheLimits(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(client.Policy{
			Cacheable: func(key string) bool { return key <= "page:6" }, LocalTTL: time.Hour,
			Origin: guard.Limits{Rate: 0.001, Burst: 3},
		})
		fetch(t.Context(), c, "page:6", gives("hot")).is(t, "hot", client.Origin)
		fetch(t.Context(), c, "page:7", func(context.Context) ([]byte, error) {
			assert.Empty(t, p.copies("page:7", ringsUp), "a lease")
			return []byte("cold"), nil
		}).is(t, "cold", client.Origin)
		found, err := c.FetchMulti(t.Context(), []string{"page:6", "page:7"}, time.Hour, echo)
		require.NoError(t, err)
		assert.Equal(t, "hot", string(found["page:6"].Value))
		assert.Equal(t, client.Origin, found["page:7"].Source)
		assert.Empty(t, p.copies("page:7", ringsUp))
		require.ErrorIs(t, fetch(t.Context(), c, "page:7", forbidden(t)).err, guard.ErrRateLimited)
	})
}

// A tappedConn counts the markers that are sent through it.
type tappedConn struct {
	net.Conn
	markers *atomic.Int64
}

func (c tappedConn) Write(b []byte) (int, error) {
	c.markers.Add(int64(bytes.Count(b, marker.New(marker.Lease, 0)[:10])))
	return c.Conn.Write(b)
}

func TestSharedKeysPutNoMarkerInARing(t *testing.T) {
	var markers atomic.Int64
	simulated(t, func(t *testing.T, p *pool) {
		policy := client.Policy{Prefix: "shared:", Shared: true}
		tap := func(cfg *client.Config) {
			cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := p.Dial(ctx, network, addr)
				if err != nil || addr == p.Redis.Addr() {
					return conn, err
				}
				return tappedConn{conn, &markers}, nil
			}
		}
		a, z, slow := p.Client(with(policy), tap), p.Client(with(policy), tap), slowly(gives("row"))

		holder := slow.begin(t.Context(), t, a, "shared:k")
		waiters := crowd(t.Context(), 20, z, "shared:k", forbidden(t))
		time.Sleep(failover.ReservationLife / 4) // long enough for a renewal
		slow.release()
		for _, wait := range append(waiters, holder) {
			wait().is(t, "row", 0)
		}
		item, err := p.Plain(p.master).Get("shared:k")
		require.NoError(t, err)
		assert.Equal(t, memcache.Item{Key: "shared:k", Value: []byte("row"), CasID: item.CasID}, *item)
		isAbsent(t, a, "shared:absent", fails(client.ErrNotFound))
		require.ErrorIs(t, fetch(t.Context(), a, "shared:failed", fails(errOrigin)).err, errOrigin)

		p.cause(masterDown)
		isAbsent(t, a, "shared:missed", fails(client.ErrNotFound))
		require.NoError(t, p.master.Restart())
		await(t, "the master's repair", func() bool { return a.Stats().Nodes[0].State <= client.Warming && a.Stats().Unsettled == 0 })

		require.NoError(t, p.Redis.Kill())
		for range 2 {
			fetch(t.Context(), a, "shared:uncached", gives("row")).is(t, "row", client.Origin)
		}
		assert.Zero(t, markers.Load())

		fetch(t.Context(), a, "private", gives("row")).is(t, "row", client.Origin)
		assert.Positive(t, markers.Load(), "the tap sees nothing")
	})
}
