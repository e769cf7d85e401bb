package failover

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

const (
	// replayChunk is how many entries share one wait for the writes in flight.
	replayChunk = 1 << 16
	// replayLockLife, in timeouts, covers one chunk. It is also how long a dead
	// replayer holds up the next.
	replayLockLife = 20
)

// errUnlisted keeps a skipped entry from being cleared: in Redis it may stand for
// another process's missed write too.
var errUnlisted = errors.New("the key is no longer in the journal")

func (c *Chain) keepRepairing(ctx context.Context, m *member) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.surveyedAgain:
			if m.node != nil && len(m.book.Debts()) > 0 {
				m.node.Do(ring.Command{Verb: ring.Ping}) // no read goes there, so nothing else may show a restart
			}
			c.replayOwn(ctx, m)
			c.replayShared(ctx, m)
		}
	}
}

// replayOwn shares what it can, and replays what no other process would.
func (c *Chain) replayOwn(ctx context.Context, m *member) {
	m.book.Share(ctx)
	for more := true; more && m.spell().Err == nil; {
		more = c.replay(ctx, m, m.book.Own(replayChunk, c.replayable(m)))
	}
}

// replayShared replays what is in Redis, unless another process is doing so.
func (c *Chain) replayShared(ctx context.Context, m *member) {
	life := replayLockLife * c.cfg.Timeout
	if m.book.Backlog() == 0 || m.spell().Err != nil || !m.book.Lock(ctx, life) {
		return
	}
	defer m.book.Lock(context.WithoutCancel(ctx), 0)
	for more := true; more; {
		pulled := m.book.Pull(ctx, replayChunk, c.replayable(m))
		more = c.replay(ctx, m, pulled) && m.book.Lock(ctx, life)
	}
}

// handOver is the last chance, at Close, for entries that only this process has.
func (c *Chain) handOver(ctx context.Context, m *member) {
	c.replayOwn(ctx, m)
	if lost := m.book.Unshared(); lost > 0 {
		c.cfg.Logger.Warn("twinring: closing with missed writes that no other client knows of", "node", m.name, "keys", lost)
	}
}

// replayable picks the entries of m that a replay may take now.
func (c *Chain) replayable(m *member) func(journal.Entry) bool {
	return func(e journal.Entry) bool { return c.ripe(m, e) && !c.halfKnown(e) }
}

// ripe reports whether e can be dealt with now. An unanswered write can land
// after a good probe, so its key stays bypassed until that can no longer happen.
func (c *Chain) ripe(m *member, e journal.Entry) bool {
	if _, overflowed := e.Overflow(); overflowed {
		return m.node == nil || c.cfg.FlushOnOverflow || restartedSince(m, e)
	}
	return !e.Unanswered() || time.Since(e.At()) > c.lateLanding && time.Since(m.spell().Since) > c.lateLanding
}

// halfKnown reports whether e's write may have missed the other ring too, without
// this process being able to tell. Its key stays bypassed, as a repair could do this:
//
//  1. Z's write misses both rings. We learn of the backup's entry, and lose Redis.
//  2. We take the master for clean, and copy its old value to the backup.
//  3. Z, which has dealt with the backup, repairs the master from it.
func (c *Chain) halfKnown(e journal.Entry) bool {
	return e.Hearsay() && !e.IsDebt() && !c.journalIsWhole()
}

// restartedSince reports whether the process that overflowed its journal is gone,
// allowing for memcached's uptime, which runs up to three seconds ahead.
func restartedSince(m *member, e journal.Entry) bool {
	missedBy, overflowed := e.Overflow()
	return overflowed && m.incarnation() != 0 && m.incarnation() != missedBy &&
		m.node.Identity().Started.Add(3*time.Second).After(e.Recorded())
}

// replay repairs m, and reports whether that got rid of any entries. The wait
// between taking m's tokens and reading the sources prevents this:
//
//  1. A new write reaches m, and we take its token.
//  2. We read the source, which that write has not reached yet.
//  3. Our swap succeeds, and m goes back in time.
func (c *Chain) replay(ctx context.Context, m *member, entries []journal.Entry) (progressed bool) {
	if debts := slices.DeleteFunc(slices.Clone(entries), func(e journal.Entry) bool { return !e.IsDebt() }); len(debts) > 0 {
		return c.payDebts(ctx, m, debts)
	}
	targets, errs := make([]holding, len(entries)), make([]error, len(entries))
	batch.Each(len(entries), func(i int) {
		if errs[i] = ctx.Err(); errs[i] == nil {
			targets[i], errs[i] = c.inspect(m, entries[i].Key)
			targets[i].Value = nil // the digest is enough
		}
	})
	if !slices.Contains(errs, nil) || !tier.Sleep(ctx, c.inFlight) {
		return false
	}
	c.settling.awaitRoom()
	var cleared atomic.Bool
	batch.Each(len(entries), func(i int) {
		if errs[i] != nil || ctx.Err() != nil || m.spell().Err != nil {
			return
		}
		if rt, err := c.route(entries[i].Key); err == nil {
			c.turns.alone(rt.key, func() { errs[i] = c.repair(&rt, m, entries[i], targets[i]) })
		}
		if errs[i] == nil {
			m.book.Clear(entries[i])
			cleared.Store(true)
		}
	})
	return cleared.Load()
}

// repair makes m hold what a clean ring holds, or nothing if there is none. It
// leaves alone a key that is no longer listed, or this would lose a write:
//
//  1. We pick the entry. A new write reaches m, clears it, and misses the other ring.
//  2. We take that write's token, find no clean ring, and remove it.
//  3. Settling finds m empty, and removes the Redis copy too.
func (c *Chain) repair(rt *route, m *member, e journal.Entry, target holding) error {
	if !m.book.Lists(rt.key) {
		return errUnlisted
	}
	var (
		from   *member
		source holding
	)
	for _, other := range rt.rings() {
		if other == m {
			continue
		}
		if held, clean := c.inspectSource(other, rt.key); clean && (held.digest != absent || !other.warming()) {
			from, source = other, held
			break
		}
	}
	if c.halfKnown(e) { // Redis has gone since e was chosen
		return tier.ErrUnavailable
	}
	if source.digest == target.digest && sameExpiry(source.Expiration, target.Expiration) {
		return nil
	}
	err := c.copy(rt, from, m, source, target)
	switch {
	case errors.Is(err, memcache.ErrCASConflict), errors.Is(err, memcache.ErrNotStored):
		return nil // a newer write has repaired it
	case source.copyable() == nil:
		return ignoreMiss(err)
	}
	return err
}

// sameExpiry allows for the servers' coarse clocks, and for one that cannot tell.
func sameExpiry(source, target int32) bool {
	if source == expiry.Past || source == target {
		return true
	}
	return source != 0 && target != 0 && max(source, target)-min(source, target) <= 2
}

// payDebts empties m, unless a restart certainly has: one that came within seconds
// of an overflow may have come before it. It reports whether the debts are gone.
func (c *Chain) payDebts(ctx context.Context, m *member, debts []journal.Entry) bool {
	if slices.ContainsFunc(debts, func(e journal.Entry) bool {
		return !restartedSince(m, e) || m.node.Identity().Started.Before(e.Recorded())
	}) {
		if err := c.flush(ctx, m, debts); !errors.Is(err, ring.ErrNoFlush) {
			return err == nil
		}
		// It would have refused the FlushAll that it missed, too.
		debts = slices.DeleteFunc(debts, func(e journal.Entry) bool { return e.Key != journal.Flush && !restartedSince(m, e) })
	}
	m.forgive(debts)
	return len(debts) > 0
}
