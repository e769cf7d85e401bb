package failover

import (
	"context"
	"errors"
	"slices"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// ErrCASDisabled means that a node was started with -C, and so gives no tokens.
var ErrCASDisabled = errors.New("twinring: memcached has CAS disabled; restart it without -C")

// decide has a group of conditional writes decided, in order, by the node that
// answers a read of their key, and mirrors the outcome.
func (c *Chain) decide(rt *route, group []*op) {
	var err error
	for range 4 {
		var again bool
		if again, err = c.tryDecide(rt, group); !again {
			break
		}
	}
	if err != nil {
		for _, o := range group {
			o.Err = err
		}
	}
}

// tryDecide says to try again only if none of the group's commands was sent.
func (c *Chain) tryDecide(rt *route, group []*op) (again bool, err error) {
	r, again := c.readToDecide(rt, slices.ContainsFunc(group, (*op).heedsRedis))
	switch {
	case r.decider == nil:
		return false, r.Outage
	case again:
		return true, tier.Unavailable(behindError(r.decider.name))
	case answerFromRead(r, group):
		return false, nil
	}
	if err := c.prepare(r); err != nil {
		return true, tier.Unavailable(err)
	}

	commands := make([]ring.Command, len(group), len(group)+1)
	for i, o := range group {
		commands[i] = o.Command
	}
	if group[0].kind != touching && (len(group) > 1 || !group[0].storesWholeItem()) {
		commands = append(commands, ring.On(ring.Inspect, rt.key))
	}
	// A node that has restarted since the read would decide without the item:
	//
	//  1. We read a counter from the master.
	//  2. The master restarts, empty.
	//  3. Our increment misses there, though the backup has the counter.
	commands[0].OnlyOn = r.incarnations[r.decider.tier-Master]
	d := c.newDelivery(rt, r.decider)
	replies := r.decider.node.DoAll(nil, commands...)
	if err := replies[len(replies)-1].Err; tier.Failed(err) {
		if errors.Is(err, tier.ErrUnavailable) {
			return true, err
		}
		c.settleDoubt(r.key, r.decider)
		return false, err
	}
	d.incarnations[slices.Index(rt.rings(), r.decider)] = replies[0].Incarnation

	var changes []*op
	for i, o := range group {
		o.Err, o.Number, o.decider = replies[i].Err, replies[i].Number, r.decider.tier
		if o.Err == nil {
			changes = append(changes, o)
		}
		if o.Verb == ring.Touch { // for GetAndTouch
			o.Value, o.Flags = slices.Clone(r.Value), r.Flags
		}
	}
	if len(changes) > 0 {
		return false, c.mirror(&d, changes, &replies[len(replies)-1])
	}
	return false, nil
}

// readToDecide reads the key, refilling a warming master so that all clients
// have the same node decide. Meanwhile it asks the journal about that node: a
// write based on a stale item would spread it to the other tiers.
func (c *Chain) readToDecide(rt *route, heedRedis bool) (r *reading, outdated bool) {
	r = &reading{route: *rt}
	if !heedRedis {
		r.redis = nil
	}
	first := rt.master()
	if first.distrust(rt.key) != nil {
		first = rt.members[rt.nRings-1]
	}
	asked := first.book.Ask(rt.key)
	_ = c.fallThrough(context.Background(), r) // its only errors are the context's
	asked.Wait()
	if r.wantsRefill() && !c.refill(rt).isValue() {
		r.decider = rt.in(Backup)
	}
	return r, r.decider != nil && r.decider.book.Bypasses(rt.key)
}

// answerFromRead settles a group none of whose commands can succeed.
func answerFromRead(r *reading, group []*op) bool {
	present := r.Source != 0
	if present && r.Source != Redis && r.CasID == 0 && len(group) == 1 && group[0].Verb == ring.CompareAndSwap {
		group[0].Err = ErrCASDisabled
		return true
	}
	if slices.ContainsFunc(group, func(o *op) bool { return (o.Verb == ring.Add) != present }) {
		return false
	}
	for _, o := range group {
		switch o.Verb {
		case ring.Add, ring.Replace, ring.Append, ring.Prepend:
			o.Err = memcache.ErrNotStored
		default:
			o.Err = memcache.ErrCacheMiss
		}
	}
	return true
}

// prepare makes the decider hold what the read found: nothing in place of a
// marker, and the Redis copy if that is the only one left. A counter would
// otherwise start again from nothing.
func (c *Chain) prepare(r *reading) error {
	if r.Source != Redis && (r.Source != 0 || r.Lease == 0 && !r.NoRow) {
		return nil
	}
	held, err := c.inspect(r.decider, r.key)
	if err != nil || held.isValue() {
		return err
	}
	if r.Source != Redis {
		return c.swap(&r.route, r.decider, held, nil)
	}
	source, err := c.inspect(r.redis, r.key)
	switch {
	case err != nil:
		return err
	case source.digest != digestOf(r.Flags, r.Value):
		return memcache.ErrCASConflict
	}
	return c.copy(&r.route, r.redis, r.decider, source, held)
}

// mirror brings the other tiers to where changes left the decider. readBack is
// the decider's last reply, which is that state unless the last change says it.
func (c *Chain) mirror(d *delivery, changes []*op, readBack *ring.Command) error {
	rt, last := d.route, changes[len(changes)-1]
	if last.Verb == ring.Touch && !expiry.IsPast(d.began, last.Expiration) {
		// Copying the value could bring it back where a delete has just been.
		d.send(func() error { return c.store.Touch(rt.key, expiry.Time(d.began, last.Expiration), rt.rule.RedisTTL) },
			ring.Command{Verb: ring.Touch, Item: memcache.Item{Key: rt.key, Expiration: last.Expiration}})
		return d.journalMisses()
	}

	var item *memcache.Item
	switch {
	case last.storesWholeItem():
		item = &last.Item
	case readBack.Verb == ring.Inspect:
		item = holdingOf(readBack).copyable()
	}
	if item == nil || expiry.IsPast(d.began, item.Expiration) {
		d.send(func() error {
			_, err := c.store.Delete(rt.key)
			return err
		}, ring.On(ring.Delete, rt.key))
		return d.finish(nil)
	}
	strict := slices.ContainsFunc(changes, (*op).isLockOrCounter)
	d.send(func() error {
		if strict {
			return c.store.Put(rt.key, recordOf(item, d.began, true), rt.rule.RedisTTL)
		}
		return c.store.Amend(rt.key, recordOf(item, d.began, false), rt.rule.RedisTTL)
	}, ring.Command{Verb: ring.Set, Item: *item})
	return d.finish(item)
}

func (o *op) storesWholeItem() bool {
	return o.Verb == ring.Add || o.Verb == ring.Replace || o.Verb == ring.CompareAndSwap
}

func (o *op) isLockOrCounter() bool {
	return o.Verb == ring.Add && !o.creates || o.Verb == ring.Increment || o.Verb == ring.Decrement
}

// heedsRedis is false for the writes of an Update, which is never given a Redis copy.
func (o *op) heedsRedis() bool { return o.Verb != ring.CompareAndSwap && !o.creates }
