package batch

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type weight int

func (w weight) Weight() int { return int(w) }

// held returns a one-sender queue that is busy with a first item until released.
func held(t *testing.T, maxWeight int) (q *Queue[weight], release func() [][]weight) {
	t.Helper()
	var batches [][]weight
	busy, free := make(chan struct{}), make(chan struct{})
	q = New(1, maxWeight, func(batch []weight) {
		if batches = append(batches, slices.Clone(batch)); len(batches) == 1 {
			close(busy)
			<-free
		}
	})
	require.NoError(t, q.Add(t.Context(), 0))
	<-busy
	return q, func() [][]weight {
		close(free)
		q.Close()
		return batches[1:]
	}
}

func TestWaitingItemsLeaveTogetherUpToTheWeight(t *testing.T) {
	q, release := held(t, 10)
	for _, w := range []weight{1, 2, 3, 4, 20, 5} {
		require.NoError(t, q.Add(t.Context(), w))
	}
	assert.Equal(t, [][]weight{{1, 2, 3, 4}, {20}, {5}}, release())
}

func TestAFullQueuePushesBack(t *testing.T) {
	q, release := held(t, 1<<20)
	for range capacity {
		require.NoError(t, q.Add(t.Context(), 1))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, q.Add(ctx, 2), context.DeadlineExceeded)
	assert.Len(t, slices.Concat(release()...), capacity)
}

func TestOnlyALoneCallerRunsItsOwnBatch(t *testing.T) {
	ran := 0
	q := New(0, 1, func([]weight) { ran++ }) // with no sender, nobody else can
	assert.True(t, q.RunAlone(1))
	require.NoError(t, q.Add(t.Context(), 1))
	assert.False(t, q.RunAlone(1))
	assert.Equal(t, 1, ran)

	q.Close()
	require.ErrorIs(t, q.Add(t.Context(), 1), ErrClosed)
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

func TestWorkersAreBounded(t *testing.T) {
	w, release := NewWorkers(), make(chan struct{})
	var finished atomic.Int32
	job := func() {
		<-release
		finished.Add(1)
	}
	for range maxBusy {
		require.NoError(t, w.Go(t.Context(), job))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, w.Go(ctx, job), context.DeadlineExceeded)
	close(release)
	w.Close()
	assert.EqualValues(t, maxBusy, finished.Load())
}
