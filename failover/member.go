package failover

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// A member is one server of the chain: a memcached node, or Redis.
type member struct {
	name  string
	tier  Source
	node  *ring.Node // nil for Redis
	spell func() *tier.Status
	// book lists the keys whose writes it has missed, which it must not answer for.
	// checks lists keys whose writes it took, but whose copies may yet differ.
	book, checks *journal.List
	warmFor      time.Duration

	surveyed      atomic.Pointer[tier.Status] // the spell in which the last survey began
	surveyedAgain chan struct{}
	seen          atomic.Uint64 // the incarnation that the pool knows it by
	emptied       atomic.Int64  // when it was last flushed to pay a debt, Unix nanoseconds
	missedWrites  atomic.Uint64

	// Only surveys use these.
	announced uint64
	indebted  bool
}

// distrust says why the member must not be believed about key, or returns nil.
// One that has just returned waits for a survey to tell what it missed.
func (m *member) distrust(key string) error {
	spell := m.spell()
	if spell.Err == nil && (m.surveyed.Load() != spell || m.book.Bypasses(key)) {
		return tier.Unavailable(behindError(m.name))
	}
	return spell.Err
}

// out reports whether the member answers for no key at all.
func (m *member) out() bool { return m.spell().Err != nil || len(m.book.PendingFlushes()) > 0 }

type behindError string

func (e behindError) Error() string { return string(e) + " has missed writes and awaits repair" }

func (m *member) incarnation() uint64 {
	if m.node == nil {
		return 0
	}
	return m.node.Identity().Incarnation
}

// warming reports whether the node lost its items so lately that its misses mean little.
func (m *member) warming() bool {
	if m.node == nil {
		return false
	}
	id, seen := m.node.Identity(), m.seen.Load()
	if (id.Restarted || seen != 0 && seen != id.Incarnation) && time.Since(id.Started) < m.warmFor {
		return true
	}
	emptied := m.emptied.Load()
	return emptied != 0 && time.Since(time.Unix(0, emptied)) < m.warmFor
}

// A route is a key's homes, in the order that reads try them.
type route struct {
	key     string
	rule    *Rule
	members [3]*member
	nRings  int
	redis   *member // nil if the key has no Redis copy
}

func (c *Chain) route(key string) (route, error) {
	if err := ring.CheckKey(key); err != nil {
		return route{}, err
	}
	rt := route{key: key, rule: c.cfg.Rule(key)}
	for i, r := range c.rings {
		if i > 0 && !rt.rule.Backup {
			break
		}
		home := r.Home(key)
		if home < 0 {
			return route{}, fmt.Errorf("twinring: the selector chose no known node: %w", memcache.ErrNoServers)
		}
		rt.members[i] = r.members[home]
		rt.nRings++
	}
	if rt.rule.Redis {
		rt.redis, rt.members[rt.nRings] = c.redis, c.redis
	}
	return rt, nil
}

func (rt *route) master() *member  { return rt.members[0] }
func (rt *route) rings() []*member { return rt.members[:rt.nRings] }

func (rt *route) tiers() []*member {
	if rt.redis == nil {
		return rt.rings()
	}
	return rt.members[:rt.nRings+1]
}

// in returns the key's home in one tier, or nil.
func (rt *route) in(source Source) *member {
	for _, m := range rt.tiers() {
		if m.tier == source {
			return m
		}
	}
	return nil
}
