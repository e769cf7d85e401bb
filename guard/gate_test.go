package guard_test

import (
	"context"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/guard"
)

const ms = time.Millisecond

// withGate runs a test on a fake clock, so that its times are exact.
func withGate(t *testing.T, l guard.Limits, test func(*testing.T, *guard.Gate)) {
	t.Helper()
	require.NoError(t, l.Validate())
	synctest.Test(t, func(t *testing.T) { test(t, guard.NewGate(l)) })
}

func enter(t *testing.T, g *guard.Gate) (done func(failed bool)) {
	t.Helper()
	done, err := g.Enter(t.Context())
	require.NoError(t, err)
	return done
}

func assertRefused(t *testing.T, g *guard.Gate, want error, after time.Duration) {
	t.Helper()
	start := time.Now()
	_, err := g.Enter(t.Context())
	assert.ErrorIs(t, err, want)
	assert.ErrorIs(t, err, guard.ErrRefused)
	assert.Equal(t, after, time.Since(start))
}

// rush sends n loads at once, and returns when each admitted one started.
func rush(t *testing.T, g *guard.Gate, n int, loadTime time.Duration) (starts []time.Duration) {
	var (
		wg    sync.WaitGroup
		mu    sync.Mutex
		begin = time.Now()
	)
	for range n {
		wg.Go(func() {
			if done, err := g.Enter(t.Context()); err == nil {
				mu.Lock()
				starts = append(starts, time.Since(begin))
				mu.Unlock()
				time.Sleep(loadTime)
				done(false)
			}
		})
	}
	wg.Wait()
	return starts
}

func TestValidate(t *testing.T) {
	for want, l := range map[string]guard.Limits{
		"Rate must be a finite number":  {Rate: math.NaN()},
		"0 or more":                     {Rate: -1},
		"Burst is negative":             {Rate: 1, Burst: -1},
		"MaxConcurrent is negative":     {MaxConcurrent: -1},
		"MaxWait is negative":           {MaxConcurrent: 1, MaxWait: -1},
		"BreakAfter is negative":        {BreakAfter: -1},
		"BreakFor is negative":          {BreakAfter: 1, BreakFor: -1},
		"Burst needs a Rate":            {Burst: 1},
		"Paced needs a Rate":            {Paced: true, MaxWait: ms},
		"Paced and Burst":               {Rate: 1, Paced: true, Burst: 2, MaxWait: ms},
		"Paced needs a MaxWait":         {Rate: 1, Paced: true},
		"MaxWait needs Paced or MaxCon": {Rate: 1, MaxWait: ms},
		"BreakFor needs BreakAfter":     {BreakFor: ms},
	} {
		assert.ErrorContains(t, l.Validate(), want)
	}
}

func TestZeroLimitsAdmitEverything(t *testing.T) {
	withGate(t, guard.Limits{}, func(t *testing.T, g *guard.Gate) {
		for range 100 {
			enter(t, g)(true)
		}
		assert.Equal(t, make([]time.Duration, 1000), rush(t, g, 1000, time.Second))
	})
}

func TestBursting(t *testing.T) {
	withGate(t, guard.Limits{Rate: 10, Burst: 3}, func(t *testing.T, g *guard.Gate) {
		assert.Len(t, rush(t, g, 100, 0), 3)
		assertRefused(t, g, guard.ErrRateLimited, 0)
		time.Sleep(200 * ms)
		assert.Len(t, rush(t, g, 100, 0), 2)
	})
}

func TestBurstDefaultsToOneSecond(t *testing.T) {
	for rate, want := range map[float64]int{0.1: 1, 20: 20, math.MaxFloat64: 100} {
		withGate(t, guard.Limits{Rate: rate}, func(t *testing.T, g *guard.Gate) {
			assert.Len(t, rush(t, g, 100, 0), want)
		})
	}
}

func TestPacing(t *testing.T) {
	withGate(t, guard.Limits{Rate: 10, Paced: true, MaxWait: 350 * ms}, func(t *testing.T, g *guard.Gate) {
		assert.Equal(t, []time.Duration{0, 100 * ms, 200 * ms, 300 * ms}, rush(t, g, 100, 0))
		assert.Equal(t, []time.Duration{100 * ms}, rush(t, g, 1, 0), "refused loads took no turn")
	})
}

func TestPacingHoldsWhenSlotsComeFreeTogether(t *testing.T) {
	l := guard.Limits{Rate: 10, Paced: true, MaxConcurrent: 2, MaxWait: time.Minute}
	withGate(t, l, func(t *testing.T, g *guard.Gate) {
		first, second := enter(t, g), enter(t, g)
		time.AfterFunc(time.Second, func() { first(false); second(false) })
		assert.Equal(t, []time.Duration{1000 * ms, 1100 * ms}, rush(t, g, 2, 0))
	})
}

func TestPacingRefusesATurnPastTheCallersDeadline(t *testing.T) {
	withGate(t, guard.Limits{Rate: 1, Paced: true, MaxWait: time.Minute}, func(t *testing.T, g *guard.Gate) {
		enter(t, g)(false)
		ctx, cancel := context.WithTimeout(t.Context(), 500*ms)
		defer cancel()
		_, err := g.Enter(ctx)
		require.ErrorIs(t, err, guard.ErrRateLimited)
		assert.NoError(t, ctx.Err())
	})
}

