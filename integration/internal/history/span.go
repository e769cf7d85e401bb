// Package history checks what clients saw against the promises. The simulator and
// the soak both record their calls and faults in its terms.
package history

import (
	"fmt"
	"time"
)

const (
	// Timeout is that of every client whose history is checked.
	Timeout = 200 * time.Millisecond
	// Bound is the "1 s" of the promises, and the longest gap between probes.
	Bound = 5 * Timeout
	// ClockGrain is how far memcached's clock, and a copy made by it, can move an expiry.
	ClockGrain = 2 * time.Second
	// Forever ends a call whose outcome is not known.
	Forever = 10000 * time.Hour

	// repairTime is how long a writer needs a node for, to have reached it: a probe,
	// the wait for its unanswered writes to land, and the repair itself.
	repairTime = 3 * Bound
	// memberLife is how long a move waits for a client that has gone silent, and for clients to register with a Redis that has restarted.
	memberLife = 50 * Timeout
	// replayLockLife is how long a dead replayer holds up the next.
	replayLockLife = 20 * Timeout
)

// A Moment is the time since the run began, on a clock that all its clients share.
type Moment = time.Duration

// A Span includes both its ends.
type Span struct{ From, To Moment }

// Overlaps reports whether the spans share a moment.
func (s Span) Overlaps(o Span) bool { return s.From <= o.To && o.From <= s.To }

// Lagged starts early enough for a client to have noticed a return before s.
func (s Span) Lagged() Span { return Span{s.From - Bound, s.To} }

func (s Span) within(o Span) Span { return Span{max(s.From, o.From), min(s.To, o.To)} }

func (s Span) covers(o Span) bool { return s.From <= o.From && o.To <= s.To }

func (s Span) String() string {
	if s.To == Forever {
		return fmt.Sprintf("%9.4f      open", s.From.Seconds())
	}
	return fmt.Sprintf("%9.4f %9.4f", s.From.Seconds(), s.To.Seconds())
}
