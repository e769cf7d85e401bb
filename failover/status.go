package failover

import (
	"slices"
	"strings"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
)

// A State is how far a server is relied on.
type State string

// The states, from best to worst.
const (
	Up         State = "up"
	Warming    State = "warming"    // it was emptied, so its misses fall through
	Repairing  State = "repairing"  // it is bypassed for the writes that it missed
	Overflowed State = "overflowed" // it missed too many, and is not read until it is emptied
	Down       State = "down"
)

// NodeStatus is one server as this client sees it.
type NodeStatus struct {
	// Name is "master-0", "backup-1" and so on, or "redis".
	Name string `json:"name"`
	// Addr is empty for Redis.
	Addr  string `json:"addr,omitempty"`
	Tier  Source `json:"tier"`
	State State  `json:"state"`
	Cause string `json:"cause"`
	// Pending is the number of keys in the journal.
	Pending int `json:"pending"`
	// MissedWrites and Overflows count what happened to this client.
	MissedWrites uint64 `json:"missed_writes"`
	Overflows    uint64 `json:"overflows"`
}

// Nodes describes the masters, the backups and then Redis.
func (c *Chain) Nodes() []NodeStatus {
	nodes := make([]NodeStatus, len(c.members))
	for i, m := range c.members {
		nodes[i] = m.status()
	}
	return nodes
}

// Unsettled is the number of recent writes whose copies have yet to be compared. It
// includes those that this client is checking for others.
func (c *Chain) Unsettled() int {
	n := c.settling.pending()
	for _, m := range c.members {
		// A check that waits for a server's return is part of that outage.
		if m.spell().Err == nil && (c.store == nil || c.store.Status().Err == nil) {
			n += m.checks.Len()
		}
	}
	return n
}

func (m *member) status() NodeStatus {
	s := NodeStatus{Name: m.name, Tier: m.tier, Pending: m.book.Depth(), MissedWrites: m.missedWrites.Load(), Overflows: m.book.Overflows()}
	if m.node != nil {
		s.Addr = m.node.Addr()
	}
	spell := m.spell()
	switch {
	case spell.Err != nil:
		s.State, s.Cause = Down, strings.TrimPrefix(spell.Err.Error(), tier.ErrUnavailable.Error()+": ")
	case slices.ContainsFunc(m.book.PendingFlushes(), func(e journal.Entry) bool {
		_, overflowed := e.Overflow()
		return overflowed && !restartedSince(m, e)
	}):
		s.State, s.Cause = Overflowed, "it missed more keys than the journal holds; restart it, or run `twinring readmit "+m.name+"`"
	case s.Pending > 0 || m.surveyed.Load() != spell:
		s.State, s.Cause = Repairing, "it answers, but may have missed writes"
	case m.warming():
		s.State, s.Cause = Warming, "it was restarted or flushed"
	default:
		s.State, s.Cause = Up, "it answers and has missed nothing"
	}
	return s
}
