package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/cas"
	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/guard"
	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/ring"
)

// Waiters says what Fetch gives callers while another is loading their key.
type Waiters = cas.Waiters

// The choices.
const (
	// WaitForLoad has them wait for the loaded value.
	WaitForLoad = cas.Wait
	// ServeOldCopy gives them the old copy at once, or else the fallback. With
	// neither, they wait.
	ServeOldCopy = cas.OldCopy
	// ServeFallback gives them the fallback at once.
	ServeFallback = cas.UseFallback
)

// A Policy says how the keys with a prefix are treated. A key follows the one
// with the longest prefix, and takes nothing from the others.
type Policy struct {
	// Prefix may be empty, to cover the keys that no other policy does.
	Prefix string
	// Name labels the policy in Stats. The default is the prefix, or "default".
	Name string

	// NoBackup and NoRedis keep the values out of those tiers.
	NoBackup, NoRedis bool
	// RedisTTL and MaxStale replace Config's, unless they are zero.
	RedisTTL, MaxStale time.Duration
	// LocalTTL, if not zero, serves values from this process's memory for that long. Other processes' writes are
	// heard of through Redis, typically within a timeout. Without that they go unseen meanwhile, as the item's own expiry does.
	LocalTTL time.Duration
	// Hedge, if not zero, asks the backup too when the master has not answered a read by then. Only a
	// hit can win, and its CasID then conflicts on the master. Update never hedges.
	Hedge time.Duration
	// NeverExpire has Set, Fetch and Update store with no expiry, for entries that
	// the backend's writes keep current.
	NeverExpire bool
	// Jitter spreads the TTLs given to Fetch, Warm and Update.
	Jitter Jitter

	// The rest concern Fetch, FetchMulti and Warm.

	// Shared is for keys that other clients read straight from the ring. No marker
	// is stored there, so those clients' deletes cannot stop a slow load. It needs
	// Redis, and while that is down nothing loaded is cached.
	Shared  bool
	Waiters Waiters
	// RefreshAhead, if not zero, has a fetch that hits in this last share of the value's life, or in its last 3 seconds, reload
	// it in the background. So the loader may run after its Fetch has returned. It needs memcached's meta commands.
	RefreshAhead float64
	// Fallback gives the value to serve when a load fails or is refused and there is
	// no old copy. It is not cached.
	Fallback func(ctx context.Context, key string) ([]byte, error)
	// Origin limits the loads of this process.
	Origin guard.Limits
	// LoadTimeout bounds a load, with its wait for the Origin limits. The default
	// is 30 seconds.
	LoadTimeout time.Duration
	// OffInOutage refuses loads of a key while neither ring can answer for it, or
	// while Redis is down if it is Shared.
	OffInOutage bool
	// AbsentTTL is how long a missing row is remembered, unless the key is written
	// or deleted. The default is 5 seconds; [Never] turns it off.
	AbsentTTL time.Duration
	// FilterCapacity, if not zero, turns on a Bloom filter sized for that many keys,
	// which [Client.Filter] returns. FilterErrorRate is the share of made-up keys that
	// pass it; the default is 0.01.
	FilterCapacity  uint
	FilterErrorRate float64
	// Cacheable, if not nil, says which keys are worth caching. The others are loaded
	// each time, within the Origin limits.
	Cacheable func(key string) bool
}

// Jitter keeps keys that were loaded together from expiring together. It never
// takes a TTL of up to 30 days past that line, nor gives an expiry to one of zero.
type Jitter struct {
	// Shorten takes up to this share off: 0.25 makes 8 hours uniform over 6 to 8.
	Shorten float64
	// AddMin and AddMax add a uniform time between the two.
	AddMin, AddMax time.Duration
}

func (j Jitter) apply(ttl time.Duration) time.Duration {
	if ttl == 0 || j == (Jitter{}) {
		return ttl
	}
	spread := ttl - time.Duration(rand.Float64()*j.Shorten*float64(ttl))
	spread += min(j.AddMin+rand.N(j.AddMax-j.AddMin+1), Uncapped-spread)
	if ttl <= expiry.MaxRelative {
		spread = min(spread, expiry.MaxRelative)
	}
	return max(spread, 1)
}

// shortest is the least that apply returns.
func (j Jitter) shortest(ttl time.Duration) time.Duration {
	return ttl - time.Duration(j.Shorten*float64(ttl)) + min(j.AddMin, max(expiry.MaxRelative-ttl, 0))
}

// Filter returns the Bloom filter of the policy that covers key, or nil if it has
// none. Build it with Rebuild, and Add the key of each row that is created.
func (c *Client) Filter(key string) *guard.Filter { return c.policies.of(key).Filter }

// A policy is a Policy ready for use.
type policy struct {
	name, prefix string
	neverExpire  bool
	cacheable    func(key string) bool
	jitter       Jitter
	refreshAhead float64
	rule         failover.Rule
	cas.Policy
	tally
}

func (p *policy) caches(key string) bool { return p.cacheable == nil || p.cacheable(key) }

// policies are sorted longest prefix first, and end with the empty one.
type policies []*policy

