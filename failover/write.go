package failover

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/spare"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

const (
	// minOverhead is the least that memcached adds to an item's key and value.
	minOverhead = 51
	// maxItem applies while the master's own limit is not known.
	maxItem = 128 << 20
)

// Write runs any command but a read, and returns its reply and the tier that decided it. The reply
// to a Set has the new item's token, or zero. Once started, it goes on even if ctx ends.
func (c *Chain) Write(ctx context.Context, cmd ring.Command) (ring.Command, Source) {
	return c.write(ctx, &cmd, false)
}

// Create adds an ordinary value if neither ring has one, whatever Redis holds.
func (c *Chain) Create(ctx context.Context, item memcache.Item) (ring.Command, Source) {
	return c.write(ctx, &ring.Command{Verb: ring.Add, Item: item}, true)
}

func (c *Chain) write(ctx context.Context, cmd *ring.Command, creates bool) (reply ring.Command, decidedBy Source) {
	o := c.writer.spareOps.Get()
	o.Command, o.creates = *cmd, creates
	var err error
	if o.route, err = c.pool.route(o.Key); err != nil {
		return ring.Command{Err: err}, 0
	}
	c.surveyor.noteCall()
	if err := o.checkSize(); err != nil {
		if o.Verb == ring.Set { // as memcached does
			c.Write(ctx, ring.On(ring.Delete, o.Key))
		}
		return ring.Command{Err: err}, 0
	}
	o.outlast(ctx)
	if err := c.pool.detach(ctx, func() { c.submit(o) }); err != nil {
		c.local.forget(&o.route)
		return ring.Command{Err: err}, 0
	}
	reply, decidedBy, *o = o.Command, o.decidedBy, op{}
	c.writer.spareOps.Put(o) // not after an error, when it may still be served
	return reply, decidedBy
}

func (o *op) checkSize() error {
	if limit := cmp.Or(o.route.master().Identity().MaxItem, maxItem); minOverhead+len(o.Key)+len(o.Value) > limit {
		return fmt.Errorf("%w: %d bytes, where the limit is %d with the key", ring.ErrTooLarge, len(o.Value), limit)
	}
	return nil
}

// outlast readies o for a caller that may leave first, and reuse its value.
func (o *op) outlast(ctx context.Context) {
	if o.left = ctx.Done(); o.left != nil {
		o.Value = bytes.Clone(o.Value)
	}
}

// submit returns once o has had its turn.
func (c *Chain) submit(o *op) {
	c.settler.queue.awaitRoom()
	serve := func(group []*op) { c.serve(&o.route, group) }
	// A write that is held waits without the key's lock, which Sets and Deletes need.
	for c.pool.locks.submit(o.Key, o, serve); errors.Is(o.Err, errHeld) && c.pool.awaitSwitch(&o.route) && !o.isAbandoned(); {
		o.Err, o.group = nil, nil
		c.pool.locks.submit(o.Key, o, serve)
	}
}

// serve runs writes of one kind to one key, whose lock is held. It takes the route afresh, since
// a step of a move is acknowledged once all who held a lock at its start have given that up.
func (c *Chain) serve(rt *route, group []*op) {
	defer c.local.forget(rt)
	verb := group[0].Verb
	if verb == ring.Set {
		c.surveyor.catchUpIfSlept()
	} else { // unlike a Set's, these replies depend on what the tiers hold
		c.surveyor.catchUp(context.Background())
	}
	switch rt = c.pool.current(rt); verb {
	case ring.Set:
		c.writer.setAll(rt, group)
	case ring.Delete:
		c.writer.removeAll(rt, group)
	default:
		if c.decide(rt, group); slices.ContainsFunc(group, (*op).mayHaveChangedValue) {
			c.invalidator.noteWrite(rt)
		}
		c.pool.awaitLeases(rt)
		return
	}
	c.endWrite(rt)
}

// endWrite is the last step before a Set or a Delete is acknowledged.
func (c *Chain) endWrite(rt *route) {
	c.invalidator.noteWrite(rt)
	c.surveyor.catchUpIfSlept()
	c.pool.noteWritten(rt.placement, rt.key)
	c.pool.awaitLeases(rt)
}

func (c *Chain) decide(rt *route, group []*op) {
	c.decider.decide(rt, group)
	// Until we have the master's list, a Get gives the backup's token, with which no retry could win.
	if rt.master().missed.Deferred() && slices.ContainsFunc(group, func(o *op) bool { return errors.Is(o.Err, memcache.ErrCASConflict) }) {
		c.surveyor.wantsLists.Store(true)
		c.surveyor.request()
	}
}

// A writer sends unconditional writes to all of a key's replicas. Its callers hold the key's lock.
type writer struct {
	*pool
	reconciler *reconciler

	spareOps        spare.Pool[op]
	spareParts      spare.Pool[part]
	spareDeliveries spare.Pool[delivery]
}

// setAll stores the last of the sets, which would overwrite the others at once.
func (w *writer) setAll(rt *route, group []*op) {
	for i, o := range slices.Backward(group) {
		if o.Err = w.set(rt, &o.Item, group[0].lane); o.Err == nil || tier.Failed(o.Err) {
			for _, overwritten := range group[:i] {
				overwritten.Err, overwritten.CasID = o.Err, 0
			}
			return
		}
	}
}

// set leaves the new item's token in item, or zero if that is not known.
func (w *writer) set(rt *route, item *memcache.Item, lane uint8) error {
	d := w.newDelivery(rt)
	defer d.release()
	d.lane = lane
	d.store(item)
	d.send()
	err := d.finishUnlessRefused()
	item.CasID = d.token()
	return err
}

// removeAll deletes the key once. The later deletes would have found nothing.
func (w *writer) removeAll(rt *route, group []*op) {
	group[0].Err = w.remove(rt, 0)
	for _, o := range group[1:] {
		o.Err = cmp.Or(group[0].Err, memcache.ErrCacheMiss)
	}
}

// remove deletes the key everywhere, and reports a miss if a read would have.
func (w *writer) remove(rt *route, lane uint8) error {
	var unreadable [maxTiers]error // asked first, since the delete may clear journal entries
	for i, m := range rt.replicas() {
		unreadable[i] = m.readable(rt.key)
	}
	d := w.newDelivery(rt)
	defer d.release()
	d.lane = lane
	d.send()
	r := reading{route: *rt}
	for i, a := range d.attempts[:rt.n] {
		if !r.done {
			r.note(a.replica, a.removed, cmp.Or(unreadable[i], a.err))
		}
	}
	if err := d.finish(); err != nil || r.Source != 0 || !r.answered {
		return err
	}
	return memcache.ErrCacheMiss
}
