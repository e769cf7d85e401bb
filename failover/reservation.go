package failover

import (
	"errors"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/marker"
	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// ReservationLife is how long a reservation lasts unless it is renewed.
// memcached's clock can take two seconds off it.
const ReservationLife = 5 * time.Second

// A Reservation is the right to fill a key. It holds a token in each tier, which
// any write or delete defeats, so that a slow load cannot undo one:
//
//  1. A reserves the key, and loads v1 from the origin.
//  2. Z changes the origin, and deletes the key.
//  3. A's tokens match nothing, so v1 is not stored.
//
// It is for one goroutine at a time.
type Reservation struct {
	chain      *Chain
	route      route
	id         uint64
	generation uint32

	decider *member // nil if no tier could grant it
	outage  error   // why not
	// holds follow the route's tiers. A ring's has our marker, or for a shared
	// key what the ring held instead.
	holds    [3]*holding
	defeated bool
}

// Reserve tries to reserve a missing key under id, which must not be zero. If
// that fails it returns the id that holds the key, or zero if the key has since
// been filled. With no tier to ask, it returns a reservation that binds no one.
func (c *Chain) Reserve(key string, id uint64) (r *Reservation, holder uint64, err error) {
	rt, err := c.route(key)
	if err != nil {
		return nil, 0, err
	}
	r = &Reservation{chain: c, route: rt, id: id, generation: c.Generation(key)}
	if holder, err = r.contend(); err != nil || holder != id {
		return nil, holder, err
	}
	if r.decider != nil {
		r.holdMirrors()
	}
	return r, id, nil
}

// Unreserved returns a reservation that binds no one and fills nothing.
func (c *Chain) Unreserved() *Reservation {
	return &Reservation{chain: c, route: route{rule: &Rule{}}}
}

// Generation changes whenever this process writes key, and at times when it has not.
func (c *Chain) Generation(key string) uint32 { return c.local.counter(key).Load() }

// Binding reports whether other processes know of the reservation.
func (r *Reservation) Binding() bool { return r.decider != nil }

// Outage says why no tier could grant the reservation, and is nil if one did.
func (r *Reservation) Outage() error { return r.outage }

// DecidedByRedis reports whether no ring vouches that the key is still missing.
func (r *Reservation) DecidedByRedis() bool { return r.decider != nil && r.decider.node == nil }

// contend has the first tier that answers choose between us and other loaders.
func (r *Reservation) contend() (holder uint64, err error) {
	rt := &r.route
	skipRings := rt.rule.Shared
	for i, m := range rt.tiers() {
		if m.node != nil && skipRings {
			continue
		}
		if err = m.distrust(rt.key); err != nil {
			continue
		}
		if m.node == nil {
			if holder, err = r.chain.store.Lease(rt.key, r.id, ReservationLife, redistier.IfFree); err != nil {
				continue
			}
			r.decider, r.holds[i] = m, &holding{}
			return holder, nil
		}
		var held holding
		if held, err = r.mark(m, holding{}); err != nil {
			// A full master still answers reads, so a value in the backup is no sign of a fill.
			skipRings = errors.Is(err, tier.ErrNoRoom)
			continue
		}
		if held.kind == marker.Lease {
			_, holder = marker.Parse(held.Flags, held.Value)
		}
		if holder == r.id && held.CasID == 0 {
			m.node.Do(ring.On(ring.Delete, rt.key))
			return 0, ErrCASDisabled
		}
		r.decider, r.holds[i] = m, &held
		return holder, nil
	}
	r.outage = tier.Unavailable(err)
	return r.id, nil
}

// mark swaps what m held for our marker, and returns what it holds afterwards.
func (r *Reservation) mark(m *member, held holding) (holding, error) {
	key := r.route.key
	item := &memcache.Item{Key: key, Flags: marker.Flags, Value: marker.New(marker.Lease, r.id), Expiration: int32(ReservationLife / time.Second)}
	replies := m.node.DoAll(nil, swapCommand(key, held, item), ring.On(ring.Inspect, key))
	if errors.Is(replies[0].Err, tier.ErrNoRoom) {
		return holding{}, replies[0].Err
	}
	return holdingOf(&replies[1]), ignoreMiss(replies[1].Err)
}

func (r *Reservation) owns(held holding) bool {
	kind, id := marker.Parse(held.Flags, held.Value)
	return kind == marker.Lease && id == r.id
}

// holdMirrors takes a token in the other tiers. A ring's old value gives way to
// a marker, since its token would die if it expired during the load.
func (r *Reservation) holdMirrors() {
	rt := &r.route
	for i, m := range rt.tiers() {
		switch {
		case m == r.decider:
		case m.node == nil:
			if _, err := r.chain.store.Lease(rt.key, r.id, ReservationLife, redistier.Always); err == nil {
				r.holds[i] = &holding{}
			}
		case rt.rule.Shared || r.DecidedByRedis():
			if held, err := r.chain.inspect(m, rt.key); err == nil {
				r.holds[i] = &held
			}
		default:
			held, err := r.mark(m, holding{})
			if err == nil && !r.owns(held) {
				if m.tier == Master { // its value may be a write that has yet to reach the decider
					m.node.Do(noticeOf(rt.key, absent))
				}
				held, err = r.mark(m, held)
			}
			if err == nil && held.CasID != 0 {
				r.holds[i], r.defeated = &held, r.defeated || !r.owns(held)
			}
		}
	}
}

// Renew extends the reservation. It swaps the markers, as a touch would extend
// whatever had replaced them.
func (r *Reservation) Renew() {
	for i, m := range r.route.tiers() {
		held := r.holds[i]
		switch {
		case held == nil || r.defeated:
		case m.node == nil:
			holder, err := r.chain.store.Lease(r.route.key, r.id, ReservationLife, redistier.IfOurs)
			r.defeated = err == nil && holder != r.id
		case r.owns(*held):
			if renewed, err := r.mark(m, *held); err == nil {
				*held, r.defeated = renewed, !r.owns(renewed)
			}
		}
	}
}

// Release gives the reservation up. A tier that cannot be told lets it run out.
func (r *Reservation) Release() {
	rt := &r.route
	for i, m := range rt.tiers() {
		switch held := r.holds[i]; {
		case held == nil:
		case m.node == nil:
			r.chain.store.Release(rt.key, r.id)
		case r.owns(*held):
			if r.chain.swap(rt, m, *held, nil) == nil && m != r.decider && !r.DecidedByRedis() {
				// Our marker may have replaced a write that was on its way to the decider.
				w := r.chain.newWritten(r.decider, r.decider.incarnation(), nil, time.Now())
				w.copiedTo = m
				r.chain.settling.add(rt.key, w)
			}
		}
		r.holds[i] = nil
	}
}
