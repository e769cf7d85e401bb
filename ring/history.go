package ring

import (
	"slices"
	"time"
)

// A history is what this client knows of the processes that have answered for one node.
type history struct {
	heard  time.Time // when the present one was last known to be running
	used   time.Time // when it last ran our commands, at the latest
	former [4]uint64 // incarnations, the latest first
}

func (h *history) hear(at time.Time) {
	if at.After(h.heard) {
		h.heard = at
	}
}

// succeed fills in how next relates to the process that we knew before it. One that was
// running while we used another has missed those writes, and no journal lists them:
//
//  1. The node's name moves from P to Q, and we overwrite a key there.
//  2. The name moves back to P, which has the old value.
func (h *history) succeed(known, next *Identity) {
	switch known.Incarnation {
	case 0:
	case next.Incarnation:
		next.Restarted, next.Suspect, next.FormerUsed = known.Restarted, known.Suspect, known.FormerUsed
	default:
		next.Restarted, next.FormerUsed = true, h.used
		next.Suspect = next.Incarnation != 0 && !next.Empty &&
			(slices.Contains(h.former[:], next.Incarnation) || !next.Restored && next.StartedBefore(h.heard))
		copy(h.former[1:], h.former[:])
		h.former[0], h.heard = known.Incarnation, time.Time{}
	}
}

// LastHeard is the latest time at which the process of [Node.Identity] is known to have been running.
func (n *Node) LastHeard() time.Time {
	n.pool.mu.Lock()
	defer n.pool.mu.Unlock()
	return n.pool.history.heard
}

// LastUsed is when the node last answered a call.
func (n *Node) LastUsed() time.Time {
	n.pool.mu.Lock()
	defer n.pool.mu.Unlock()
	return n.pool.history.used
}
