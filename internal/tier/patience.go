package tier

import (
	"sync/atomic"
	"time"
)

// longestWait, in timeouts, ends the wait of a call that nothing can stand in for.
const longestWait = 50

// A Cover says that a caller can go on without a server, because another tier has taken
// its write or can answer its read. A nil Cover never does.
type Cover struct {
	// TwoRings means that the write is for two rings that are up. If both missed it, a repair would have
	// no source. So while only Redis has taken it they get two timeouts, and not half of one.
	TwoRings       bool
	given, byRedis atomic.Bool
	parts          []*Cover // set for a call that carries several writes
}

// CoverOfAll returns the cover of a call with n commands, which can give up only if each of them can.
func CoverOfAll(n int, coverOf func(i int) *Cover) *Cover {
	if n == 0 {
		return nil
	}
	for i := range n {
		if coverOf(i) != coverOf(0) {
			all := &Cover{parts: make([]*Cover, n)}
			for i := range n {
				all.parts[i] = coverOf(i)
			}
			return all
		}
	}
	return coverOf(0)
}

// Give says so from now on.
func (c *Cover) Give() {
	if c != nil {
		c.given.Store(true)
	}
}

// GiveByRedis is Give for a write that Redis has taken.
func (c *Cover) GiveByRedis() {
	switch {
	case c == nil:
	case c.parts != nil:
		for _, part := range c.parts {
			part.GiveByRedis()
		}
	case c.TwoRings:
		c.byRedis.Store(true)
	default:
		c.Give()
	}
}

// counts returns how much of a stretch of waiting brings the call nearer to giving up.
func (c *Cover) counts(stretch time.Duration) time.Duration {
	switch {
	case c == nil:
	case c.parts != nil:
		least := stretch
		for _, part := range c.parts {
			least = min(least, part.counts(stretch))
		}
		return least
	case c.given.Load():
		return stretch
	case c.byRedis.Load():
		return stretch / 4
	}
	return 0
}

// Patience is how long a call waits in a queue: half a timeout once it is covered. That and its
// round trip keep a write fast. Where all tiers are equally far behind, as in a burst from this
// process, nothing is covered until its turn is near, and so nothing gives up.
type Patience struct {
	Cover           *Cover
	waited, covered time.Duration
}

// RunsOut adds a stretch of waiting, and reports whether to give up.
func (p *Patience) RunsOut(stretch, timeout time.Duration) bool {
	p.waited, p.covered = p.waited+stretch, p.covered+p.Cover.counts(stretch)
	return p.covered >= timeout/2 || p.waited >= longestWait*timeout
}
