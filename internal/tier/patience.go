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
}

// Give says so from now on.
func (c *Cover) Give() {
	if c != nil {
		c.given.Store(true)
	}
}

// GiveByRedis is Give for a write that Redis has taken.
func (c *Cover) GiveByRedis() {
	if c != nil && c.TwoRings {
		c.byRedis.Store(true)
	} else {
		c.Give()
	}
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
	switch p.waited += stretch; {
	case p.Cover == nil:
	case p.Cover.given.Load():
		p.covered += stretch
	case p.Cover.byRedis.Load():
		p.covered += stretch / 4
	}
	return p.covered >= timeout/2 || p.waited >= longestWait*timeout
}
