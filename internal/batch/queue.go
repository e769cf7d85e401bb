// Package batch lets concurrent callers share round trips. Whatever is waiting
// when a sender comes free leaves together, so no call waits on a timer.
package batch

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
)

// capacity is how many items may wait. Past it, callers wait outside the queue.
const capacity = 2048

// quietAfter is how many lone items in a row show that a crowd has gone.
const quietAfter = 8

// ErrClosed means that the queue takes no more items.
var ErrClosed = errors.New("the client is closed")

// An Item knows its share of a batch, in bytes.
type Item interface{ Weight() int }

// A Queue hands its items to a function in batches. That function must bound
// its own time, tell the items' owners how they fared, and not keep the slice.
type Queue[T Item] struct {
	run       func([]T)
	maxWeight int

	items      chan T
	lone       [1]T // the batch of RunAlone
	unfinished atomic.Int32
	crowded    atomic.Int32  // counts down the lone batches until callers may run their own again
	gathering  chan struct{} // a lock: one sender fills at a time, or each would get a sliver

	callers InFlight
	senders sync.WaitGroup
}

// New starts a queue that runs up to senders batches at once, besides a lone
// caller's. A batch stops growing once it reaches maxWeight.
func New[T Item](senders, maxWeight int, run func([]T)) *Queue[T] {
	q := &Queue[T]{run: run, maxWeight: maxWeight, items: make(chan T, capacity), gathering: make(chan struct{}, 1)}
	for range senders {
		q.senders.Go(q.serve)
	}
	return q
}

// Add queues item, waiting for room if need be. After an error it will not run.
func (q *Queue[T]) Add(ctx context.Context, item T) error {
	if !q.callers.Begin() {
		return ErrClosed
	}
	defer q.callers.End()
	q.unfinished.Add(1)
	select {
	case q.items <- item:
		return nil
	default:
	}
	select {
	case q.items <- item:
		return nil
	case <-ctx.Done():
		q.unfinished.Add(-1)
		return ctx.Err()
	}
}

// RunAlone runs item on the caller's goroutine if no one else is about, which
// saves two goroutine switches. It reports whether it did.
func (q *Queue[T]) RunAlone(item T) bool {
	if q.crowded.Load() > 0 || !q.unfinished.CompareAndSwap(0, 1) {
		return false
	}
	defer q.unfinished.Add(-1)
	if !q.callers.Begin() {
		return false
	}
	defer q.callers.End()
	q.lone[0] = item
	q.run(q.lone[:])
	clear(q.lone[:])
	return true
}

// Close runs what is queued, then stops the senders.
func (q *Queue[T]) Close() {
	if q.callers.Close() {
		close(q.items)
	}
	q.senders.Wait()
}

func (q *Queue[T]) serve() {
	var batch []T
	for {
		if batch = q.gather(batch[:0]); len(batch) == 0 {
			return
		}
		q.run(batch)
		q.unfinished.Add(-int32(len(batch)))
		clear(batch)
	}
}

// gather waits for an item and takes those behind it. It returns none once the
// queue is closed and empty.
func (q *Queue[T]) gather(batch []T) []T {
	q.gathering <- struct{}{}
	defer func() { <-q.gathering }()
	item, open := <-q.items
	if q.crowded.Load() > 0 {
		// The scheduler runs us right after the caller that woke us. Letting
		// the other runnable callers go first fills the batch when CPU is short.
		runtime.Gosched()
	}
	if q.unfinished.Load() > 1 {
		q.crowded.Store(quietAfter)
	} else if q.crowded.Load() > 0 {
		q.crowded.Add(-1)
	}
	for weight := 0; open; {
		batch = append(batch, item)
		if weight += item.Weight(); weight >= q.maxWeight {
			break
		}
		select {
		case item, open = <-q.items:
		default:
			open = false
		}
	}
	return batch
}
