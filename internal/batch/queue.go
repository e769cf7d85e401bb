// Package batch lets concurrent callers share round trips. Whatever is waiting
// when a sender comes free leaves together.
package batch

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/internal/tier"
)

// Past either of these, callers wait outside the queue.
const (
	maxItems = 1 << 16
	maxBytes = 64 << 20
)

// quietAfter is how many lone items in a row show that a crowd has gone.
const quietAfter = 8

// gatherFor ends the gathering of a batch. In a busy program, each further turn could take milliseconds.
const gatherFor = 200 * time.Microsecond

// ticksPerTimeout is how often the items that are waiting are told so.
const ticksPerTimeout = 16

var (
	// ErrClosed means that the queue takes no more items.
	ErrClosed = errors.New("the client is closed")
	// ErrBacklog means that an item gave up waiting for its turn, and was not sent.
	ErrBacklog = errors.New("it cannot keep up with this client's calls")
)

// An Item is a call that waits for its turn.
type Item interface {
	// Weight is its share of a batch, in bytes. It may include a guess at the reply.
	Weight() int
	// Sent is the part of that which is known to go to the server.
	Sent() int
	// GivesUp is told of each further stretch that the item has waited. If it returns true it
	// has told its owner, and will not run. It must not block, or use the queue.
	GivesUp(stretch time.Duration) bool
}

// A Queue hands its items to a function in batches. It has no goroutine while it is idle.
type Queue[T Item] struct {
	run       func([]T) time.Duration
	maxWeight int
	tick      time.Duration
	senders   Workers
	lone      [1]T // the batch of RunAlone

	// crowded counts down the lone batches until callers may run their own again. It changes only under mu.
	crowded atomic.Int32

	mu        sync.Mutex
	waiting   []T // oldest first
	weight    int // of those
	window    window
	gathering bool // a sender is about to take a batch; with two, each would get a sliver
	ticking   bool
	pacing    bool // a sender will be started when the window allows
	closed    bool

	unfinished int
	drained    chan struct{} // made by Close, if it has to wait
}

// New returns a queue for a server that has that long to answer. A batch stops growing once it
// reaches maxWeight. run must bound its own time, tell the items' owners how they fared, and not
// keep the slice. It returns how long the server took, or zero if it did not answer.
func New[T Item](timeout time.Duration, maxWeight int, run func([]T) time.Duration) *Queue[T] {
	return &Queue[T]{run: run, maxWeight: maxWeight, tick: timeout / ticksPerTimeout, window: newWindow(timeout, maxWeight)}
}

// Add queues item, unless that gives up or ctx ends while it waits for room. After an error it will not run.
func (q *Queue[T]) Add(ctx context.Context, item T) error {
	q.mu.Lock()
	for !q.closed && (len(q.waiting) >= maxItems || q.weight >= maxBytes) {
		q.mu.Unlock()
		if !tier.Sleep(ctx, q.tick) {
			return ctx.Err()
		}
		if item.GivesUp(q.tick) {
			return nil
		}
		q.mu.Lock()
	}
	defer q.mu.Unlock()
	if q.closed {
		return ErrClosed
	}
	q.waiting, q.weight = append(q.waiting, item), q.weight+item.Weight()
	q.unfinished++
	q.dispatch()
	return nil
}

// RunAlone runs item on the caller's goroutine if no one else is about, which
// saves two goroutine switches. It reports whether it did.
func (q *Queue[T]) RunAlone(item T) bool {
	if q.crowded.Load() > 0 { // a crowd is spared the lock
		return false
	}
	q.mu.Lock()
	alone := q.unfinished == 0 && !q.closed
	if alone {
		q.unfinished++
	}
	q.mu.Unlock()
	if !alone {
		return false
	}
	q.lone[0] = item
	q.run(q.lone[:])
	clear(q.lone[:])

	q.mu.Lock()
	defer q.mu.Unlock()
	q.finish(1)
	return true
}

// Len is the number of items that have yet to be sent.
func (q *Queue[T]) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting)
}

