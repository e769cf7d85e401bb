package failover

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/journal"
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
func (c *Chain) newWritten(source *member, incarnation uint64, item *memcache.Item, began time.Time) written {
	w := written{source: source, incarnation: incarnation, began: began, due: time.Now().Add(c.inFlight)}
	if item != nil {
		w.digest, w.size, w.expires = digestOfItem(item), len(item.Value), expiry.Time(began, item.Expiration)
	}
	return w
}

// settleDoubt follows a conditional write that got no reply. The tiers are compared
// once it can no longer land.
func (c *Chain) settleDoubt(key string, decider *member) {
	w := c.newWritten(decider, 0, nil, time.Now())
	w.doubted = true
	c.settling.add(key, w)
}

func (c *Chain) keepSettling(ctx context.Context) {
	for tier.Sleep(ctx, c.cfg.Timeout/4) {
		now := time.Now()
		c.settleAll(func(w written) bool {
			return (w.added && !w.awaitsTarget || c.reachable(w, now)) && now.After(w.due) || c.outwaited(w, now)
		})
	}
}

// awaited is the server that w cannot be settled without.
func (w *written) awaited() *member {
	if w.awaitsTarget {
		return w.copiedTo
	}
	return w.source
}

// reachable reports whether the awaited server can be read, and no late write can still change it.
func (c *Chain) reachable(w written, now time.Time) bool {
	m := w.awaited()
	spell := m.spell()
	return spell.Err == nil && m.surveyed.Load() == spell &&
		(!w.doubted && !w.awaitsTarget || min(now.Sub(spell.Since), now.Sub(w.began)) > c.lateLanding)
}

// outwaited reports whether to give up on an awaited server that is down. It may come
// back with its items, but waiting must not fill the queue.
func (c *Chain) outwaited(w written, now time.Time) bool {
	spell := w.awaited().spell()
	return spell.Err != nil && !w.doubted && (now.Sub(spell.Since) > settlePatience*c.cfg.Timeout || c.settling.size.Load() > maxUnsettled/2)
}

// awaitSource puts w back, unless its source has been waited for long enough.
func (c *Chain) awaitSource(w *unsettled) {
	if now := time.Now(); !c.outwaited(w.written, now) {
		c.settling.postpone(w, now.Add(c.cfg.Timeout))
	}
}

// handOverSettling leaves to other processes what a closing one has not settled.
func (c *Chain) handOverSettling() {
	for _, writes := range c.settling.take(func(written) bool { return true }) {
		batch.Each(len(writes), func(i int) {
			if rt, err := c.route(writes[i].key); err == nil {
				c.checkMirrorsLater(&rt, &writes[i])
			}
		})
		c.settling.done(len(writes))
	}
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
	batch.Each(len(bySource), func(i int) {
		for rest := bySource[i]; len(rest) > 0; {
			n := 0
			for size := 0; n < min(len(rest), readBackKeys) && size < readBackBytes; n++ {
				size += rest[n].size
			}
			c.settleBatch(rest[:n])
			c.settling.done(n)
			rest = rest[n:]
		}
	})
}

// settleBatch reads back writes that have one source. Nearly all end there.
func (c *Chain) settleBatch(writes []unsettled) {
	source := writes[0].source
	replies := make([]ring.Command, len(writes))
	var asked []*journal.Request
	for i := range writes {
		if replies[i] = ring.On(ring.Get, writes[i].key); writes[i].added {
			asked = append(asked, source.book.Ask(writes[i].key)) // first, as in inspectSource
		}
	}
	for _, request := range asked {
		request.Wait()
	}
	if source.node != nil {
		replies = source.node.Start(context.Background(), replies...).Replies()
	}
	var left []*unsettled
	for i := range writes {
		switch w := &writes[i]; {
		case tier.Failed(replies[i].Err) && !w.added:
			c.awaitSource(w)
		case !w.stands(&replies[i]) || source.book.Bypasses(w.key):
			left = append(left, w)
		}
	}
	batch.Each(len(left), func(n int) {
		w := left[n]
		if rt, err := c.route(w.key); err == nil {
			c.turns.alone(w.key, func() { c.settle(&rt, w) })
		}
	})
}

// stands reports whether a read of w's source shows that w is still the last write there.
func (w *written) stands(reply *ring.Command) bool {
	return !w.doubted && !w.awaitsTarget && reply.Incarnation == w.incarnation && holdingOf(reply).content() == w.digest &&
		(!w.added || reply.CasID == w.token)
}
