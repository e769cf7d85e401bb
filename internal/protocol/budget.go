package protocol

import (
	"slices"
	"sync"

	"github.com/twinring/twinring/internal/tier"
)

const (
	// allowance is what a connection may use without asking, so that small requests never wait.
	allowance = 16 << 10
	// connCost is a connection's read buffer, stack and allowance.
	connCost = readSize + 8<<10 + allowance
)

// A budget is the memory of all a server's connections. It has three parts, so that waiting cannot
// deadlock: a connection waits for a line only while it has no value, and for a value only while it has no other.
type budget struct {
	// ahead is for whatever makes a connection faster: longer pipelines, and values that are not next in line. Nobody waits for it.
	ahead quota
	// values is for the one value that a connection cannot go on without, and lines for its one long line.
	values, lines quota
}

// newBudget shares out two fifths of total, since Go's heap grows to over twice what is in use before it is collected.
// It reports whether that covers the connections and the largest value. If not, they are served all the same.
func newBudget(total, conns, maxValue int) (b *budget, enough bool) {
	left := total/5*2 - conns*connCost
	shared := max(left, total/8)
	b = &budget{ahead: quota{size: shared / 2}, values: quota{size: shared / 8 * 3}, lines: quota{size: shared / 8}}
	return b, shared == left && maxValue <= b.values.size
}

// isTight reports whether some connection is being held up for want of memory.
func (b *budget) isTight() bool {
	return b.ahead.refused.Within(2*tick) || b.values.hasWaiters() || b.lines.hasWaiters()
}

func (b *budget) used() int { return b.ahead.inUse() + b.values.inUse() + b.lines.inUse() }

// A quota is a number of bytes. It serves in turn its oldest waiter, and the newest of the highest rank. Strictly
// in order, a client would wait behind each of a thousand that do not read, until that had been found out.
type quota struct {
	size    int
	refused tier.LastTime

	mu         sync.Mutex
	used       int
	waiters    []*waiter // oldest first
	oldestNext bool
}

type waiter struct {
	size  int
	rank  rank
	ready chan struct{}
}

// try takes n bytes if that leaves as many as spare.
func (q *quota) try(n, spare int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.used+n+spare > q.size {
		q.refused.Note()
		return false
	}
	q.used += n
	return true
}

// await takes n bytes, unless stop is closed first. More than the whole quota is given once none is in use.
func (q *quota) await(n int, r rank, stop <-chan struct{}) bool {
	w := &waiter{n, r, make(chan struct{})}
	q.mu.Lock()
	q.waiters = append(q.waiters, w)
	q.serve()
	q.mu.Unlock()
	select {
	case <-w.ready:
		return true
	case <-stop:
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	place := slices.Index(q.waiters, w)
	if place >= 0 {
		q.waiters = slices.Delete(q.waiters, place, place+1)
	}
	return place < 0
}

// adjust gives bytes back if n is negative, and otherwise counts some that are in use already.
func (q *quota) adjust(n int) {
	if n == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.used += n
	q.serve()
}

// serve needs q.mu.
func (q *quota) serve() {
	for len(q.waiters) > 0 {
		next := 0
		for i, w := range q.waiters {
			if !q.oldestNext && w.rank >= q.waiters[next].rank {
				next = i
			}
		}
		w := q.waiters[next]
		if q.used > 0 && q.used+w.size > q.size {
			return
		}
		q.waiters = slices.Delete(q.waiters, next, next+1)
		q.used, q.oldestNext = q.used+w.size, !q.oldestNext
		close(w.ready)
	}
}

func (q *quota) hasWaiters() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiters) > 0
}

func (q *quota) inUse() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.used
}
