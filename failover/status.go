package failover

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/latency"
	"github.com/twinring/twinring/internal/marker"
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
	// Hedges counts the reads that this master was late with, and that went to the backup too.
	Hedges uint64 `json:"hedges"`
	// Latency is the median of its last few round trips. It is Slow if that is over an eighth of the timeout.
	Latency time.Duration `json:"latency_ns"`
	Slow    bool          `json:"slow"`
	// Queued is the number of this client's calls that are waiting to be sent to it.
	Queued int `json:"queued"`
	// Skipped counts those that gave up waiting. Other tiers answered the reads, and the writes count as missed.
	Skipped uint64 `json:"skipped"`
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
	status := m.Status()
	if status.Err == nil {
		s.Slow, s.Degraded = s.Latency > m.timeout/8, causeOf(m.PartialFault())
	}
	switch {
	case status.Err != nil:
		s.State, s.Cause = Down, causeOf(status.Err)
	case slices.ContainsFunc(m.missed.PendingFlushes(), func(e journal.Entry) bool {
		_, overflowed := e.Overflow()
		return overflowed && !m.restartedSince(e)
	}):
		s.State, s.Cause = Overflowed, "it missed more keys than the journal holds; restart it, or run `twinring readmit "+m.name+"`"
	case s.Pending > 0 || m.surveyed.Load() != status:
		s.State, s.Cause = Repairing, "it answers, but may have missed writes"
	case m.warming():
		s.State, s.Cause = Warming, "it was restarted or flushed"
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
	replicas := c.pool.replicas()
	errs := make([]error, len(replicas))
	batch.Each(len(replicas), func(i int) { errs[i] = replicas[i].ping(ctx) })
	byTier := make(map[Source]error)
	for i, m := range replicas {
		byTier[m.tier] = cmp.Or(byTier[m.tier], errs[i])
	}
	if slices.Contains(slices.Collect(maps.Values(byTier)), nil) {
		return nil
	}
	return tier.Unavailable(byTier[Master])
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

// Layouts returns this client's description of the rings, and those of all the
// clients that have used the namespace in the last two minutes.
func (c *Chain) Layouts(ctx context.Context) (own string, inUse []string, err error) {
	inUse, err = c.pool.journal.Layouts(ctx)
	return c.pool.cfg.Layout, inUse, err
}

// A Copy is what one of a key's homes holds.
type Copy struct {
	Node NodeStatus
	// Err says why the server could not be asked.
	Err error
	// Pending means that the server has missed a write to the key.
	Pending bool
	// Holds is "value", "lease", "no row" or "nothing", and "unknown" after an error.
	Holds string
	Value []byte
	Flags uint32
	// Expires is zero for never, and if ExpiryUnknown. Only Redis keeps expired values.
	Expires       time.Time
	ExpiryUnknown bool
}

// Explain reads key from each of its homes, trusted or not, and changes nothing.
func (c *Chain) Explain(key string) ([]Copy, error) {
	rt, err := c.pool.route(key)
	if err != nil {
		return nil, err
	}
	copies := make([]Copy, len(rt.replicas()))
	words := map[marker.Kind]string{marker.None: "nothing", marker.Lease: "lease", marker.NoRow: "no row"}
	batch.Each(len(copies), func(i int) {
		m := rt.homes[i]
		held, err := m.inspect(key)
		found := Copy{Err: err, Pending: !m.missed.Clean(key), Node: m.describe(), Holds: words[held.kind], Expires: held.expires}
		if err != nil {
			found.Holds = "unknown"
		} else if held.isValue() {
			found.Holds, found.Value, found.Flags = "value", held.Value, held.Flags
		}
		if held.expires.IsZero() { // memcached gives only the time that is left
			if found.ExpiryUnknown = held.Expiration == expiry.Past; !found.ExpiryUnknown {
				found.Expires = expiry.Time(time.Now(), held.Expiration)
			}
		}
		copies[i] = found
	})
	return copies, nil
}

// Homes names the servers that key belongs on, without contacting them.
func (c *Chain) Homes(key string) ([]string, error) {
	rt, err := c.pool.route(key)
	var names []string
	for _, m := range rt.replicas() {
		names = append(names, m.name)
	}
	return names, err
}
