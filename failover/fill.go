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
			stored = valid && !r.defeated && r.swapAll(item, noRow)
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
func (r *Reservation) swapAll(item *memcache.Item, noRow bool) bool {
	d := r.writer.newDelivery(&r.route)
	d.change = r.route.changeTo(item, d.began)
	d.change.strict = noRow
	emptiesRings := noRow && r.route.rule.Shared // other clients would take the marker for a value

	order, anyFilled := slices.Clone(r.route.replicas()), false
	if r.decider.tier == Backup {
		order[0], order[1] = order[1], order[0]
	}
	for i, m := range order {
		a := d.attemptOn(m)
		a.receipt = r.swap(m, d.change, emptiesRings)
		switch {
		case a.err == nil:
			delete(r.held, m)
			anyFilled = true
		case tier.Failed(a.err) && m != r.decider, isRefusal(a.err) && anyFilled:
		default:
			undoFill(d, order[:i+1])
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
	if !r.owns(held) && errors.Is(outcome.err, memcache.ErrCacheMiss) { // its old value has expired
		return m.swap(fill, snapshot{})
	}
	return outcome
}

func undoFill(d *delivery, replicas []*replica) {
	for _, m := range replicas {
		switch err := d.attemptOn(m).err; {
		case err == nil:
			d.reconciler.withdraw(m, d.route.key, digestOf(d.change.item))
		case errors.Is(err, tier.ErrOutcomeUnknown):
			m.missed.Record(d.route.key, true).Wait() // it may yet land
		}
	}
}
