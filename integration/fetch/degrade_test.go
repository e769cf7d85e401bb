package fetch

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/guard"
)

func TestWhatWaitersGet(t *testing.T) {
	simulatedInEach(t, ringsDown, func(t *testing.T, p *pool, o outage) {
		policies := []client.Policy{
			{Prefix: "wait:", Fallback: fallback},
			{Prefix: "old:", Waiters: client.ServeOldCopy, Fallback: fallback},
			{Prefix: "bare:", Waiters: client.ServeOldCopy},
			{Prefix: "default:", Waiters: client.ServeFallback, Fallback: fallback},
		}
		a, z := p.client(policies...), p.client(policies...)
		p.leaveOldCopies(a, "wait:copied", "old:copied", "default:copied")
		p.cause(o)
		for key, want := range map[string]struct {
			value  string
			source client.Source // zero if they wait
		}{
			"wait:copied":    {},
			"bare:new":       {},
			"old:copied":     {"old", client.Redis},
			"old:new":        {"fallback", client.Default},
			"default:copied": {"fallback", client.Default},
		} {
			slow := slowly(gives("row"))
			holder := slow.begin(t.Context(), t, a, key)
			waiters := append(crowd(t.Context(), 5, a, key, forbidden(t)), crowd(t.Context(), 5, z, key, forbidden(t))...)
			if want.source != 0 {
				for _, wait := range waiters {
					wait().standsIn(t, want.value, want.source, client.ErrRebuilding)
				}
				waiters = nil
			}
			slow.release()
			holder().is(t, "row", 0)
			for _, wait := range waiters {
				if got := wait(); key == "bare:new" && got.Stale { // it looked for an old copy just after the fill
					got.standsIn(t, "row", client.Redis, client.ErrRebuilding)
				} else {
					got.is(t, "row", 0)
				}
			}
		}
	})
}

func TestAFailedLoadDegradesInOrder(t *testing.T) {
	simulatedInEach(t, ringsDown, func(t *testing.T, p *pool, o outage) {
		errFallback := errors.New("no default either")
		c := p.client(
			client.Policy{Prefix: "full:", Fallback: fallback},
			client.Policy{Prefix: "session:", Fallback: fallback, MaxStale: client.Never},
			client.Policy{Prefix: "broken:", Fallback: func(context.Context, string) ([]byte, error) { return nil, errFallback }},
		)
		p.leaveOldCopies(c, "full:copied", "full:deleted", "session:copied")
		_ = c.Delete(t.Context(), "full:deleted") // it has expired, so this is a miss
		p.cause(o)
		failing := func(key string) answer { return fetch(t.Context(), c, key, fails(errOrigin)) }

		for range 2 { // a failed load does not use the copy up
			failing("full:copied").standsIn(t, "old", client.Redis, errOrigin)
		}
		for _, key := range []string{"full:new", "full:deleted", "session:copied"} {
			failing(key).standsIn(t, "fallback", client.Default, errOrigin)
		}
		require.ErrorIs(t, failing("bare").err, errOrigin)
		both := failing("broken:new").err
		require.ErrorIs(t, both, errOrigin)
		require.ErrorIs(t, both, errFallback)

		for _, key := range []string{"full:copied", "full:new"} { // neither stand-in was cached
			fetch(t.Context(), c, key, gives("row")).is(t, "row", client.Origin)
		}
	})
}

