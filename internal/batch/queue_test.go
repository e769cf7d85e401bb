package batch

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const timeout = 200 * time.Millisecond

type item struct {
	weight           int
	patience, waited time.Duration // no patience is endless
	added            time.Time
}

func (i *item) Weight() int { return i.weight }

func (i *item) Sent() int { return i.weight }

func (i *item) GivesUp(stretch time.Duration) bool {
	i.waited += stretch
	return i.patience > 0 && i.waited >= i.patience
}

// held returns a queue whose senders are all busy until released. One of them then takes the rest.
func held(t *testing.T, maxWeight int) (q *Queue[*item], release func() [][]int) {
	t.Helper()
	var batches [][]int
	free := []chan struct{}{make(chan struct{}), make(chan struct{})}
	q = New(timeout, maxWeight, func(batch []*item) time.Duration {
		if first := batch[0].weight; first < 0 {
			<-free[-first-1]
			return 0
		}
		var weights []int
		for _, i := range batch {
			weights = append(weights, i.weight)
		}
		batches = append(batches, weights)
		return 0
	})
	for i := range minBatches {
		require.NoError(t, q.Add(t.Context(), &item{weight: -1 - i}))
		synctest.Wait()
	}
	return q, func() [][]int {
		close(free[0])
		synctest.Wait()
		close(free[1])
		q.Close()
		return batches
	}
}

func TestWaitingItemsLeaveTogetherUpToTheWeight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, release := held(t, 10)
		for _, w := range []int{1, 2, 3, 4, 20, 5} {
			require.NoError(t, q.Add(t.Context(), &item{weight: w}))
		}
		assert.Equal(t, 6, q.Len())
		assert.Equal(t, [][]int{{1, 2, 3, 4}, {20}, {5}}, release())
	})
}

func TestAnItemCanGiveUpBehindOneThatDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, release := held(t, 10)
		require.NoError(t, q.Add(t.Context(), &item{weight: 1}))
		require.NoError(t, q.Add(t.Context(), &item{weight: 2, patience: timeout}))
		time.Sleep(timeout - time.Millisecond)
		assert.Equal(t, 2, q.Len())
		time.Sleep(2 * time.Millisecond)
		assert.Equal(t, [][]int{{1}}, release())
	})
}

func TestAFullQueuePushesBack(t *testing.T) {
	for weight, fit := range map[int]int{1: maxItems, maxBytes / 4: 4} {
		synctest.Test(t, func(t *testing.T) {
			q, release := held(t, 1<<20)
			for range fit {
				require.NoError(t, q.Add(t.Context(), &item{weight: weight}))
			}
			began := time.Now()
			require.NoError(t, q.Add(t.Context(), &item{weight: 1, patience: timeout}))
			assert.Equal(t, timeout, time.Since(began))
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			require.ErrorIs(t, q.Add(ctx, &item{weight: 1}), context.DeadlineExceeded)
			assert.Len(t, slices.Concat(release()...), fit)
		})
	}
}

func TestOnlyALoneCallerRunsItsOwnBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(timeout, 1, func([]*item) time.Duration { time.Sleep(time.Millisecond); return 0 })
		assert.True(t, q.RunAlone(&item{}))
		require.NoError(t, q.Add(t.Context(), &item{}))
		assert.False(t, q.RunAlone(&item{}))

		q.Close()
		assert.False(t, q.RunAlone(&item{}))
		require.ErrorIs(t, q.Add(t.Context(), &item{}), ErrClosed)
	})
}

// A link adds its delay to every batch, and carries one at a time at its rate.
type link struct {
	delay          time.Duration
	bytesPerSecond int

	mu                sync.Mutex
	busyUntil         time.Time
	inFlight, busiest int
	longest           time.Duration
	latencies         []time.Duration
}

func (l *link) carry(batch []*item) time.Duration {
	l.mu.Lock()
	if l.busyUntil.Before(time.Now()) {
		l.busyUntil = time.Now()
	}
	for _, i := range batch {
		l.busyUntil = l.busyUntil.Add(time.Duration(i.weight) * time.Second / time.Duration(l.bytesPerSecond))
	}
	took := time.Until(l.busyUntil) + l.delay
	l.inFlight++
	l.busiest, l.longest = max(l.busiest, l.inFlight), max(l.longest, took)
	l.mu.Unlock()

	time.Sleep(took)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inFlight--
	for _, i := range batch {
		l.latencies = append(l.latencies, time.Since(i.added))
	}
	return took
}

