package failover

import (
	"fmt"
	"slices"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/ring"
)

// maxTiers is the most replicas that one key can have.
const maxTiers = 3

// tierServers are the replicas of one tier.
type tierServers struct {
	source   Source
	replicas []*replica
	home     func(key string) int // an index into replicas, or -1
	abandon  func()               // makes every call fail at once, from now on
	close    func() error
}

// A placement lists the tiers in the order that reads try them. It is never changed,
// only replaced, so a call that has its route is not affected by a new one.
type placement []*tierServers

// place replaces the placement. A new replica is read once a survey has covered it.
// A tier that is left out is for the caller to close.
func (p *pool) place(next placement) { p.placement.Store(&next) }

func (p *pool) replicas() (all []*replica) {
	for _, t := range *p.placement.Load() {
		all = append(all, t.replicas...)
	}
	return all
}

func (p *pool) replicasOf(source Source) []*replica {
	return slices.DeleteFunc(p.replicas(), func(m *replica) bool { return m.tier != source })
}

func (p *pool) hasOneTier() bool { return len(*p.placement.Load()) == 1 }

// named finds a server by its name or its address.
func (p *pool) named(name string) (*replica, error) {
	for _, m := range p.replicas() {
		if name != "" && (m.name == name || m.Addr() == name) {
			return m, nil
		}
	}
	return nil, fmt.Errorf("twinring: no server is named %q", name)
}

// A route is one key's replicas, in the order that reads try them: the rings' come first.
type route struct {
	key       string
	rule      *Rule
	homes     [maxTiers]*replica // an array, so that a read allocates nothing for it
	n, nRings int
}

func (p *pool) route(key string) (route, error) {
	if err := ring.CheckKey(key); err != nil {
		return route{}, err
	}
	rt := route{key: key, rule: p.cfg.Rule(key)}
	for _, t := range *p.placement.Load() {
		if t.source == Backup && !rt.rule.Backup || t.source == Redis && !rt.rule.Redis {
			continue
		}
		home := t.home(key)
		if home < 0 {
			return route{}, fmt.Errorf("twinring: the selector chose no known node: %w", memcache.ErrNoServers)
		}
		rt.homes[rt.n] = t.replicas[home]
		if rt.n++; t.replicas[home].can.decide {
			rt.nRings++
		}
	}
	return rt, nil
}

func (rt *route) replicas() []*replica { return rt.homes[:rt.n] }
func (rt *route) rings() []*replica    { return rt.homes[:rt.nRings] }
func (rt *route) master() *replica     { return rt.homes[0] }
func (rt *route) mirrors() []*replica  { return rt.homes[1:rt.n] }

// in returns the key's replica in one tier, if it has one there.
func (rt *route) in(source Source) (*replica, bool) {
	for _, m := range rt.replicas() {
		if m.tier == source {
			return m, true
		}
	}
	return nil, false
}

// ringsOnly returns the route without the replicas that give no tokens.
func (rt route) ringsOnly() route {
	rt.n = rt.nRings
	return rt
}