func TestARefusedLoadDegradesWithItsCause(t *testing.T) {
	succeed := func(t *testing.T, c *client.Client) {
		fetch(t.Context(), c, "first", gives("row")).is(t, "row", client.Origin)
	}
	for name, limit := range map[string]struct {
		guard.Limits
		useUp func(t *testing.T, c *client.Client)
		cause error
	}{
		"rate":  {guard.Limits{Rate: 0.001}, succeed, guard.ErrRateLimited},
		"paced": {guard.Limits{Rate: 0.001, Paced: true, MaxWait: time.Second}, succeed, guard.ErrRateLimited},
		"concurrency": {guard.Limits{MaxConcurrent: 1}, func(t *testing.T, c *client.Client) {
			slowly(gives("never")).begin(t.Context(), t, c, "first")
		}, guard.ErrBusy},
		"breaker": {guard.Limits{BreakAfter: 2, BreakFor: time.Hour}, func(t *testing.T, c *client.Client) {
			for _, key := range numbered("absent:", 3) { // these are no failures
				require.ErrorIs(t, fetch(t.Context(), c, key, fails(client.ErrNotFound)).err, client.ErrNotFound)
			}
			for range 2 {
				fetch(t.Context(), c, "first", fails(errOrigin)).standsIn(t, "fallback", client.Default, errOrigin)
			}
		}, guard.ErrBreakerOpen},
	} {
		t.Run(name, func(t *testing.T) {
			simulated(t, func(t *testing.T, p *pool) {
				policy := client.Policy{Origin: limit.Limits, Fallback: fallback}
				c := p.client(policy)
				p.leaveOldCopies(c, "copied")
				limit.useUp(t, c)
				fetch(t.Context(), c, "copied", forbidden(t)).standsIn(t, "old", client.Redis, limit.cause)
				fetch(t.Context(), c, "new", forbidden(t)).standsIn(t, "fallback", client.Default, limit.cause)
				assert.EqualValues(t, 2, c.Stats().Policies["default"].RefusedLoads)

				// Limits are per process, and a refusal holds no lease.
				assert.Empty(t, p.copies("new", ringsUp))
				fetch(t.Context(), p.client(policy), "new", gives("row")).is(t, "row", client.Origin)
				fetch(t.Context(), c, "new", forbidden(t)).is(t, "row", client.Master)
			})
		})
	}
}

func TestPacedLoadsWaitTheirTurn(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(client.Policy{Origin: guard.Limits{Rate: 20, Paced: true, MaxWait: patience}})
		var pending []func() answer
		began := time.Now()
		for _, key := range numbered("k", 21) {
			pending = append(pending, start(t.Context(), c, key, gives("row")))
		}
		for _, wait := range pending {
			wait().is(t, "row", client.Origin)
		}
		assert.GreaterOrEqual(t, time.Since(began), 990*time.Millisecond)
	})
}

func TestOffInOutageSendsNothingToTheOrigin(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(
			client.Policy{OffInOutage: true, Fallback: fallback, Cacheable: func(key string) bool { return key != "cold" }},
			client.Policy{Prefix: "bare:", OffInOutage: true},
		)
		p.leaveOldCopies(c, "copied")
		p.cause(masterDown)
		for _, key := range []string{"cached", "cold"} {
			fetch(t.Context(), c, key, gives("row")).is(t, "row", client.Origin)
		}

		p.cause(ringsDown)
		fetch(t.Context(), c, "cached", forbidden(t)).is(t, "row", client.Redis)
		fetch(t.Context(), c, "copied", forbidden(t)).standsIn(t, "old", client.Redis, client.ErrUnavailable)
		for _, o := range []outage{ringsDown, allDown} {
			p.cause(o)
			for _, key := range []string{"new", "cold"} {
				fetch(t.Context(), c, key, forbidden(t)).standsIn(t, "fallback", client.Default, client.ErrUnavailable)
			}
			require.ErrorIs(t, fetch(t.Context(), c, "bare:new", forbidden(t)).err, client.ErrUnavailable)
		}

		require.NoError(t, p.master.Restart())
		await(t, "loads to resume", func() bool { return fetch(t.Context(), c, "new", gives("row")).Source == client.Origin })
	})
}

// Nothing loaded could be cached, so every call would reach the origin.
func TestOffInOutageCoversASharedKeyWithoutRedis(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(client.Policy{Shared: true, OffInOutage: true, Fallback: fallback})
		require.NoError(t, p.Redis.Kill())
		fetch(t.Context(), c, "k", forbidden(t)).standsIn(t, "fallback", client.Default, client.ErrUnavailable)
	})
}