// offer adds 2,000 items of 2 KB a second, and returns their median latency.
func (l *link) offer(t *testing.T) time.Duration {
	t.Helper()
	q := New(timeout, 64<<10, l.carry)
	for range 8000 {
		require.NoError(t, q.Add(t.Context(), &item{weight: 2 << 10, patience: timeout / 2, added: time.Now()}))
		time.Sleep(time.Second / 2000)
	}
	q.Close()
	slices.Sort(l.latencies)
	return l.latencies[len(l.latencies)/2]
}

func TestAFarServerGetsEnoughBatchesToAddOnlyItsOwnDelay(t *testing.T) {
	for _, millis := range []int{10, 50, 100, 140} {
		synctest.Test(t, func(t *testing.T) {
			l := &link{delay: time.Duration(millis) * time.Millisecond, bytesPerSecond: 1 << 30}
			assert.Less(t, l.offer(t), l.delay*12/10)
			assert.LessOrEqual(t, l.busiest, MaxBatches)
		})
	}
}

func TestANearServerGetsFewBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &link{delay: 2 * time.Millisecond, bytesPerSecond: 1 << 30}
		assert.Less(t, l.offer(t), l.delay*11/10)
		assert.LessOrEqual(t, l.busiest, 6)
	})
}

func TestALongRoundTripToAServerThatHasBeenQuickEarnsNoMoreBatches(t *testing.T) {
	w := newWindow(timeout, 64<<10)
	for _, took := range []time.Duration{100 * time.Microsecond, 3 * time.Millisecond, 3 * time.Millisecond} {
		w.arrive(w.depart(load{weight: 1 << 10}), took)
	}
	assert.Equal(t, minBatches, w.maxBatches)
}

func TestAQuickBatchIsNotCreditedWithASlowOne(t *testing.T) {
	w := newWindow(timeout, 64<<10)
	slow, quick := w.depart(load{256 << 10, 256 << 10}), w.depart(load{100, 100})
	w.arrive(slow, timeout)
	w.arrive(quick, timeout/10)
	assert.Less(t, w.weight.limit, 256<<10)
	assert.Less(t, w.sent.limit, 256<<10)
}

func TestAGuessedWeightMakesNoRoomForValues(t *testing.T) {
	w, guessed := newWindow(timeout, 64<<10), load{weight: 256 << 10}
	w.arrive(w.depart(guessed), timeout/10)
	for range minBatches {
		w.depart(guessed)
	}
	assert.True(t, w.fits(guessed))
	assert.False(t, w.fits(load{256 << 10, 256 << 10}))
}

func TestANarrowLinkIsNotFilledPastTheTimeout(t *testing.T) {
	for _, delay := range []time.Duration{0, timeout / 4} {
		synctest.Test(t, func(t *testing.T) {
			l := &link{delay: delay, bytesPerSecond: 2 << 20}
			l.offer(t)
			assert.Less(t, l.longest, timeout)
			assert.Greater(t, len(l.latencies), 3800, "it still carries all that it can")
		})
	}
}

func TestEachVisitsEveryIndexOnce(t *testing.T) {
	for _, n := range []int{0, 1, 3 * width} {
		visits := make([]atomic.Int32, n)
		Each(n, func(i int) { visits[i].Add(1) })
		for i := range visits {
			require.EqualValues(t, 1, visits[i].Load())
		}
	}
}

func TestEachLazilySpreadsOnlyCallsThatWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []int
		EachLazily(3, time.Millisecond, func(i int) { order = append(order, i) })
		assert.Equal(t, []int{0, 1, 2}, order)

		began, visits := time.Now(), make([]int, 2*width)
		EachLazily(len(visits), time.Millisecond, func(i int) {
			time.Sleep(time.Second)
			visits[i]++
		})
		assert.Equal(t, time.Second+time.Millisecond, time.Since(began))
		assert.Equal(t, slices.Repeat([]int{1}, len(visits)), visits)
	})
}

func TestWorkersAreBoundedAndEndWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w Workers
		defer w.Close()
		release, before := make(chan struct{}), runtime.NumGoroutine()
		for range maxBusy {
			require.NoError(t, w.Go(t.Context(), func() { <-release }))
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, w.Go(ctx, func() {}), context.DeadlineExceeded)
		close(release)
		time.Sleep(2 * dismissEvery)
		assert.Less(t, runtime.NumGoroutine(), before+10)
	})
}
