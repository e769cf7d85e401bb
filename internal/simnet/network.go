// Package simnet is an in-memory network between client processes and fake
// servers. It uses no sockets and holds no lock while it waits, so it runs inside
// a testing/synctest bubble, on virtual time.
package simnet

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// A Network delivers packets in the order in which they are due. It is safe for
// concurrent use.
type Network struct {
	began time.Time
	wake  chan struct{}
	done  sync.WaitGroup

	mu       sync.Mutex // guards every host, process, link and connection too
	random   *rand.Rand
	events   []event // the latest first
	hosts    []*Host
	trace    []exchange
	untraced bool
	closed   bool
}

type event struct {
	due time.Duration
	run func()
}

// New starts a network. The seed picks the small delays that every packet has.
func New(seed uint64) *Network {
	n := &Network{began: time.Now(), wake: make(chan struct{}, 1), random: rand.New(rand.NewPCG(seed, 0))}
	n.done.Go(n.deliver)
	return n
}

// Now is the time since the network started.
func (n *Network) Now() time.Duration { return time.Since(n.began) }

// ResetClock makes Now start again, and forgets the trace. Nothing may be on its way.
func (n *Network) ResetClock() { n.locked(func() { n.began, n.trace = time.Now(), nil }) }

// Close drops whatever is still on its way.
func (n *Network) Close() {
	n.locked(func() { n.closed = true })
	signal(n.wake)
	n.done.Wait()
}

func (n *Network) locked(do func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	do()
}

// schedule needs n.mu, and so does run. Events that are due together keep their order.
func (n *Network) schedule(due time.Duration, run func()) {
	i := len(n.events)
	for i > 0 && n.events[i-1].due <= due {
		i--
	}
	if n.events = slices.Insert(n.events, i, event{due, run}); i == len(n.events)-1 {
		signal(n.wake)
	}
}

func (n *Network) deliver() {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		wait, closed := n.runDue()
		if closed {
			return
		}
		timer.Reset(wait)
		select {
		case <-timer.C:
		case <-n.wake:
		}
	}
}

// runDue returns the time until the next event.
func (n *Network) runDue() (wait time.Duration, closed bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for now := n.Now(); len(n.events) > 0; {
		last := len(n.events) - 1
		next := n.events[last]
		if next.due > now {
			return next.due - now, n.closed
		}
		n.events = n.events[:last]
		next.run()
	}
	return time.Hour, n.closed
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