// Close runs what is queued, then stops the senders.
func (q *Queue[T]) Close() {
	q.mu.Lock()
	if q.closed = true; q.unfinished > 0 && q.drained == nil {
		q.drained = make(chan struct{})
	}
	drained := q.drained
	q.mu.Unlock()
	if drained != nil {
		<-drained
	}
	q.senders.Close()
}

// send is a sender, which goes on for as long as the window lets it take the next batch.
func (q *Queue[T]) send() {
	var batch []T
	q.mu.Lock()
	defer q.mu.Unlock()
	for more := true; more; more = q.claimBatch() {
		if q.crowded.Load() > 0 {
			q.gather()
		}
		var taken load
		if batch, taken = q.take(batch[:0]); len(batch) == 0 {
			return // they have all given up
		}
		departure := q.window.depart(taken)
		q.dispatch()

		q.mu.Unlock()
		took := q.run(batch)
		clear(batch)
		q.mu.Lock()

		q.window.arrive(departure, took)
		q.finish(len(batch))
	}
}

// countWait runs at each tick while items are waiting. They count ticks, and do not read the
// clock, so that time in which this process stood still is not held against a server.
func (q *Queue[T]) countWait() {
	q.mu.Lock()
	defer q.mu.Unlock()
	before := len(q.waiting)
	q.waiting = slices.DeleteFunc(q.waiting, func(item T) bool {
		gone := item.GivesUp(q.tick)
		if gone {
			q.weight -= item.Weight()
		}
		return gone
	})
	q.finish(before - len(q.waiting))
	q.ticking = false
	q.dispatch()
}

// The methods below need q.mu.

// dispatch starts a sender, if there is a batch for one.
func (q *Queue[T]) dispatch() {
	if q.claimBatch() {
		q.senders.Run(q.send)
	}
}

// gather lets the runnable callers go first, for as long as that adds to the batch. The scheduler runs a sender
// right after the caller that woke it, so batches would otherwise be smallest when CPU is short. It gives up q.mu meanwhile.
func (q *Queue[T]) gather() {
	for began := time.Now(); ; {
		before := len(q.waiting)
		q.mu.Unlock()
		runtime.Gosched()
		q.mu.Lock()
		if len(q.waiting) <= before || q.weight >= q.maxWeight || time.Since(began) > gatherFor {
			return
		}
	}
}

// claimBatch reports whether a batch may leave now, and if so the caller must see that it does.
func (q *Queue[T]) claimBatch() bool {
	if len(q.waiting) == 0 || q.gathering {
		return false
	}
	var wait time.Duration
	fits := q.window.fits(load{}.plus(q.waiting[0]))
	if fits && q.weight < q.maxWeight {
		wait = q.window.pause()
	}
	if q.gathering = fits && wait <= 0; q.gathering {
		return true
	}
	if fits && !q.pacing {
		q.pacing = true
		time.AfterFunc(wait, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.pacing = false
			q.dispatch()
		})
	}
	if !q.ticking {
		q.ticking = true
		time.AfterFunc(q.tick, q.countWait)
	}
	return false
}

// take appends the next batch to the empty one that it is given.
func (q *Queue[T]) take(empty []T) (batch []T, taken load) {
	if q.gathering = false; q.unfinished > 1 {
		q.crowded.Store(quietAfter)
	} else if q.crowded.Load() > 0 {
		q.crowded.Add(-1)
	}
	n := 0
	for ; n < len(q.waiting); n++ {
		more := taken.plus(q.waiting[n])
		if n > 0 && (taken.weight >= q.maxWeight || !q.window.fits(more)) {
			break
		}
		taken = more
	}
	batch = append(empty, q.waiting[:n]...)
	clear(q.waiting[:n])
	if q.weight -= taken.weight; n == len(q.waiting) {
		q.waiting = q.waiting[:0] // which keeps the array for the next items
	} else {
		q.waiting = q.waiting[n:]
	}
	return batch, taken
}

func (q *Queue[T]) finish(items int) {
	if q.unfinished -= items; items > 0 && q.unfinished == 0 && q.drained != nil {
		close(q.drained)
	}
}