func (ps policies) of(key string) *policy {
	last := len(ps) - 1
	for _, p := range ps[:last] {
		if strings.HasPrefix(key, p.prefix) {
			return p
		}
	}
	return ps[last]
}

func compilePolicies(cfg Config, rdb redis.UniversalClient) (policies, error) {
	given := cfg.Policies
	if !slices.ContainsFunc(given, func(p Policy) bool { return p.Prefix == "" }) {
		given = append(slices.Clone(given), Policy{})
	}
	var compiled policies
	for _, p := range given {
		p.Name = cmp.Or(p.Name, strings.ToValidUTF8(p.Prefix, "?"), "default")
		next, err := p.compile(cfg, rdb)
		for _, other := range compiled {
			if other.prefix == p.Prefix || other.name == p.Name {
				err = fmt.Errorf("has the same name or prefix as policy %q", other.name)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("policy %q (%s%s or Config.Policies): %w", p.Name, policyPrefix, strings.ToUpper(p.Name), err)
		}
		compiled = append(compiled, next)
	}
	slices.SortStableFunc(compiled, func(a, b *policy) int { return len(b.prefix) - len(a.prefix) })
	return compiled, nil
}

func (p Policy) compile(cfg Config, rdb redis.UniversalClient) (*policy, error) {
	if err := p.check(rdb != nil, cfg.Timeout); err != nil {
		return nil, err
	}
	c := &policy{name: p.Name, prefix: p.Prefix, neverExpire: p.NeverExpire, cacheable: p.Cacheable, jitter: p.Jitter, refreshAhead: p.RefreshAhead}
	c.rule = failover.Rule{
		Name: p.Name, Backup: !p.NoBackup, Redis: !p.NoRedis, Shared: p.Shared, LocalTTL: p.LocalTTL, Hedge: p.Hedge, ReadsExpiry: p.RefreshAhead > 0,
		RedisTTL: cmp.Or(p.RedisTTL, cfg.RedisTTL), MaxStale: cmp.Or(p.MaxStale, cfg.MaxStale),
	}
	c.Waiters, c.Fallback, c.OffInOutage = p.Waiters, p.Fallback, p.OffInOutage
	c.Gate = guard.NewGate(p.Origin)
	c.LoadTimeout = cmp.Or(p.LoadTimeout, 30*time.Second)
	c.NoRowTTL = cmp.Or(p.AbsentTTL, 5*time.Second)
	c.TTL, c.Logger = p.Jitter.apply, cfg.Logger.With("policy", p.Name)
	if p.NeverExpire {
		c.TTL = func(time.Duration) time.Duration { return 0 }
	}
	var err error
	if p.FilterCapacity > 0 {
		// Clients agree on a prefix more surely than on a name.
		c.Filter, err = guard.NewFilter(rdb, cfg.Namespace, guard.FilterConfig{
			Name: p.Prefix + "*", Capacity: p.FilterCapacity, FalsePositiveRate: p.FilterErrorRate, Timeout: cfg.Timeout, Logger: cfg.Logger,
		})
	}
	return c, err
}

func (p Policy) check(hasRedis bool, timeout time.Duration) error {
	errs := []error{p.Origin.Validate()}
	require := func(ok bool, problem string) {
		if !ok {
			errs = append(errs, errors.New(problem))
		}
	}
	require(p.Prefix == "" || ring.CheckKey(p.Prefix) == nil, "no key can start with its prefix, which is too long or has a space or a control character")
	require(min(p.RedisTTL, p.LocalTTL, p.LoadTimeout, p.Hedge) >= 0 && min(p.MaxStale, p.AbsentTTL) >= Never, "a duration is negative")
	require(p.Hedge == 0 || !p.NoBackup, "hedge asks the backup, which its tiers leave out")
	require(p.Hedge < timeout, "hedge must be shorter than the timeout, after which the backup is asked anyway")
	require(p.LoadTimeout <= 24*time.Hour, "the load timeout is more than a day")
	require(p.Jitter.Shorten >= 0 && p.Jitter.Shorten < 1, "proportional jitter must be at least 0 and below 100%")
	require(p.Jitter.AddMin >= 0 && p.Jitter.AddMax >= p.Jitter.AddMin && p.Jitter.AddMax <= expiry.MaxRelative, "additive jitter must run from a shorter time to a longer, within 30 days")
	require(!p.NeverExpire || p.Jitter == Jitter{}, "jitter has no effect on entries that never expire")
	require(p.RefreshAhead >= 0 && p.RefreshAhead < 1, "refresh_ahead must be at least 0 and below 100%")
	require(!p.NeverExpire || p.RefreshAhead == 0, "refresh_ahead has no effect on entries that never expire")
	require(p.Waiters <= ServeFallback, "Waiters is not one of the three choices")
	require(p.Waiters != ServeFallback || p.Fallback != nil, "waiters cannot be given a default value without one (default=, or Fallback)")
	require(!p.Shared || hasRedis && !p.NoRedis, "shared keys need Redis, which holds their leases")
	require(p.FilterCapacity == 0 || hasRedis, "a Bloom filter needs Redis")
	require(p.FilterCapacity > 0 || p.FilterErrorRate == 0, "a filter's error rate has no effect without its capacity")
	return errors.Join(errs...)
}
