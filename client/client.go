// Package client is twinring: a memcached client that keeps each value in a
// master ring, a backup ring and Redis, and goes on working when nodes fail.
//
// A service that holds a gomemcache client changes only its constructor:
//
//	c, err := client.FromEnv()
//	...
//	mc := c.Memcache()
//
// New code can call the same operations on [Client], which take a context and
// say which tier answered, and can use [Client.Fetch] and [Client.Update].
package client

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/cas"
	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/internal/latency"
	"github.com/twinring/twinring/internal/protocol"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// Misses and conflicts are gomemcache's own errors, unwrapped. Test for these
// others with [errors.Is].
var (
	// ErrUnavailable means that no tier could serve the call, and nothing was done.
	ErrUnavailable = tier.ErrUnavailable
	// ErrOutcomeUnknown means that a write may or may not have taken effect.
	ErrOutcomeUnknown = tier.ErrOutcomeUnknown
	// ErrTooLarge means that the value is over the server's item limit. After a
	// Set, no tier keeps the older value.
	ErrTooLarge = ring.ErrTooLarge
	// ErrNoRoom means that the server is full and may not evict. After a Set, no
	// tier keeps the older value.
	ErrNoRoom = tier.ErrNoRoom
	// ErrCASDisabled means that a node was started with -C, and so gives no tokens.
	ErrCASDisabled = failover.ErrCASDisabled
	// ErrNotNumeric means that a counter's value is not a decimal number.
	ErrNotNumeric = ring.ErrNotNumeric
	// ErrNotFound is how a loader reports a missing row, and what Fetch then returns.
	ErrNotFound = cas.ErrNotFound
	// ErrRebuilding is the Cause of what a waiter got instead of waiting, and the
	// error of one that waited in vain.
	ErrRebuilding = cas.ErrRebuilding
)

type (
	// A Result is a Value with its Flags and CasID, the Source that gave it, whether it
	// is Stale and for what Cause, and a copy's Age. See [failover.Result].
	Result = failover.Result
	// A Source is where a value came from.
	Source = failover.Source
)

// The sources.
const (
	Master  = failover.Master
	Backup  = failover.Backup
	Redis   = failover.Redis
	Local   = failover.Local
	Origin  = failover.Origin  // a loader
	Default = failover.Default // a policy's fallback
)

// A Client is safe for concurrent use. A process needs one for each pool.
type Client struct {
	cfg       Config
	chain     *failover.Chain
	rebuilder *cas.Rebuilder
	policies  policies
	latencies [histograms]latency.Histogram
	hook      atomic.Pointer[Hook]
	dropIn    func() *memcache.Client
	endDials  context.CancelFunc // to Redis, and for discovery
	wanted    *wantedLists       // nil if the lists cannot change
	lookups   sync.WaitGroup
}

// FromEnv is [New] with the settings from [ConfigFromEnv].
func FromEnv() (*Client, error) {
	cfg, err := ConfigFromEnv()
	if err != nil {
		return nil, err
	}
	return New(cfg)
}

// New fails on bad settings, and not on dead servers. It takes up to one timeout
// to find out which are up. Discovery can add 5 seconds, and with shared lists
// it waits up to ten timeouts for Redis, and twenty more if that holds no lists yet.
func New(cfg Config) (*Client, error) {
	c := &Client{cfg: cfg.withDefaults()}
	for _, name := range cfg.unknown {
		c.cfg.Logger.Warn("twinring: ignoring an unknown variable", "name", name)
	}
	lifetime, endDials := context.WithCancel(context.Background())
	chain, err := c.assemble(lifetime)
	if c.endDials = endDials; err != nil {
		endDials()
		return nil, fmt.Errorf("twinring: %w", err)
	}
	for _, warning := range c.cfg.warnings {
		c.cfg.Logger.Warn("twinring: " + warning)
	}
	c.chain = failover.New(chain)
	if c.wanted != nil && c.wanted.isDynamic() {
		c.lookups.Go(func() { c.wanted.follow(lifetime) })
	}
	c.rebuilder = cas.NewRebuilder(c.chain)
	c.dropIn = sync.OnceValue(func() *memcache.Client { return protocol.NewClient(backend{c}, 3*c.cfg.Timeout) })
	return c, nil
}

// Close cancels loads, finishes and settles writes, and stops every goroutine.
// After recent writes that takes about a timeout and a half. It never takes more
// than 30 timeouts: repairs that are left then go to other clients, through Redis.
func (c *Client) Close() error {
	defer c.lookups.Wait()
	defer c.endDials()
	c.chain.BeginClose()
	c.rebuilder.Close()
	return c.chain.Close()
}
