package failover

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

const (
	// minOverhead is the least that memcached adds to an item's key and value.
	minOverhead = 51
	// maxItem applies while the master's own limit is not known.
	maxItem = 128 << 20
)

// Write runs any command but a read, and returns its reply and the tier that
// decided it. Once started, it goes on even if ctx ends.
func (c *Chain) Write(ctx context.Context, cmd ring.Command) (ring.Command, Source) {
	o := &op{Command: cmd}
	switch cmd.Verb {
	case ring.Set:
		o.kind = setting
	case ring.Delete:
		o.kind = deleting
	case ring.Touch:
		o.kind = touching
	default:
		o.kind = deciding
	}
	return c.write(ctx, o)
}

// Create adds an ordinary value if neither ring has one, whatever Redis holds.
func (c *Chain) Create(ctx context.Context, item memcache.Item) (ring.Command, Source) {
	return c.write(ctx, &op{Command: ring.Command{Verb: ring.Add, Item: item}, kind: deciding, creates: true})
}

func (c *Chain) write(ctx context.Context, o *op) (ring.Command, Source) {
	rt, err := c.route(o.Key)
	if err != nil {
		return ring.Command{Err: err}, 0
	}
	if limit := cmp.Or(rt.master().node.Identity().MaxItem, maxItem); minOverhead+len(o.Key)+len(o.Value) > limit {
		if o.Verb == ring.Set { // as memcached does
			c.Write(ctx, ring.On(ring.Delete, o.Key))
		}
		return ring.Command{Err: fmt.Errorf("%w: %d bytes, where the limit is %d with the key", ring.ErrTooLarge, len(o.Value), limit)}, 0
	}
	if ctx.Done() != nil {
		o.Value = bytes.Clone(o.Value) // the caller may leave first, and reuse it
	}
	err = c.detach(ctx, func() {
		c.settling.awaitRoom()
		c.turns.take(rt.key, o, func(group []*op) { c.serve(&rt, group) })
	})
	if err != nil {
		c.local.forget(&rt)
		return ring.Command{Err: err}, 0
	}
	return o.Command, o.decider
}

func (c *Chain) serve(rt *route, group []*op) {
	defer c.local.forget(rt)
	if group[0].kind != setting { // the others' answers depend on what the tiers hold
		c.catchUp(context.Background())
	}
	switch group[0].kind {
	case setting:
		c.setAll(rt, group)
	case deleting:
		err := c.remove(rt)
		group[0].Err = err
		for _, o := range group[1:] {
			o.Err = cmp.Or(err, memcache.ErrCacheMiss)
		}
	default:
		c.decide(rt, group)
	}
}

// setAll stores the last of the sets, which would overwrite the others at once.
func (c *Chain) setAll(rt *route, group []*op) {
	for i, o := range slices.Backward(group) {
		if o.Err = c.set(rt, &o.Item); o.Err == nil || tier.Failed(o.Err) {
			for _, overwritten := range group[:i] {
				overwritten.Err = o.Err
			}
			return
		}
	}
}

func (c *Chain) set(rt *route, item *memcache.Item) error {
	d := c.newDelivery(rt, nil)
	if expiry.IsPast(d.began, item.Expiration) {
		return ignoreMiss(c.remove(rt))
	}
	d.repeatable = true
	d.send(func() error { return c.store.Put(rt.key, recordOf(item, d.began, false), rt.rule.RedisTTL) },
		ring.Command{Verb: ring.Set, Item: *item})
	if refusal := d.refusal(); refusal != nil {
		_ = d.journalMisses()
		_ = c.remove(rt) // if this fails too, the refusal is still the better error
		return refusal
	}
	return d.finish(item)
}

// remove deletes the key everywhere, and reports a miss if a read would have.
func (c *Chain) remove(rt *route) error {
	var trusted [3]bool
	for i, m := range rt.tiers() {
		trusted[i] = m.distrust(rt.key) == nil
	}
	var removed *redistier.Record
	d := c.newDelivery(rt, nil)
	d.send(func() (err error) {
		removed, err = c.store.Delete(rt.key)
		return err
	}, ring.On(ring.Inspect, rt.key), ring.On(ring.Delete, rt.key)) // only its bytes tell a marker
	errs := d.errs // finish may look again, and see the key gone
	if err := d.finish(nil); err != nil {
		return err
	}

	r := reading{route: *rt}
	for i, m := range rt.tiers() {
		switch {
		case r.done:
		case !trusted[i] || tier.Failed(errs[i]):
			r.unanswered(behindError(m.name))
		case m.node == nil:
			r.hearRedis(removed)
		case errs[i] == nil && d.replies[i][0].Err != nil:
			return nil // it was written between our two commands
		default:
			d.replies[i][0].Err = errs[i]
			r.hearRing(m, &d.replies[i][0])
		}
	}
	if errors.Is(r.Err(), memcache.ErrCacheMiss) {
		return memcache.ErrCacheMiss
	}
	return nil
}

func recordOf(item *memcache.Item, now time.Time, strict bool) *redistier.Record {
	return &redistier.Record{Value: item.Value, Flags: item.Flags, Written: now, Expires: expiry.Time(now, item.Expiration), Strict: strict}
}

func ignoreMiss(err error) error {
	if errors.Is(err, memcache.ErrCacheMiss) {
		return nil
	}
	return err
}
