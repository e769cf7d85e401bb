package failover

import (
	"context"
	"errors"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/marker"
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
	r.store(&memcache.Item{Key: r.route.key, Flags: marker.Flags, Value: marker.New(marker.NoRow, r.id), Expiration: expiry.After(time.Now(), ttl)}, true)
}

func (r *Reservation) store(item *memcache.Item, noRow bool) (stored bool) {
	if r.Binding() {
		_ = r.chain.detach(context.Background(), func() { // once closed, the reservation just runs out
			r.chain.turns.alone(r.route.key, func() {
				if r.DecidedByRedis() {
					r.Renew() // Redis is filled last, so that waiters find the value, but is asked first
				}
				stored = !r.defeated && r.swapAll(item, noRow)
				r.Release()
			})
		})
	}
	return stored
}

// swapAll fills the tiers, the decider's ring first. A refusal by any of them
// means that a write has come between, even one that the others have not seen.
func (r *Reservation) swapAll(item *memcache.Item, noRow bool) bool {
	c, rt := r.chain, &r.route
	d := delivery{chain: c, route: rt, began: time.Now()} // it clears no journal entries, which may be newer than the load
	var filled []*member
	for _, i := range r.order() {
		m, held := rt.members[i], r.holds[i]
		switch {
		case held == nil:
			d.errs[i] = tier.Unavailable(behindError(m.name))
		case m.node == nil:
			d.errs[i] = c.store.Fill(rt.key, r.id, recordOf(item, d.began, noRow), rt.rule.RedisTTL)
		case noRow && rt.rule.Shared:
			d.errs[i] = ignoreMiss(c.swap(rt, m, *held, nil))
		default:
			d.errs[i] = m.node.Do(swapCommand(rt.key, *held, item)).Err
			if !r.owns(*held) && errors.Is(d.errs[i], memcache.ErrCacheMiss) { // its old value has expired
				d.errs[i] = m.node.Do(swapCommand(rt.key, holding{}, item)).Err
			}
		}
		err := d.errs[i]
		noRoom := errors.Is(err, ring.ErrTooLarge) || errors.Is(err, tier.ErrNoRoom)
		switch {
		case err == nil:
			r.holds[i], filled = nil, append(filled, m)
		case errors.Is(err, tier.ErrOutcomeUnknown):
			filled = append(filled, m)
		case !tier.Failed(err) && (!noRoom || len(filled) == 0):
			for _, m := range filled {
				c.withdraw(rt, m, digestOf(item.Flags, item.Value))
			}
			return false
		}
	}
	if noRow && rt.rule.Shared {
		return d.journalMisses() == nil
	}
	return d.finish(item) == nil
}

// order lists the tiers' positions, with a deciding backup before the master.
func (r *Reservation) order() []int {
	order := []int{0, 1, 2}[:len(r.route.tiers())]
	if r.decider.tier == Backup {
		order[0], order[1] = 1, 0
	}
	return order
}
