package client

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/failover"
)

type (
	// NodeStatus is one server as this client sees it: its Name, State, Cause and
	// more. See [failover.NodeStatus].
	NodeStatus = failover.NodeStatus
	// A State is how far a server is relied on.
	State = failover.State
	// A Move has the Phase of a change to the pool's lists, its Ring, and the lists' Epoch. See [failover.Move].
	Move = failover.Move
)

// The states, from best to worst.
const (
	Up         = failover.Up
	Warming    = failover.Warming    // it was emptied, so its misses fall through
	Repairing  = failover.Repairing  // it is bypassed for the writes that it missed
	Overflowed = failover.Overflowed // it missed too many, and is not read until it is swept or emptied
	Suspect    = failover.Suspect    // it may have gone back in time, and is not believed until it is swept or emptied
	Down       = failover.Down
)

// States lists the states, from best to worst.
func States() []State { return []State{Up, Warming, Repairing, Overflowed, Suspect, Down} }

// MovePhases lists the values of a [Move]'s Phase in their order, starting with "stable".
func MovePhases() []string { return failover.Phases() }

// Stats is a snapshot of a client. Its counts run from the client's start.
type Stats struct {
	// Policies are by name.
	Policies map[string]PolicyStats
	// Nodes are the masters, the backups and then Redis.
	Nodes []NodeStatus
	// Unsettled is the number of recent writes whose copies have yet to be compared.
	Unsettled int
	// Latency is by operation: get, get_multi, set, delete, conditional, fetch,
	// fetch_multi, update, set_multi and delete_multi.
	Latency map[string]Histogram
	// RoundTrips is how long each server took to answer small calls, by its name.
	RoundTrips map[string]Histogram
	// Verified is the last [Admin.Verify] by any client of the pool, which takes up to 30 seconds to show here.
	Verified Verified
	// Move is how far a change to the pool's lists has come.
	Move Move
}

// Verified is the outcome of a comparison of the tiers.
type Verified struct {
	// At is zero if there has been none.
	At time.Time
	// Differing counts the keys, of those Compared, that it left with a wrong or missing copy.
	Compared, Differing int
}

// PolicyStats counts the calls on one policy's keys. A call on many keys counts once for each.
type PolicyStats struct {
	// Hits counts the values returned, by where they came from, and Stale those of
	// them that were stale.
	Hits, Stale map[Source]uint64
	// Misses includes the fetches of rows that do not exist, and Filtered those of
	// them that the Bloom filter turned away.
	Misses, Filtered uint64
	// FailedReads ended in any other error.
	FailedReads uint64
	// FailedWrites, among Writes, were unavailable or of unknown outcome.
	Writes, FailedWrites uint64
	// Conflicts counts the CompareAndSwap calls and Update attempts that lost.
	Conflicts uint64
	// Loads counts the calls of loaders, FailedLoads those of them that failed, and
	// RefusedLoads the calls that the origin limits prevented.
	Loads, FailedLoads, RefusedLoads uint64
	// RefusedFills counts the loaded values that were not cached, because they were over
	// the item limit or the server had no room.
	RefusedFills uint64
	// Refreshes counts the keys that were reloaded before they expired. Their loads are among the Loads.
	Refreshes uint64
}

// A Histogram is a distribution of durations.
type Histogram struct {
	Count uint64
	Sum   time.Duration
	// AtMost gives, for each of some bounds, how many took no longer.
	AtMost map[time.Duration]uint64
}

// Stats returns a snapshot without contacting any server.
func (c *Client) Stats() Stats {
	stats := Stats{
		Policies: make(map[string]PolicyStats), Latency: make(map[string]Histogram),
		Nodes: c.chain.Nodes(), Unsettled: c.chain.Unsettled(), RoundTrips: make(map[string]Histogram), Move: c.chain.Move(),
	}
	stats.Verified.At, stats.Verified.Compared, stats.Verified.Differing = c.chain.Verified()
	for _, p := range c.policies {
		stats.Policies[p.name] = p.snapshot()
	}
	for op := range histograms {
		stats.Latency[op.String()] = Histogram(c.latencies[op].Snapshot())
	}
	for name, counts := range c.chain.RoundTrips() {
		stats.RoundTrips[name] = Histogram(counts)
	}
	return stats
}

type tally struct {
	hits, stale                               [Default + 1]atomic.Uint64
	misses, failedReads, writes, failedWrites atomic.Uint64
}

func (t *tally) countRead(r *Result, err error) {
	switch {
	case err == nil:
		t.hits[r.Source].Add(1)
		if r.Stale {
			t.stale[r.Source].Add(1)
		}
	case errors.Is(err, memcache.ErrCacheMiss), errors.Is(err, ErrNotFound):
		t.misses.Add(1)
	default:
		t.failedReads.Add(1)
	}
}

func (t *tally) countWrite(err error) {
	t.writes.Add(1)
	if errors.Is(err, ErrUnavailable) || errors.Is(err, ErrOutcomeUnknown) {
		t.failedWrites.Add(1)
	}
}

func (p *policy) snapshot() PolicyStats {
	s := PolicyStats{
		Hits: make(map[Source]uint64), Stale: make(map[Source]uint64),
		Misses: p.misses.Load(), Filtered: p.Counters.Filtered.Load(), FailedReads: p.failedReads.Load(),
		Writes: p.writes.Load(), FailedWrites: p.failedWrites.Load(), Conflicts: p.Counters.Conflicts.Load(),
		Loads: p.Counters.Loads.Load(), FailedLoads: p.Counters.FailedLoads.Load(), RefusedLoads: p.Counters.RefusedLoads.Load(),
		RefusedFills: p.Counters.RefusedFills.Load(), Refreshes: p.Counters.Refreshes.Load(),
	}
	for source := Master; source <= Default; source++ {
		s.Stale[source], s.Hits[source] = p.stale[source].Load(), p.hits[source].Load()
	}
	return s
}
