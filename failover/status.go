package failover

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/latency"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// A State is how far a server is relied on.
type State string

// The states, from best to worst.
const (
	Up         State = "up"
	Warming    State = "warming"    // it was emptied, so its misses fall through
	Repairing  State = "repairing"  // it is bypassed for the writes that it missed
	Overflowed State = "overflowed" // it missed too many, and is not read until it is swept or emptied
	Suspect    State = "suspect"    // it may have gone back in time, and is not believed until it is swept or emptied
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
	// Role is "joining" or "leaving" for a node that is in only one list of a move, and otherwise empty.
	Role string `json:"role,omitempty"`
	// Pending is the number of keys in the journal.
	Pending int `json:"pending"`
	// MissedWrites and Overflows count what happened to this client.
	MissedWrites uint64 `json:"missed_writes"`
	Overflows    uint64 `json:"overflows"`
	// Hedges counts the reads that this master was late with, and that went to the backup too.
	Hedges uint64 `json:"hedges"`
	// Latency is the median of its last few round trips. It is Slow if that is over an eighth of the timeout.
	Latency time.Duration `json:"latency_ns"`
	Slow    bool          `json:"slow"`
	// Queued is the number of this client's calls that are waiting to be sent to it.
	Queued int `json:"queued"`
	// Skipped counts those that gave up waiting. Other tiers answered the reads, and the writes count as missed.
	Skipped uint64 `json:"skipped"`
	// Swept counts the keys that this client's sweeps have looked at for it, and Bumps those that it has kept warm there.
	Swept uint64 `json:"swept"`
	Bumps uint64 `json:"bumps"`
	// Degraded says why some keys fail though it is not down: a shard of a Redis Cluster is, or Redis has lately refused a command.
	Degraded string `json:"degraded,omitempty"`
}

// Nodes describes the masters, the backups and then Redis.
func (c *Chain) Nodes() (nodes []NodeStatus) {
	for _, m := range c.pool.replicas() {
		nodes = append(nodes, m.describe())
	}
	return nodes
}

func (m *replica) describe() NodeStatus {
	s := NodeStatus{Name: m.name, Addr: m.Addr(), Tier: m.tier, Pending: m.missed.Depth(), MissedWrites: m.missedWrites.Load(), Overflows: m.missed.Overflows()}
	s.Hedges, s.Latency, s.Queued, s.Skipped = m.hedges.Load(), m.RoundTrips().Typical(), m.Queued(), m.Skipped()
	s.Swept, s.Bumps, s.Role = m.swept.Load(), m.warmth.bumps.Load(), m.pool.placement.Load().roleOf(m)
	status, overflows := m.Status(), slices.DeleteFunc(m.missed.PendingFlushes(), func(e journal.Entry) bool {
		_, overflowed := e.Overflow()
		return !overflowed || m.restartedSince(e)
	})
	if status.Err == nil {
		s.Slow, s.Degraded = s.Latency > m.pool.cfg.Timeout/8, causeOf(m.PartialFault())
	}
	switch {
	case status.Err != nil:
		s.State, s.Cause = Down, causeOf(status.Err)
	case m.isSuspectRedis():
		s.State, s.Cause = Suspect, "it has restarted with its data, or failed over, so its copies count as stale until it is swept"
	case m.isSuspectNode() && m.LastHeard().After(m.record.Load().Heard) || slices.ContainsFunc(overflows, journal.Entry.Suspect):
		s.State, s.Cause = Suspect, "it holds items from before it was last in use, and is not read until it is swept or emptied"
	case len(overflows) > 0:
		s.State, s.Cause = Overflowed, "it missed more keys than the journal holds, and is not read until it is swept or emptied"
	case s.Pending > 0 || m.surveyed.Load() != status:
		s.State, s.Cause = Repairing, "it answers, but may have missed writes"
	case m.warming():
		s.State, s.Cause = Warming, "it was restarted or flushed, or may lack keys, and has yet to be refilled"
	default:
		s.State, s.Cause = Up, "it answers and has missed nothing"
	}
	return s
}

func causeOf(failure error) string {
	if failure == nil {
		return ""
	}
	return strings.TrimPrefix(failure.Error(), tier.ErrUnavailable.Error()+": ")
}

// RoundTrips counts each server's round trips for small calls, by its name.
func (c *Chain) RoundTrips() map[string]latency.Snapshot {
	counts := make(map[string]latency.Snapshot)
	for _, m := range c.pool.replicas() {
		counts[m.name] = m.RoundTrips().Snapshot()
	}
	return counts
}

// Unsettled is the number of recent writes whose copies have yet to be compared. It
// includes those that this client is checking for others.
func (c *Chain) Unsettled() int {
	n, j := int(c.settler.queue.size.Load()), c.pool.journal
	for _, m := range c.pool.replicas() {
		// A check that waits for a server to come back is part of that outage.
		if !m.isDown() && (j.Reachable() || !j.Shared()) {
			n += m.checks.Len()
		}
	}
	return n
}

// Ping asks every server, and returns nil if all those of some tier answer.
func (c *Chain) Ping(ctx context.Context) error {
	replicas, serving := c.pool.replicas(), c.pool.serving()
	errs := make([]error, len(replicas))
	batch.Each(len(replicas), func(i int) { errs[i] = replicas[i].ping(ctx) })
	byTier := make(map[Source]error)
	for i, m := range replicas {
		if slices.Contains(serving, m) {
			byTier[m.tier] = cmp.Or(byTier[m.tier], errs[i])
		}
	}
	if slices.Contains(slices.Collect(maps.Values(byTier)), nil) {
		return nil
	}
	return tier.Unavailable(cmp.Or(byTier[Master], memcache.ErrNoServers))
}

// ServerStats returns a memcached node's own `stats` and `stats settings`.
func (c *Chain) ServerStats(ctx context.Context, name string) (stats, settings map[string]string, err error) {
	node, err := c.reporter(name)
	if err != nil {
		return nil, nil, err
	}
	return node.Stats(ctx)
}

// Abilities tries a memcached node's optional features.
func (c *Chain) Abilities(ctx context.Context, name string) (ring.Abilities, error) {
	node, err := c.reporter(name)
	if err != nil {
		return ring.Abilities{}, err
	}
	return node.Abilities(ctx)
}

func (c *Chain) reporter(name string) (statsReporter, error) {
	m, err := c.pool.named(name)
	if err != nil {
		return nil, err
	}
	if node, ok := m.store.(statsReporter); ok {
		return node, nil
	}
	return nil, errors.New("twinring: only a memcached node can be asked that")
}
