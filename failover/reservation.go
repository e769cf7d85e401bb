package failover

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/expiry"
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
	writer     *writer
	local      *local
	route      route
	id         uint64
	generation uint32 // of the key in the local tier

	decider  *replica // nil if no tier could grant it
	outage   error    // why not
	defeated bool
	refusal  error // of the fill
	*tokens        // by pointer, which keeps a Reservation comparable
}

// tokens has what each replica held when we last took its token: our lease or,
// where a ring got no marker, whatever was there.
type tokens struct{ held map[*replica]snapshot }

// Reserve tries to reserve a missing key under id, which must not be zero. If
// that fails it returns the id that holds the key, or zero if the key has since
// been filled. With no tier to ask, it returns a reservation that binds no one.
func (c *Chain) Reserve(key string, id uint64) (r *Reservation, holder uint64, err error) {
	rt, err := c.pool.route(key)
	if err != nil {
		return nil, 0, err
	}
	p := c.pool
	r = &Reservation{writer: c.writer, local: c.local, route: rt, id: id, generation: c.Generation(key), tokens: &tokens{make(map[*replica]snapshot)}}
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
	// A move waits for the reservation, unless it has taken a step before we could tell it so.
	if p.registration.noteReserved(r); !r.takeOtherTokens() || p.placement.Load() != r.route.placement || p.hasSlept() {
		r.Release()
		return nil, 0, nil
	}
	return r, id, nil
}

// Unreserved returns a reservation that binds no one and fills nothing.
func (c *Chain) Unreserved() *Reservation {
	return &Reservation{local: c.local, route: route{rule: &Rule{}}, tokens: &tokens{}}
}

// Generation changes whenever this process writes key, and at times when it has not.
func (c *Chain) Generation(key string) uint32 { return c.local.counter(key).Load() }

// Binding reports whether other processes know of the reservation.
func (r *Reservation) Binding() bool { return r.decider != nil }

// Outage says why no tier could grant the reservation, and is nil if one did.
func (r *Reservation) Outage() error { return r.outage }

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
// die during the load. Any other stays until the fill, or this could happen:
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
			if err == nil && !r.owns(held) && (!held.isValue() || held.expiresSoon()) {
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
}

// Fill stores a loaded value in every tier, or in none if a write has come
// between. It ends the reservation.
func (r *Reservation) Fill(value []byte, ttl time.Duration) {
	now := time.Now()
	item := &memcache.Item{Key: r.route.key, Value: value, Expiration: expiry.After(now, ttl)}
	if r.store(item, false) || !r.Binding() {
		loaded := reading{route: r.route, expires: expiry.Time(now, item.Expiration), generation: r.generation}
		loaded.Result = Result{Value: value, Source: Origin}
		r.local.keep(&loaded)
	}
}

// FillNoRow is Fill for a row that the origin lacks.
func (r *Reservation) FillNoRow(ttl time.Duration) {
	r.local.drop(&r.route)
	r.store(&memcache.Item{Key: r.route.key, Flags: marker.Flags, Value: marker.New(marker.NoRow, r.id), Expiration: expiry.After(time.Now(), ttl)}, true)
}

func (r *Reservation) store(item *memcache.Item, noRow bool) (stored bool) {
	if !r.Binding() {
		return false
	}
	_ = r.writer.detach(context.Background(), func() { // once closed, the reservation just runs out
		r.writer.locks.with(r.route.key, func() {
			// A deciding Redis is filled last, so that waiters find the value in the rings.
			// It is therefore asked first whether the lease is still ours.
			valid := !r.DecidedByRedis() || r.renew(r.decider) == nil
			if stored = valid && !r.defeated && !r.writer.isLeftBehind(r.route.placement) && r.swapAll(item, noRow); stored {
				r.writer.noteWritten(r.route.placement, r.route.key)
				r.writer.awaitLeases(&r.route)
			}
			r.Release()
		})
	})
	return stored
}

// swapAll fills the replicas, the decider's ring first. A conflict in any of them
// means that a write has come between, even one that the others have not seen.
// The decider must also answer, as it may be the only one to have seen a write.
//
// A fill is not confirmed, however slow: it may lose to any write, and changes only what it
// has reserved. Nor does it clear journal entries, which may be newer than the load.
//
// Once a mirror's fill is undone, the mirrors are checked. A repair may have given our value to the master, or:
//
//  1. Z's Set reaches the backup, and we take its token there.
//  2. Z's Set reaches Redis. We fill both rings, fail on Redis, and empty the rings again.
//  3. Z's Set reaches the master, where Z finds nothing to settle. The backup is left without it.
func (r *Reservation) swapAll(item *memcache.Item, noRow bool) bool {
	d := r.writer.newDelivery(&r.route)
	defer d.release()
	d.change.item, d.change.strict = item, noRow
	d.generation = d.placement.Load().generation // or the fills of earlier loads would keep a hold from ever being settled
	emptiesRings := noRow && r.route.rule.Shared // other clients would take the marker for a value

	order, anyFilled, mirrorFilled := slices.Clone(r.route.written()), false, false
	if r.decider.tier == Backup {
		order[0], order[1] = order[1], order[0]
	}
	for i, m := range order {
		a := d.attemptOn(m)
		a.receipt = r.swap(m, d.change, emptiesRings)
		switch {
		case a.err == nil:
			delete(r.held, m)
			anyFilled, mirrorFilled = true, mirrorFilled || m != r.route.master()
		case tier.Failed(a.err) && m != r.decider, isRefusal(a.err) && anyFilled:
		default:
			if isRefusal(a.err) {
				r.refusal = a.err
			}
			if undoFill(d, order[:i+1]); mirrorFilled {
				for _, mirror := range r.route.mirrors() {
					d.reconciler.fillLater(r.route.key, mirror)
				}
			}
			return false
		}
	}
	if d.journalMisses() != nil {
		return false
	}
	if !emptiesRings {
		d.settleLater()
	}
	return true
}

func (r *Reservation) swap(m *replica, fill change, emptiesRings bool) receipt {
	held, ok := r.held[m]
	switch {
	case !ok:
		return receipt{err: tier.Unavailable(behindError(m.name))}
	case emptiesRings && !m.can.leaseBesideItem:
		return receipt{err: ignoreMiss(m.replace(change{key: fill.key}, held))}
	}
	outcome := m.swap(fill, held)
	if r.avoidsMarkers() && !r.owns(held) && errors.Is(outcome.err, memcache.ErrCacheMiss) { // its old value has expired
		return m.swap(fill, snapshot{})
	}
	return outcome
}

// undoFill takes the value back from the replicas that were sent it. A move may have taken it further:
//
//  1. We fill the old home, and are paused until our lease on the backup has run out.
//  2. A move copies the value to the new home.
//  3. We fail to fill the backup, and empty the old home. Only the new one has the value.
func undoFill(d *delivery, replicas []*replica) {
	rt, digest := d.route, digestOf(d.change.item)
	for _, m := range replicas {
		switch err := d.attemptOn(m).err; {
		case err == nil:
			if d.reconciler.withdraw(m, rt.key, digest); rt.standby != nil && rt.standby.tier == m.tier {
				d.reconciler.withdraw(rt.standby, rt.key, digest)
			}
		case errors.Is(err, tier.ErrOutcomeUnknown):
			m.missed.Record(rt.key, true).Wait() // it may yet land
		}
	}
	if d.isLeftBehind(rt.placement) {
		d.reconciler.checkMirrors(d.current(rt))
	}
}
