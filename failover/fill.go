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

// Fill stores a loaded value in every tier, or in none if a write has come
// between. It ends the reservation.
func (r *Reservation) Fill(value []byte, ttl time.Duration) {
	now := time.Now()
	item := &memcache.Item{Key: r.route.key, Value: value, Expiration: expiry.After(now, ttl)}
	if r.store(item, false); r.filled || !r.Binding() {
		loaded := reading{route: r.route, generation: r.generation}
		loaded.Result, loaded.Expires = Result{Value: value, Source: Origin}, expiry.Time(now, item.Expiration)
		r.local.keep(&loaded)
	}
}

// FillNoRow is Fill for a row that the origin lacks.
func (r *Reservation) FillNoRow(ttl time.Duration) {
	r.local.drop(&r.route)
	r.store(&memcache.Item{Key: r.route.key, Flags: marker.Flags, Value: marker.New(marker.NoRow, r.id), Expiration: expiry.After(time.Now(), ttl)}, true)
}

func (r *Reservation) store(item *memcache.Item, noRow bool) {
	if !r.Binding() {
		return
	}
	_ = r.writer.detach(context.Background(), func() { // once closed, the reservation just runs out
		r.writer.locks.with(r.route.key, func() {
			// A deciding Redis is filled last, so that waiters find the value in the rings.
			// It is therefore asked first whether the lease is still ours.
			valid := !r.DecidedByRedis() || r.renew(r.decider) == nil
			if r.refresh != nil {
				r.checkMirrorTokens()
			}
			if r.filled = valid && !r.defeated && !r.writer.isLeftBehind(r.route.placement) && r.swapAll(item, noRow); r.filled {
				if r.refresh != nil { // reads have gone on finding the old value, and may be about to keep it
					r.local.forget(&r.route)
					r.generation++
				}
				r.invalidator.noteWrite(&r.route)
				r.writer.noteWritten(r.route.placement, r.route.key)
				r.writer.awaitLeases(&r.route)
			}
			r.Release()
		})
	})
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

	order, filled := slices.Clone(r.route.written()), make([]*replica, 0, maxTiers+1)
	if r.decider.tier == Backup {
		order[0], order[1] = order[1], order[0]
	}
	for i, m := range order {
		a := d.attemptOn(m)
		a.receipt = r.swap(m, d.change, emptiesRings)
		switch {
		case a.err == nil:
			delete(r.held, m)
			filled = append(filled, m)
		case tier.Failed(a.err) && m != r.decider, isRefusal(a.err) && len(filled) > 0:
		default:
			if isRefusal(a.err) {
				r.refusal = a.err
			}
			if undoFill(d, order[:i+1]); len(without(filled, r.route.rings()[:1])) > 0 { // some mirror was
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
	if r.DecidedByRedis() && !r.owns(held) && errors.Is(outcome.err, memcache.ErrCacheMiss) { // its old value has expired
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
