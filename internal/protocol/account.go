package protocol

import (
	"sync"

	"github.com/twinring/twinring/internal/tier"
)

// maxAhead is how much of the budget's part for working ahead one connection may have before it is given no more.
const maxAhead = 4 << 20

// A rank says how likely a client is to read its replies, and so to give its memory back soon.
type rank uint8

const (
	unknown rank = iota
	lone         // it has sent one request, and no pipeline
	proven       // it has taken a large value, and not kept us waiting since
)

// An account is one connection's use of the budget. A nil account refuses nothing.
type account struct {
	budget *budget
	stop   <-chan struct{} // ends a wait
	asRoom tier.Room

	// mu is for the backend's goroutines, which ask for room while a round runs.
	mu      sync.Mutex
	reading bool // a hedged read may ask after its round, when nothing would give the memory back
	rank    rank
	used    int
	buffer  int // of used, the socket's
	// These are what it has of each quota.
	ahead, value, line int
}

func newAccount(b *budget, stop <-chan struct{}) *account {
	a := &account{budget: b, stop: stop}
	a.asRoom = func(size int) bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.reading = a.reading && a.takeLocked(size)
		return a.reading
	}
	return a
}

// room lets a round's reads take memory, until one is refused, or set is called.
func (a *account) room() tier.Room {
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.reading = true
	return a.asRoom
}

// take never waits. The last quarter of the quota is kept for clients of some
// rank, so that pipelines which nobody reads do not cost them a second try.
func (a *account) take(n int) bool {
	if a == nil {
		return true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.takeLocked(n)
}

func (a *account) takeLocked(n int) bool {
	spare := 0
	if a.rank == unknown {
		spare = a.budget.ahead.size / 4
	}
	if more := a.used + n - allowance - a.ahead - a.value - a.line; more > 0 {
		if a.ahead >= maxAhead || !a.budget.ahead.try(more, spare) {
			return false
		}
		a.ahead += more
	}
	a.used += n
	return true
}

// set says how much the session is using, and gives back the rest.
func (a *account) set(used int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.used, a.reading = used+a.buffer, false
	ahead := max(a.used-allowance-a.value-a.line, 0)
	a.budget.ahead.adjust(ahead - a.ahead)
	a.ahead = ahead
}

// The methods below are only for the connection's goroutine, between rounds.

func (a *account) setRank(isProven, isLone bool) {
	switch {
	case a == nil:
	case isProven:
		a.rank = proven
	case isLone:
		a.rank = lone
	default:
		a.rank = unknown
	}
}

func (a *account) awaitValue(size int) bool {
	if !a.budget.values.await(size, a.rank, a.stop) {
		return false
	}
	a.value, a.used = size, a.used+size
	return true
}

func (a *account) releaseValue() {
	if a != nil && a.value > 0 {
		a.budget.values.adjust(-a.value)
		a.value = 0
	}
}

func (a *account) awaitLine(size int) bool {
	if !a.budget.lines.await(size, a.rank, a.stop) {
		return false
	}
	a.line, a.used = size, a.used+size
	return true
}

func (a *account) releaseLine() {
	if a != nil && a.line > 0 {
		a.budget.lines.adjust(-a.line)
		a.used, a.line = a.used-a.line, 0
	}
}

// holdsShared reports whether it has memory that others could use.
func (a *account) holdsShared() bool { return a.ahead+a.value+a.line > 0 }

func (a *account) close() {
	a.releaseValue()
	a.releaseLine()
	a.buffer = 0
	a.set(0)
}
