package failover

import (
	"context"
	"errors"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/cespare/xxhash/v2"

	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/marker"
	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// Replay, refill, settling and sync all move an item the same way: inspect the
// target, read the source, and swap the target only if it has not changed since.
// They run in the key's turn, so only other processes can race with them.

// absent is the digest of nothing. Every other digest is odd.
const absent = 0

func digestOf(flags uint32, value []byte) uint64 {
	return (xxhash.Sum64(value) ^ uint64(flags)<<1) | 1
}

// A holding is what one tier held under a key at one moment.
type holding struct {
	memcache.Item
	digest      uint64
	kind        marker.Kind
	incarnation uint64

	// Only Redis gives these: its counterpart of CasID, and an expiry that may be past.
	stamp   string
	expires time.Time
}

func holdingOf(reply *ring.Command) holding {
	if reply.Err != nil {
		return holding{}
	}
	kind, _ := marker.Parse(reply.Flags, reply.Value)
	return holding{Item: reply.Item, digest: digestOf(reply.Flags, reply.Value), kind: kind, incarnation: reply.Incarnation}
}

func (h holding) isValue() bool { return h.digest != absent && h.kind == marker.None }

// content is the digest of what a reader would take the holding for.
func (h holding) content() uint64 {
	if h.kind == marker.Lease {
		return absent
	}
	return h.digest
}

// copyable returns the item to give other tiers, or nil if they should hold
// nothing. That includes an item whose remaining time is not known.
func (h holding) copyable() *memcache.Item {
	if h.content() == absent || h.Expiration == expiry.Past {
		return nil
	}
	return &memcache.Item{Key: h.Key, Value: h.Value, Flags: h.Flags, Expiration: h.Expiration}
}

func (c *Chain) inspect(m *member, key string) (holding, error) {
	if m.node != nil {
		reply := m.node.Do(ring.On(ring.Inspect, key))
		return holdingOf(&reply), ignoreMiss(reply.Err)
	}
	copies, err := c.store.Get(context.Background(), key)
	if err != nil {
		return holding{}, err
	}
	rec, now := copies[0].Record, time.Now()
	if rec == nil {
		if copies[0].Stamp == "" {
			return holding{}, nil
		}
		return holding{digest: 1, kind: marker.Lease, stamp: copies[0].Stamp}, nil
	}
	held := holdingOf(&ring.Command{Item: memcache.Item{Key: key, Value: rec.Value, Flags: rec.Flags}})
	if held.stamp, held.expires = copies[0].Stamp, rec.Expires; !rec.Expires.IsZero() {
		held.Expiration = expiry.After(now, rec.Expires.Sub(now))
	}
	return held, nil
}

// swap gives m the item, or nothing if item is nil, provided that m still has
// what it held. If m will not take the item, it is left with nothing.
func (c *Chain) swap(rt *route, m *member, held holding, item *memcache.Item) error {
	if item == nil && held.digest == absent {
		return nil
	}
	var err error
	if m.node == nil {
		var rec *redistier.Record
		if item != nil {
			rec = recordOf(item, time.Now(), true) // it may be a lock, for all we know
		}
		if err = c.store.Swap(rt.key, held.stamp, rec, rt.rule.RedisTTL); errors.Is(err, tier.ErrNoRoom) {
			return nil
		}
	} else {
		err = m.node.Do(swapCommand(rt.key, held, item)).Err
	}
	switch {
	case item != nil && (errors.Is(err, ring.ErrTooLarge) || errors.Is(err, tier.ErrNoRoom)):
		return c.swap(rt, m, held, nil)
	case item != nil && errors.Is(err, tier.ErrOutcomeUnknown):
		m.book.Record(rt.key, true).Wait() // it may land after a delete
	}
	return err
}

func swapCommand(key string, held holding, item *memcache.Item) ring.Command {
	cmd := ring.Command{Verb: ring.CompareAndSwap, Item: memcache.Item{Key: key, Expiration: expiry.Past}}
	if item != nil {
		cmd.Item = *item
	}
	switch cmd.CasID = held.CasID; {
	case held.digest == absent:
		cmd.Verb = ring.Add
	case held.CasID == 0: // CAS is disabled, so only removing is safe
		cmd.Verb = ring.Delete
	}
	return cmd
}

// copy swaps to's holding for from's. A token catches any write that races with
// that, but an absent item has no token, and a delete leaves no trace on it:
//
//  1. We find the target absent, and read v from the source.
//  2. Another process deletes the key from both.
//  3. We add v to the target.
//
// So an added copy is checked against its source at once, and again once the
// delete can no longer be on its way there.
func (c *Chain) copy(rt *route, from, to *member, source, target holding) error {
	item := source.copyable()
	err := c.swap(rt, to, target, item)
	if err != nil || item == nil || target.digest != absent {
		return err
	}
	w := c.newWritten(from, source.incarnation, item)
	w.copiedTo = to
	c.settling.add(rt.key, w)
	if now, err := c.inspect(from, rt.key); err == nil && now.digest != source.digest {
		c.withdraw(rt, to, source.digest)
	}
	return nil
}

// withdraw removes our own write from m, if it is still there.
func (c *Chain) withdraw(rt *route, m *member, digest uint64) {
	held, err := c.inspect(m, rt.key)
	if err == nil && held.digest == digest {
		err = c.swap(rt, m, held, nil)
	}
	if tier.Failed(err) {
		m.book.Record(rt.key, false).Wait()
	}
}

// inspectSource reads m, and reports whether what it holds may be copied. The
// journal is asked afterwards, so that it covers whatever m missed before.
func (c *Chain) inspectSource(m *member, key string) (source holding, clean bool) {
	source, err := c.inspect(m, key)
	return source, err == nil && m.book.Clean(key)
}

// refill copies the backup's item to a master that lacks it, and returns what
// the master holds afterwards. It copies nothing while the journal may be
// incomplete, or an old value would outlast the backup's repair:
//
//  1. Z deletes the key from the master, but reaches neither the backup nor Redis.
//  2. We refill the master with the backup's old value.
//  3. Z repairs the backup from the master.
func (c *Chain) refill(rt *route) holding {
	master, backup := rt.master(), rt.in(Backup)
	if source, clean := c.inspectSource(backup, rt.key); clean && c.journalIsWhole() {
		_ = c.copy(rt, backup, master, source, holding{}) // if someone was quicker, all the better
	}
	held, _ := c.inspect(master, rt.key)
	return held
}

// journalIsWhole is false from when Redis goes until writers have had time to
// tell it what was missed meanwhile.
func (c *Chain) journalIsWhole() bool {
	if c.store == nil {
		return true
	}
	spell := c.store.Spell()
	return spell.Err == nil && (!spell.Returned || time.Since(spell.Since) > c.lateLanding)
}
