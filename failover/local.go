package failover

import (
	"bytes"
	"hash/maphash"
	"strings"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
)

// entryOverhead is about what the local tier spends on an entry, beyond its bytes.
const entryOverhead = 184

// local is the in-process tier. It sees this process's writes at once, and an [invalidator] tells it of others'.
type local struct {
	cache *otter.Cache[string, localCopy] // nil unless a rule uses it
	// generations count the writes that it has learnt of, for keys grouped by hash.
	generations [1 << 14]atomic.Uint32
	seed        maphash.Seed
}

// A localCopy outlives its expiry, as the last resort of a failed load. It keeps
// the token that came with its value, or this would repeat for as long as the key
// has other readers:
//
//  1. A's CompareAndSwap conflicts, which drops the copy.
//  2. Another reader in A's process makes a new copy.
//  3. A reads that copy, gets no token, and conflicts again.
type localCopy struct {
	value         []byte
	flags         uint32
	casID         uint64 // zero unless the value was read from a ring
	kept, expires time.Time
	itemExpires   time.Time // zero for never, or not known
}

func (c *localCopy) result() Result {
	return Result{Value: bytes.Clone(c.value), Flags: c.flags, CasID: c.casID, Source: Local, Age: time.Since(c.kept)}
}

func newLocal(maxBytes int64) *local {
	l := &local{seed: maphash.MakeSeed()}
	if maxBytes > 0 {
		l.cache, _ = otter.New(&otter.Options[string, localCopy]{ // it fails only on contradictory options
			MaximumWeight: uint64(maxBytes),
			Weigher:       func(key string, c localCopy) uint32 { return uint32(entryOverhead + len(key) + len(c.value)) },
			Executor:      func(upkeep func()) { upkeep() },
		})
	}
	return l
}

func (l *local) counter(key string) *atomic.Uint32 {
	return &l.generations[maphash.String(l.seed, key)%uint64(len(l.generations))]
}

// begin answers the reading if there is a fresh copy. It also notes the key's
// generation, by which keep can tell that a write came during the read.
func (l *local) begin(r *reading) {
	if r.rule.LocalTTL == 0 {
		return
	}
	if c, ok := l.get(&r.route, 0); ok && !r.options.inspects() {
		r.Result, r.Expires, r.done = c.result(), c.itemExpires, true
	}
	if r.generation = l.counter(r.key).Load(); !r.options.Room.Takes(len(r.Value)) {
		r.Value, r.Withheld = nil, len(r.Value)
	}
}

func (l *local) old(rt *route) (Result, bool) {
	c, ok := l.get(rt, max(rt.rule.MaxStale, 0))
	if !ok {
		return Result{}, false
	}
	result := c.result()
	result.Stale, result.CasID = true, 0
	return result, true
}

func (l *local) get(rt *route, grace time.Duration) (localCopy, bool) {
	if rt.rule.LocalTTL == 0 {
		return localCopy{}, false
	}
	c, ok := l.cache.GetIfPresent(rt.key)
	return c, ok && time.Since(c.expires) <= grace
}

// keep stores what a read found, unless we have since learnt of a write to the key.
// A miss ends the old copy, which would otherwise outlive another process's delete.
func (l *local) keep(r *reading) {
	if r.rule.LocalTTL == 0 || r.Source == Local || r.Stale || r.Withheld > 0 {
		return
	}
	if r.Source == 0 {
		if r.Outage == nil || r.answered {
			l.drop(&r.route)
		}
		return
	}
	now := time.Now()
	expires := now.Add(r.rule.LocalTTL)
	if !r.Expires.IsZero() && r.Expires.Before(expires) {
		expires = r.Expires
	}
	key := strings.Clone(r.key) // it may be a slice of something much larger
	// Compute makes the check and the store one step, so that forget cannot come between them.
	l.cache.Compute(key, func(old localCopy, _ bool) (localCopy, otter.ComputeOp) {
		if l.counter(r.key).Load() != r.generation {
			return old, otter.CancelOp
		}
		return localCopy{value: bytes.Clone(r.Value), flags: r.Flags, casID: r.CasID, kept: now, expires: expires, itemExpires: r.Expires}, otter.WriteOp
	})
}

func (l *local) forget(rt *route) {
	l.counter(rt.key).Add(1)
	l.drop(rt)
}

func (l *local) drop(rt *route) {
	if rt.rule.LocalTTL > 0 {
		l.cache.Invalidate(rt.key)
	}
}

func (l *local) clear() {
	for i := range l.generations {
		l.generations[i].Add(1)
	}
	if l.cache != nil {
		l.cache.InvalidateAll()
	}
}
