package failover

import (
	"context"
	"errors"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/marker"
	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// Fill stores a loaded value in every tier, or in none if a write has come
// between. It ends the reservation.
func (r *Reservation) Fill(value []byte, ttl time.Duration) {
	now := time.Now()
	item := &memcache.Item{Key: r.route.key, Value: value, Expiration: expiry.After(now, ttl)}
	if r.store(item, false) || !r.Binding() {
		loaded := reading{route: r.route, expires: expiry.Time(now, item.Expiration)}
		loaded.Result = Result{Value: value, Source: Origin}
		r.chain.local.keep(&loaded, r.generation)
	}
}

// FillNoRow is Fill for a row that the origin lacks.
func (r *Reservation) FillNoRow(ttl time.Duration) {
	r.chain.local.drop(&r.route)
	r.store(&memcache.Item{Key: r.route.key, Flags: marker.Flags, Value: marker.New(marker.NoRow, r.id), Expiration: expiry.After(time.Now(), ttl)}, true)
}

func (r *Reservation) store(item *memcache.Item, noRow bool) (stored bool) {
	if r.Binding() {
		_ = r.chain.detach(context.Background(), func() { // once closed, the reservation just runs out
			r.chain.turns.alone(r.route.key, func() {
				stored = r.stands() && r.swapAll(item, noRow)
				r.Release()
			})
		})
	}
	return stored
}

// stands reports whether a fill is worth trying. A deciding Redis is filled last,
// so that waiters find the value, and so is asked first.
func (r *Reservation) stands() bool {
	if r.defeated || !r.DecidedByRedis() {
		return !r.defeated
	}
	holder, err := r.chain.store.Lease(r.route.key, r.id, ReservationLife, redistier.IfOurs)
	return err == nil && holder == r.id
}

// swapAll fills the tiers, the decider's ring first. A refusal by any of them
// means that a write has come between, even one that the others have not seen.
// The decider must also answer, as it may be the only one to have seen a write.
func (r *Reservation) swapAll(item *memcache.Item, noRow bool) bool {
	c, rt := r.chain, &r.route
	d := delivery{chain: c, route: rt, began: time.Now()} // it clears no journal entries, which may be newer than the load
	order, anyFilled := r.order(), false
	for n, i := range order {
		m, held := rt.members[i], r.holds[i]
		switch {
		case held == nil:
			d.errs[i] = tier.Unavailable(behindError(m.name))
		case m.node == nil:
			d.errs[i] = c.store.Fill(rt.key, r.id, recordOf(item, d.began, noRow), rt.rule.RedisTTL)
		case noRow && rt.rule.Shared:
			d.errs[i] = ignoreMiss(c.swap(rt, m, *held, nil))
		default:
			reply := m.node.Do(swapCommand(rt.key, *held, item))
			if !r.owns(*held) && errors.Is(reply.Err, memcache.ErrCacheMiss) { // its old value has expired
				reply = m.node.Do(swapCommand(rt.key, holding{}, item))
			}
			d.errs[i], d.incarnations[i] = reply.Err, reply.Incarnation
		}
		err := d.errs[i]
		noRoom := errors.Is(err, ring.ErrTooLarge) || errors.Is(err, tier.ErrNoRoom)
		switch {
		case err == nil:
			r.holds[i], anyFilled = nil, true
		case tier.Failed(err) && m != r.decider, noRoom && anyFilled:
		default:
			r.takeBack(item, &d, order[:n+1])
			return false
		}
	}
	if noRow && rt.rule.Shared {
		return d.journalMisses() == nil
	}
	// A fill needs no confirming: it may lose to anything, and changed only what it had reserved.
	if d.journalMisses() != nil {
		return false
	}
	d.settleLater(item)
	return true
}

// takeBack undoes a fill in the tiers at some positions.
func (r *Reservation) takeBack(item *memcache.Item, d *delivery, positions []int) {
	for _, i := range positions {
		switch m := r.route.members[i]; {
		case d.errs[i] == nil:
			r.chain.withdraw(&r.route, m, digestOf(item.Flags, item.Value))
		case errors.Is(d.errs[i], tier.ErrOutcomeUnknown):
			m.book.Record(item.Key, true).Wait() // it may yet land
		}
	}
}

// order lists the tiers' positions, with a deciding backup before the master.
func (r *Reservation) order() []int {
	order := []int{0, 1, 2}[:len(r.route.tiers())]
	if r.decider.tier == Backup {
		order[0], order[1] = 1, 0
	}
	return order
}