func TestConcurrencyCap(t *testing.T) {
	withGate(t, guard.Limits{MaxConcurrent: 2, MaxWait: 150 * ms}, func(t *testing.T, g *guard.Gate) {
		assert.Equal(t, []time.Duration{0, 0, 100 * ms, 100 * ms}, rush(t, g, 10, 100*ms))

		enter(t, g)
		done := enter(t, g)
		done(false)
		done(false) // must not free the other load's slot
		enter(t, g)
		assertRefused(t, g, guard.ErrBusy, 150*ms)
	})
}

func TestMaxWaitCoversSlotAndTurnTogether(t *testing.T) {
	l := guard.Limits{Rate: 1, Paced: true, MaxConcurrent: 1, MaxWait: 700 * ms}
	withGate(t, l, func(t *testing.T, g *guard.Gate) {
		done := enter(t, g)
		time.AfterFunc(500*ms, func() { done(false) })
		assertRefused(t, g, guard.ErrRateLimited, 500*ms)
	})
}

func TestCancelledWaiterTakesNothing(t *testing.T) {
	l := guard.Limits{Rate: 1, Paced: true, MaxConcurrent: 1, MaxWait: time.Minute, BreakAfter: 1}
	withGate(t, l, func(t *testing.T, g *guard.Gate) {
		leaveAfter100ms := func() {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(100*ms, cancel)
			_, err := g.Enter(ctx)
			require.ErrorIs(t, err, context.Canceled)
			require.NotErrorIs(t, err, guard.ErrRefused)
		}
		done := enter(t, g)
		leaveAfter100ms() // waiting for the slot
		done(false)
		leaveAfter100ms() // waiting for its turn
		starts := rush(t, g, 1, 0)
		require.Len(t, starts, 1)
		assert.InDelta(t, 800*ms, starts[0], float64(ms))
	})
}

func TestBreaker(t *testing.T) {
	withGate(t, guard.Limits{BreakAfter: 2, BreakFor: time.Second}, func(t *testing.T, g *guard.Gate) {
		for _, failed := range []bool{true, false, true, true} {
			enter(t, g)(failed)
		}
		assertRefused(t, g, guard.ErrBreakerOpen, 0)

		time.Sleep(1001 * ms)
		trial := enter(t, g)
		assertRefused(t, g, guard.ErrBreakerOpen, 0)
		trial(true)
		assertRefused(t, g, guard.ErrBreakerOpen, 0)

		time.Sleep(1001 * ms)
		enter(t, g)(false)
		assert.Len(t, rush(t, g, 10, ms), 10)
	})
}

func TestBreakerStopsLoadsThatWereWaiting(t *testing.T) {
	for _, l := range []guard.Limits{
		{MaxConcurrent: 1, MaxWait: time.Minute, BreakAfter: 1},
		{Rate: 1, Paced: true, MaxWait: time.Minute, BreakAfter: 1},
	} {
		withGate(t, l, func(t *testing.T, g *guard.Gate) {
			done := enter(t, g)
			time.AfterFunc(100*ms, func() { done(true) })
			assert.Empty(t, rush(t, g, 3, 0))
		})
	}
}

func TestRefusalsTakeNothingFromOtherLimits(t *testing.T) {
	t.Run("busy keeps the token and the breaker", func(t *testing.T) {
		withGate(t, guard.Limits{Rate: 0.001, Burst: 2, MaxConcurrent: 1, BreakAfter: 1}, func(t *testing.T, g *guard.Gate) {
			done := enter(t, g)
			assertRefused(t, g, guard.ErrBusy, 0)
			done(false)
			enter(t, g)
		})
	})
	t.Run("the breaker keeps the token and the slot", func(t *testing.T) {
		withGate(t, guard.Limits{Rate: 0.001, Burst: 4, MaxConcurrent: 2, BreakAfter: 1}, func(t *testing.T, g *guard.Gate) {
			enter(t, g)(true)
			assertRefused(t, g, guard.ErrBreakerOpen, 0)
			time.Sleep(6 * time.Second)
			trial := enter(t, g)
			assertRefused(t, g, guard.ErrBreakerOpen, 0)
			trial(false)
			assert.Len(t, rush(t, g, 2, ms), 2)
		})
	})
	t.Run("the rate keeps the slot and the breaker's trial", func(t *testing.T) {
		l := guard.Limits{Rate: 0.1, Paced: true, MaxWait: ms, MaxConcurrent: 1, BreakAfter: 1}
		withGate(t, l, func(t *testing.T, g *guard.Gate) {
			enter(t, g)(true)
			time.Sleep(9 * time.Second)
			assertRefused(t, g, guard.ErrRateLimited, 0)
			time.Sleep(time.Second)
			enter(t, g)
		})
	})
	t.Run("a load over the rate does not queue for a slot", func(t *testing.T) {
		withGate(t, guard.Limits{Rate: 1, MaxConcurrent: 1, MaxWait: time.Minute}, func(t *testing.T, g *guard.Gate) {
			enter(t, g)
			assertRefused(t, g, guard.ErrRateLimited, 0)
		})
	})
}
