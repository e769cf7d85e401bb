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

// absent is the digest of nothing. Every other digest is odd.
const absent = 0

func digestOf(flags uint32, value []byte) uint64 {
	return (xxhash.Sum64(value) ^ uint64(flags)<<1) | 1
}

func digestOfItem(item *memcache.Item) uint64 {
	if item == nil {
		return absent
	}
	return digestOf(item.Flags, item.Value)
}

// A holding is what one tier held under a key at one moment.
type holding struct {
	memcache.Item
	digest      uint64
	kind        marker.Kind
	incarnation uint64
	// aged means that a replay has waited since, for the writes in flight to land.
	aged bool

	// Only Redis gives these: its counterpart of CasID, an expiry that may be past, and the record's kind.
	stamp   string
	expires time.Time
	strict  bool
}

func holdingOf(reply *ring.Command) holding {
	if reply.Err != nil {
		return holding{incarnation: reply.Incarnation}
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

// matches reports whether h, which was read from a source, is what other holds too.
func (h holding) matches(other holding) bool {
	if h.digest != other.digest {
		return false
	}
	// Allow for the servers' coarse clocks, and for a source that cannot tell its expiry.
	ours, theirs := h.Expiration, other.Expiration
	return ours == expiry.Past || ours == theirs || ours != 0 && theirs != 0 && max(ours, theirs)-min(ours, theirs) <= 2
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
	if held.stamp, held.expires, held.strict = copies[0].Stamp, rec.Expires, rec.Strict; !rec.Expires.IsZero() {
		held.Expiration = expiry.After(now, rec.Expires.Sub(now))
	}
	return held, nil
}

// inspectSource reads m for copying, and fails if m has missed a write to key. The
// journal is asked first. Asked afterwards, it could vouch for what m no longer holds:
//
//  1. We read the old value from m, which has missed a write.
//  2. Z repairs m, and clears the entry.
//  3. We find no entry, and copy the old value.
func (c *Chain) inspectSource(m *member, key string) (holding, error) {
	if err := m.spell().Err; err != nil {
		return holding{}, err
	}
	if !m.book.Clean(key) {
		return holding{}, behindError(m.name)
	}
	return c.inspect(m, key)
}

// swap gives m the item, or nothing if item is nil, provided that m still has
// what it held. If m will not take the item, it is left with nothing. A node is given
// the notice, if there is one, just before.
func (c *Chain) swap(rt *route, m *member, held holding, item *memcache.Item, notice ...ring.Command) error {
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
		replies := m.node.DoAll(nil, append(notice, swapCommand(rt.key, held, item))...)
		if err = replies[len(notice)].Err; err == nil && item != nil && replies[0].Err != nil {
			return errNoNotice
		}
	}
	if item != nil && (errors.Is(err, ring.ErrTooLarge) || errors.Is(err, tier.ErrNoRoom)) {
		return c.swap(rt, m, held, nil)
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

// overtaken reports whether a swap failed because the tier had changed.
func overtaken(err error) bool {
	return errors.Is(err, memcache.ErrCASConflict) || errors.Is(err, memcache.ErrNotStored) || errors.Is(err, memcache.ErrCacheMiss)
}

func ignoreOvertaken(err error) error {
	if overtaken(err) {
		return nil
	}
	return err
}
