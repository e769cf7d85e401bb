package client

import (
	"context"

	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/ring"
)

type (
	// A Copy is what one of a key's homes holds. [failover.Copy] has the fields.
	Copy = failover.Copy
	// SyncOptions say what a sync fills, and how fast: From, To, Rate, DryRun and
	// Progress. See [failover.SyncOptions].
	SyncOptions = failover.SyncOptions
	// A SyncReport counts the keys that a sync has looked at: Copied, Present and Skipped.
	SyncReport = failover.SyncReport
	// VerifyOptions say how the tiers are compared: Repair, Sample, Rate and Progress. See [failover.VerifyOptions].
	VerifyOptions = failover.VerifyOptions
	// A VerifyReport counts the keys that were Compared and are Differing, and has their Discrepancies. See [failover.VerifyReport].
	VerifyReport = failover.VerifyReport
	// A Discrepancy counts the wrong copies of one policy's keys in one tier. See [failover.Discrepancy].
	Discrepancy = failover.Discrepancy
	// SweepProgress says What a sweep does, and how many of its Total keys are Done.
	SweepProgress = failover.SweepProgress
	// Waiting says what a pool that is not whole is waiting For, and which Sweeps are running.
	Waiting = failover.Waiting
	// SharedLists are a pool's Lists as Redis holds them, with the Phase of a move and what that is WaitingFor. See [failover.SharedLists].
	SharedLists = failover.SharedLists
	// Abilities are a node's optional features: Meta, Stats, Listing, Flush and CAS. See [ring.Abilities].
	Abilities = ring.Abilities
)

// Admin has the calls behind the twinring command, for operators' own tools.
// A node is named as in [NodeStatus], or by its address.
type Admin struct {
	chain *failover.Chain
	cfg   *Config
}

// Admin returns c's calls for operators.
func (c *Client) Admin() Admin { return Admin{c.chain, &c.cfg} }

// Settings returns the client's Config with its defaults filled in, and the names
// of the TWINRING_ variables that were ignored as unknown. The Config has the
// password and the Redis URL as they were given, so do not log it.
func (a Admin) Settings() (cfg Config, ignored []string) { return *a.cfg, a.cfg.unknown }

// Warnings describes the settings that work, but perhaps not as they were meant. [New] has logged them.
func (a Admin) Warnings() []string { return a.cfg.warnings }

// Homes names the servers that key belongs on, without contacting them.
func (a Admin) Homes(key string) ([]string, error) { return a.chain.Homes(key) }

// Explain reads key from each of its homes, trusted or not, and changes nothing.
func (a Admin) Explain(key string) ([]Copy, error) { return a.chain.Explain(key) }

// Strays returns key's copies on the nodes that are not its homes, where a client with other lists or another placement has put them.
func (a Admin) Strays(key string) ([]Copy, error) { return a.chain.Strays(key) }

// Sync gives one tier the items that it lacks and another holds, under live
// traffic. It never replaces a write, nor leaves a deleted value behind. A ring that is
// its source must run memcached 1.6.9. A long list of keys goes through a temporary file.
func (a Admin) Sync(ctx context.Context, opts SyncOptions) (SyncReport, error) {
	return a.chain.Sync(ctx, opts)
}

// Verify compares each key's mirrors with its master, under live traffic, and can repair them.
// Every server must be up and believed, and able to list its keys.
func (a Admin) Verify(ctx context.Context, opts VerifyOptions) (VerifyReport, error) {
	return a.chain.Verify(ctx, opts)
}

// Wait returns nil once the pool is whole, so that any one server may be lost, and no move is wanted or under way. Meanwhile this client repairs
// and sweeps if no other does, and calls progress, if that is not nil, with what it is waiting for.
func (a Admin) Wait(ctx context.Context, progress func(Waiting)) error {
	return a.chain.AwaitWhole(ctx, progress)
}

// Sweeps returns those that are running in any client of the pool. Without Redis there is no telling.
func (a Admin) Sweeps(ctx context.Context) ([]SweepProgress, error) { return a.chain.Sweeps(ctx) }

// SweepObstacle says why other clients keep sweeps from starting unasked, and is nil if they do not.
func (a Admin) SweepObstacle() error { return a.chain.SweepObstacle() }

// Readmit empties a node that has overflowed or is suspect, which lets every client read it again without a sweep.
// Other clients learn of that through Redis; without it, restart the node instead.
func (a Admin) Readmit(ctx context.Context, node string) error { return a.chain.Readmit(ctx, node) }

// Trust is Readmit for a node that refuses to be flushed, as behind twemproxy. Call
// it only once the node has been emptied some other way.
func (a Admin) Trust(node string) error { return a.chain.Trust(node) }

// ServerStats returns a memcached node's own `stats` and `stats settings`.
func (a Admin) ServerStats(ctx context.Context, node string) (stats, settings map[string]string, err error) {
	return a.chain.ServerStats(ctx, node)
}

// Abilities tries a memcached node's optional features. On a proxy, that stores an item of twinring's for a moment.
func (a Admin) Abilities(ctx context.Context, node string) (Abilities, error) {
	return a.chain.Abilities(ctx, node)
}

// Layouts returns this client's description of the rings, and those of all the
// clients that have used the namespace in the last two minutes.
func (a Admin) Layouts(ctx context.Context) (own string, inUse []string, err error) {
	return a.chain.Layouts(ctx)
}

// SharedLists asks Redis for the lists that clients with TWINRING_MEMBERSHIP=shared use. It returns nil if it holds none.
func (a Admin) SharedLists(ctx context.Context) (*SharedLists, error) {
	return a.chain.SharedLists(ctx)
}

// WantedLayout is the description that [Admin.Layouts] would give of this client's own settings, which shared lists may differ from.
func (a Admin) WantedLayout() string { return a.chain.WantedLayout() }
