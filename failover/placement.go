package failover

import (
	"fmt"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/ring"
)

// maxTiers is the most replicas that one key can be read from.
const maxTiers = 3

// A serverSet is the replicas of one list.
type serverSet struct {
	replicas []*replica
	home     func(key string) int // an index into replicas, or -1
	// These are set only where lists can change.
	list List
	ids  []int
}

// homeOf returns nil if the list has no place for key.
func (s *serverSet) homeOf(key string) *replica {
	if len(s.replicas) > 0 {
		if i := s.home(key); i >= 0 {
			return s.replicas[i]
		}
	}
	return nil
}

// tierServers are the replicas of one tier.
type tierServers struct {
	source  Source
	serving serverSet
	// standby is the other list of a ring that is moving. It is written, and never read.
	standby serverSet
}

// A placement says where keys are. It is never changed, only replaced, so a call
// that has its route is not affected by a new one.
type placement struct {
	tiers []tierServers // in the order that reads try them
	// generation counts this process's placements.
	generation uint64
	// membership is what it was made from, and nil for the lists that this process was started with.
	membership *journal.Membership
	// heldSince is when conditional writes on moving keys began to wait for the switch, and zero unless they do.
	heldSince time.Time
}

// place replaces the placement. A new replica is read once a survey has covered it.
// One that is left out is for the caller to close.
func (p *pool) place(next placement) {
	if last := p.placement.Load(); last != nil {
		next.generation = last.generation + 1
	}
	p.placement.Store(&next)
}

func (pl *placement) phase() journal.Phase {
	if pl.membership == nil {
		return journal.Stable
	}
	return pl.membership.Phase
}

// moving returns the ring that a move is changing, or nil.
func (pl *placement) moving() *tierServers {
	for i := range pl.tiers {
		if pl.membership != nil && pl.tiers[i].source.String() == pl.membership.Moving {
			return &pl.tiers[i]
		}
	}
	return nil
}

func (pl *placement) hasStandbyIn(source Source) bool {
	t := pl.moving()
	return t != nil && t.source == source && len(t.standby.replicas) > 0
}

// homesID is the same in every client for as long as every key is read and written alike. It is empty for fixed lists.
func (pl *placement) homesID() string {
	switch m := pl.membership; {
	case m == nil:
		return ""
	case writesStandby(m.Phase):
		return fmt.Sprintln(m.Born, m.Epoch, m.Began)
	default:
		return fmt.Sprintln(m.Born, m.Epoch)
	}
}

// serving lists the replicas that are read.
func (pl *placement) serving() (all []*replica) {
	for i := range pl.tiers {
		all = append(all, pl.tiers[i].serving.replicas...)
	}
	return all
}

// replicas also has those that are only written.
func (pl *placement) replicas() (all []*replica) {
	for i := range pl.tiers {
		t := &pl.tiers[i]
		all = append(all, t.serving.replicas...)
		for _, m := range t.standby.replicas {
			if !slices.Contains(t.serving.replicas, m) {
				all = append(all, m)
			}
		}
	}
	return all
}

// isStray reports whether a move has left m with no part in key, whatever the key's rule.
func (pl *placement) isStray(key string, m *replica) bool {
	return pl.membership != nil && !slices.ContainsFunc(pl.tiers, func(t tierServers) bool {
		return t.source == m.tier && (t.serving.homeOf(key) == m || t.standby.homeOf(key) == m)
	})
}

func (p *pool) replicas() []*replica { return p.placement.Load().replicas() }

func (p *pool) serving() []*replica { return p.placement.Load().serving() }

// replicasOf lists those of a tier that are read.
func (p *pool) replicasOf(source Source) []*replica {
	return slices.DeleteFunc(p.serving(), func(m *replica) bool { return m.tier != source })
}

func (p *pool) hasOneTier() bool { return len(p.placement.Load().tiers) == 1 }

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
	placement *placement
	homes     [maxTiers + 1]*replica // an array, so that a read allocates nothing for it
	n, nRings int
	// standby is the key's home in the other list of a ring that is moving, and nil if that is the same node. It follows the n homes.
	standby *replica
}

func (p *pool) route(key string) (route, error) {
	if err := ring.CheckKey(key); err != nil {
		return route{}, err
	}
	return p.placement.Load().route(key, p.cfg.Rule(key))
}

func (pl *placement) route(key string, rule *Rule) (route, error) {
	rt := route{key: key, rule: rule, placement: pl}
	for i := range pl.tiers {
		t := &pl.tiers[i]
		if t.source == Backup && !rule.Backup || t.source == Redis && !rule.Redis {
			continue
		}
		home := t.serving.homeOf(key)
		if standby := t.standby.homeOf(key); standby != nil && standby != home {
			rt.standby = standby
		}
		switch {
		case home != nil:
			rt.homes[rt.n] = home
			if rt.n++; home.can.decide {
				rt.nRings++
			}
		case t.source == Master || len(t.serving.replicas) > 0: // otherwise a backup ring is being added or removed
			return route{}, fmt.Errorf("twinring: no known node is the key's home: %w", memcache.ErrNoServers)
		}
	}
	rt.homes[rt.n] = rt.standby
	return rt, nil
}

// current returns rt, or the key's route in the placement that has replaced rt's.
func (p *pool) current(rt *route) *route {
	if pl := p.placement.Load(); pl != rt.placement {
		if next, err := pl.route(rt.key, rt.rule); err == nil {
			return &next
		}
	}
	return rt
}

// replicas are those that may be read, and written has the standby too.
func (rt *route) replicas() []*replica { return rt.homes[:rt.n] }
func (rt *route) written() []*replica {
	if rt.standby != nil {
		return rt.homes[:rt.n+1]
	}
	return rt.homes[:rt.n]
}
func (rt *route) rings() []*replica   { return rt.homes[:rt.nRings] }
func (rt *route) master() *replica    { return rt.homes[0] }
func (rt *route) mirrors() []*replica { return rt.written()[min(rt.n, 1):] }

// isHeld reports whether the key is about to switch homes, so that neither may decide a write.
func (rt *route) isHeld() bool { return rt.standby != nil && !rt.placement.heldSince.IsZero() }

// isHeldFor reports whether that keeps m from deciding. A master still may, while the backup ring moves.
func (rt *route) isHeldFor(m *replica) bool { return rt.isHeld() && rt.standby.tier <= m.tier }

// in returns the replica that the key is read from in one tier, if it has one there.
func (rt *route) in(source Source) (*replica, bool) {
	for _, m := range rt.replicas() {
		if m.tier == source {
			return m, true
		}
	}
	return nil, false
}

// ringsOnly returns the route without the replicas that give no tokens. It is only for reading.
func (rt route) ringsOnly() route {
	rt.n, rt.standby = rt.nRings, nil
	return rt
}
