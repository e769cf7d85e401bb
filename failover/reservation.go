package failover

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twinring/twinring/internal/marker"
	"github.com/twinring/twinring/internal/tier"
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
	writer      *writer
	local       *local
	invalidator *invalidator
	route       route
	id          uint64
	generation  uint32 // of the key in the local tier

	decider  *replica // nil if no tier could grant it
	outage   error    // why not
	defeated bool
	filled   bool
	refusal  error         // of the fill
	refresh  *refreshLease // nil unless the key has a value, which the fill is to replace
	*tokens                // by pointer, which keeps a Reservation comparable
}

// tokens has what each replica held when we last took its token: our lease or,
// where a ring got no marker, whatever was there.
type tokens struct{ held map[*replica]snapshot }

// Reserve tries to reserve a missing key under id, which must not be zero. If
// that fails it returns the id that holds the key, or zero if the key has since
// been filled. With no tier to ask, it returns a reservation that binds no one.
func (c *Chain) Reserve(key string, id uint64) (r *Reservation, holder uint64, err error) {
	if r, err = c.newReservation(key, id); err != nil {
		return nil, 0, err
	}
	if holder, err = r.contend(); err != nil || holder != id {
		return nil, holder, err
	}
	if !r.Binding() {
		return r, id, nil
	}
	if holder = r.contendOnStandby(); holder != id {
		r.Release()
		return nil, holder, nil
	}
	if !r.complete() {
		return nil, 0, nil
	}
	return r, id, nil
}

func (c *Chain) newReservation(key string, id uint64) (*Reservation, error) {
	rt, err := c.pool.route(key)
	return &Reservation{
		writer: c.writer, local: c.local, invalidator: c.invalidator,
		route: rt, id: id, generation: c.Generation(key), tokens: &tokens{make(map[*replica]snapshot)},
	}, err
}

// complete takes the tokens of the replicas besides the decider. If it cannot, it releases r and reports false.
func (r *Reservation) complete() bool {
	p := r.writer.pool
	// A move waits for the reservation, unless it has taken a step before we could tell it so.
	if p.registration.noteReserved(r); !r.takeOtherTokens() || p.placement.Load() != r.route.placement || p.hasSlept() {
		r.Release()
		return false
	}
	return true
}

// Unreserved returns a reservation that binds no one and fills nothing.
func (c *Chain) Unreserved() *Reservation {
	return &Reservation{local: c.local, route: route{rule: &Rule{}}, tokens: &tokens{}}
}

// Generation changes whenever this process writes key or hears of a write to it, and at times when it has not.
func (c *Chain) Generation(key string) uint32 { return c.local.counter(key).Load() }

// Binding reports whether other processes know of the reservation.
func (r *Reservation) Binding() bool { return r.decider != nil }

// Outage says why no tier could grant the reservation, and is nil if one did.
func (r *Reservation) Outage() error { return r.outage }

// Filled reports whether the fill was stored.
func (r *Reservation) Filled() bool { return r.filled }

// Refusal says why the fill was not stored, if that is because the value was too large or the server full.
func (r *Reservation) Refusal() error { return r.refusal }

// DecidedByRedis reports whether no ring has confirmed that the key is still missing.
func (r *Reservation) DecidedByRedis() bool { return r.Binding() && r.decider.tier == Redis }

func (r *Reservation) owns(held snapshot) bool {
	return held.kind == marker.Lease && held.lease == r.id
}

// contend has the first replica that answers choose between us and other loaders.
func (r *Reservation) contend() (holder uint64, err error) {
	key, noMarkers := r.route.key, r.route.rule.Shared
	for _, m := range r.route.replicas() {
		if noMarkers && !m.can.leaseBesideItem {
			continue
		}
		lastResort := !slices.ContainsFunc(r.route.rings(), func(other *replica) bool { return other != m && !other.isDown() })
		if err = m.readableOnAsking(context.Background(), key, lastResort); err != nil {
			continue
		}
		var held snapshot
		if held, err = m.lease(key, r.id, snapshot{}); err != nil {
			// A full master still answers reads, so a value in the backup is no sign of a fill.
			noMarkers = noMarkers || errors.Is(err, tier.ErrNoRoom)
			continue
		}
		if m.isDistrusted() {
			err = suspectError(m.name)
			continue
		}
		if r.owns(held) && held.CasID == 0 {
			_ = m.replace(change{key: key}, held) // otherwise the marker runs out
			return 0, ErrCASDisabled
		}
		r.decider, r.held[m] = m, held
		return held.lease, nil
	}
	r.outage = tier.Unavailable(err)
	return r.id, nil
}

// contendOnStandby is for a key that is about to switch homes. Other loaders may be going by either, so we have to win on both.
func (r *Reservation) contendOnStandby() (holder uint64) {
	if r.route.isHeldFor(r.decider) && !r.avoidsMarkers() {
		if held, err := r.route.standby.lease(r.route.key, r.id, snapshot{}); err == nil && held.kind == marker.Lease {
			r.held[r.route.standby] = held
			return held.lease
		}
	}
	return r.id
}

// takeOtherTokens covers the replicas besides the decider. It reports false if the key only
// seemed to be missing, because the decider missed its value.
//
// A ring's value gives way to a marker only if it is about to expire, when its token would
// die during the load, and never for a refresh. Any other stays until the fill, or this could happen:
//
//  1. Z's write reaches the backup, and our marker replaces it.
//  2. Z's write reaches the master, but too late for Z to hear of it.
//  3. The master is repaired from the backup, and the write is gone.
func (r *Reservation) takeOtherTokens() bool {
	for _, m := range r.route.written() {
		switch key := r.route.key; {
		case m == r.decider:
		case r.avoidsMarkers() && !m.can.leaseBesideItem:
			if held, err := m.inspect(key); err == nil {
				r.held[m] = held
			}
		default:
			held, err := m.lease(key, r.id, snapshot{})
			if held.isValue() && !r.decider.missed.Clean(key) {
				return false
			}
			if err == nil && !r.owns(held) && (!held.isValue() || held.expiresSoon() && r.refresh == nil) {
				held, err = m.lease(key, r.id, held)
				r.defeated = r.defeated || err == nil && held.CasID != 0 && !r.owns(held)
			}
			if err == nil && held.CasID != 0 {
				r.held[m] = held
			}
		}
	}
	return true
}

func (r *Reservation) avoidsMarkers() bool { return r.route.rule.Shared || r.DecidedByRedis() }

// Renew extends the reservation.
func (r *Reservation) Renew() {
	if len(r.held) > 0 {
		r.writer.registration.noteReserved(r)
	}
	for m := range r.held {
		_ = r.renew(m) // a lease outlasts several failed renewals
	}
	if r.refresh != nil {
		r.refresh.renew()
	}
}

func (r *Reservation) renew(m *replica) error {
	if r.defeated || !r.owns(r.held[m]) {
		return nil
	}
	held, err := m.lease(r.route.key, r.id, r.held[m])
	if err == nil {
		r.held[m], r.defeated = held, !r.owns(held)
	}
	return err
}

// Release gives the reservation up. A tier that cannot be told lets it run out.
func (r *Reservation) Release() {
	for _, m := range r.route.written() {
		if r.owns(r.held[m]) {
			_ = m.replace(change{key: r.route.key}, r.held[m])
		}
	}
	if clear(r.held); r.Binding() {
		r.writer.registration.noteReleased(r)
	}
	if r.refresh != nil {
		r.refresh.shorten()
	}
}
