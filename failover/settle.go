package failover

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// Settling makes the copies agree after writes from two processes race:
//
//  1. A's write reaches the master, and Z's reaches the backup.
//  2. Z's reaches the master, and A's reaches the backup.
//  3. Once nothing can be in flight, each reads the master. Z finds its own write.
//  4. A does not, so wherever its write is left, it puts the master's instead.
//
// Each writer replaces only its own write. Whatever else a mirror holds is for
// that writer to settle, and may be newer than the master's.

// One request reads back at most this many keys, or bytes.
const (
	readBackKeys  = 1024
	readBackBytes = 4 << 20
)

// settlePatience, in timeouts, is how long a write waits for its source to return.
const settlePatience = 150

// newWritten takes the incarnation from the source's reply. Its latest would not do:
//
//  1. The master takes our write, and restarts while we wait for the backup.
//  2. We learn of the new incarnation, and queue the write under it.
//  3. Settling takes the empty master for a delete, and removes the other copies.
func (c *Chain) newWritten(source *member, incarnation uint64, item *memcache.Item) written {
	now := time.Now()
	w := written{source: source, incarnation: incarnation, due: now.Add(c.inFlight)}
	if item != nil {
		w.digest, w.size, w.expires = digestOf(item.Flags, item.Value), len(item.Value), expiry.Time(now, item.Expiration)
	}
	return w
}

// settleDoubt follows a conditional write that got no reply. The mirrors still
// hold what was read before it, and will follow the decider if that has changed.
func (c *Chain) settleDoubt(before *reading, incarnation uint64) {
	var item *memcache.Item
	if before.Source != 0 {
		item = &memcache.Item{Value: before.Value, Flags: before.Flags}
	}
	w := c.newWritten(before.decider, incarnation, item)
	w.doubted = true
	c.settling.add(before.key, w)
}

func (c *Chain) keepSettling(ctx context.Context) {
	for tier.Sleep(ctx, c.cfg.Timeout/4) {
		now := time.Now()
		c.settleAll(func(w written) bool { return c.reachable(w, now) && now.After(w.due) || c.outwaited(w, now) })
	}
}

// reachable reports whether w's source can be read, and no late write can still change it.
func (c *Chain) reachable(w written, now time.Time) bool {
	spell := w.source.spell()
	return spell.Err == nil && w.source.surveyed.Load() == spell && (!w.doubted || now.Sub(spell.Since) > c.lateLanding)
}

// outwaited reports whether to give up on a source that is down. It may come back
// with its items, but waiting must not fill the queue.
func (c *Chain) outwaited(w written, now time.Time) bool {
	spell := w.source.spell()
	return spell.Err != nil && !w.doubted && (now.Sub(spell.Since) > settlePatience*c.cfg.Timeout || c.settling.size.Load() > maxUnsettled/2)
}

// drainSettling settles what is queued now, waiting until it is due, but not for a source.
func (c *Chain) drainSettling(ctx context.Context) {
	for end := time.Now().Add(3 * c.inFlight); ctx.Err() == nil; { // long enough for the re-checks that this queues
		now, waiting := time.Now(), false
		c.settleAll(func(w written) bool {
			reachable := c.reachable(w, now)
			waiting = waiting || reachable
			return reachable && now.After(w.due)
		})
		if !waiting || now.After(end) {
			return
		}
		tier.Sleep(ctx, c.cfg.Timeout/16)
	}
}

func (c *Chain) settleAll(ready func(written) bool) {
	bySource := slices.Collect(maps.Values(c.settling.take(ready)))
	defer c.settling.done()
	batch.Each(len(bySource), func(i int) {
		for rest := bySource[i]; len(rest) > 0; {
			n := 0
			for size := 0; n < min(len(rest), readBackKeys) && size < readBackBytes; n++ {
				size += rest[n].size
			}
			c.settleBatch(rest[:n])
			rest = rest[n:]
		}
	})
}

// settleBatch reads back writes that have one source. Nearly all end there.
func (c *Chain) settleBatch(writes []unsettled) {
	source := writes[0].source
	commands := make([]ring.Command, len(writes))
	for i := range writes {
		commands[i] = ring.On(ring.Get, writes[i].key)
	}
	var suspects []*unsettled
	for i, reply := range source.node.Start(context.Background(), commands...).Replies() {
		w := &writes[i]
		if w.incarnation != source.incarnation() {
			continue // the mirrors are all that is left
		}
		if tier.Failed(reply.Err) {
			if !c.outwaited(w.written, time.Now()) {
				c.settling.postpone(w, w.due)
			}
			continue
		}
		differs := holdingOf(&reply).content() != w.digest
		if differs && w.digest == absent && !w.suspect {
			// What our delete finds may be a copy that raced with it. Its maker's
			// re-check must come first, or we would spread it to its own source.
			w.suspect = true
			c.settling.postpone(w, time.Now().Add(c.inFlight))
			continue
		}
		if w.suspect = w.suspect || differs || source.book.Holds(w.key); w.suspect || w.copiedTo != nil {
			suspects = append(suspects, w)
		}
	}
	batch.Each(len(suspects), func(i int) {
		w := suspects[i]
		if !w.suspect && source.book.Clean(w.key) {
			return
		}
		if rt, err := c.route(w.key); err == nil {
			c.turns.alone(w.key, func() { c.settle(&rt, w) })
		}
	})
}

func (c *Chain) settle(rt *route, w *unsettled) {
	if c.settling.superseded(w) {
		return
	}
	from := w.source
	if !from.book.Clean(rt.key) {
		if w.copiedTo != nil {
			c.withdraw(rt, w.copiedTo, w.digest)
			return
		}
		// The master is going to be repaired from the backup, so that is what counts.
		if from = rt.in(Backup); from == nil || from == w.source {
			return
		}
	}
	for _, m := range rt.tiers() {
		if m != from && tier.Failed(c.settleMirror(rt, w, from, m)) {
			m.book.Record(rt.key, false).Wait()
		}
	}
}

// settleMirror replaces w in m, if it is still there, with what from holds. An error is m's.
// Deletes all look alike, so none is replaced while the journal may be incomplete:
//
//  1. We delete the key, and Z sets it to v.
//  2. Z's delete reaches the backup, but neither the master nor Redis.
//  3. We take that delete for ours, and replace it with the master's v.
func (c *Chain) settleMirror(rt *route, w *unsettled, from, m *member) error {
	target, err := c.inspect(m, rt.key)
	if err != nil || target.digest != w.digest {
		return err
	}
	source, clean := c.inspectSource(from, rt.key)
	switch {
	case !clean && from == w.source:
		w.suspect = true
		c.settling.postpone(w, time.Now())
		return nil
	case !clean, source.content() == w.digest, from == w.source && from.incarnation() != w.incarnation:
		return nil
	case source.content() == absent && !w.expires.IsZero() && time.Until(w.expires) < 2*time.Second:
		return nil // it has expired, by memcached's clock, and an expired Redis copy is worth keeping
	case target.digest == absent && !c.journalIsWhole():
		return nil
	}
	if err = c.copy(rt, from, m, source, target); err == nil && target.digest != absent && source.copyable() != nil {
		// A newer write may have given m the same bytes as ours, so the copy is settled in turn.
		c.settling.add(rt.key, c.newWritten(from, source.incarnation, source.copyable()))
	}
	return err
}
