package failover

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/internal/batch"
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

func (c *Chain) keepRepairing(ctx context.Context, m *member) {
	var checked time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.surveyedAgain:
			if m.node != nil && len(m.book.PendingFlushes()) > 0 {
				m.node.Do(ring.Command{Verb: ring.Ping}) // no read goes there, so nothing else may show a restart
			}
			c.replayOwn(ctx, m)
			c.replayShared(ctx, m, m.book)
			// Checks wait for their masters, so while one is out they are fetched less often.
			if time.Since(checked) > c.lateLanding || !slices.ContainsFunc(c.rings[0].members, (*member).out) {
				checked = time.Now()
				c.replayShared(ctx, m, m.checks)
			}
		}
	}
}

// replayOwn shares what it can, and replays what no other process would.
func (c *Chain) replayOwn(ctx context.Context, m *member) {
	for _, book := range []*journal.List{m.book, m.checks} {
		book.Share(ctx)
		for more := true; more && m.spell().Err == nil; {
			more = c.replay(ctx, m, book, book.Own(replayChunk, c.replayable(m, book)))
		}
	}
}

// replayShared replays what is in Redis, unless another process is doing so.
func (c *Chain) replayShared(ctx context.Context, m *member, book *journal.List) {
	life := replayLockLife * c.cfg.Timeout
	if book.Backlog() == 0 || m.spell().Err != nil || ctx.Err() != nil || !book.Lock(life) {
		return
	}
	defer book.Lock(0)
	for more := true; more; {
		pulled := book.Pull(ctx, replayChunk, c.replayable(m, book))
		more = c.replay(ctx, m, book, pulled) && book.Lock(life)
	}
}

// replayable picks the entries of m that a replay may take now.
func (c *Chain) replayable(m *member, book *journal.List) func(journal.Entry) bool {
	return func(e journal.Entry) bool {
		if book == m.checks && e.NeedsFlush() {
			return true
		}
		return c.ripe(m, e, time.Now()) && !c.halfKnown(e) && (book == m.book || c.masterIsTrusted(e.Key))
	}
}

func (c *Chain) masterIsTrusted(key string) bool {
	rt, err := c.route(key)
	return err != nil || rt.master().distrust(key) == nil
}

// ripe reports whether e could be dealt with by then. An unanswered write can land
// after a good probe, so its key stays bypassed until that can no longer happen.
func (c *Chain) ripe(m *member, e journal.Entry, then time.Time) bool {
	if _, overflowed := e.Overflow(); overflowed {
		return m.node == nil || c.cfg.FlushOnOverflow || restartedSince(m, e)
	}
	return !e.Unanswered() || then.Sub(e.At()) > c.lateLanding && then.Sub(m.spell().Since) > c.lateLanding
}

// halfKnown reports whether e's write may have missed the other ring too, without
// this process being able to tell. Its key stays bypassed, as a repair could do this:
//
//  1. Z's write misses both rings. We learn of the backup's entry, and lose Redis.
//  2. We take the master for clean, and copy its old value to the backup.
//  3. Z, which has dealt with the backup, repairs the master from it.
func (c *Chain) halfKnown(e journal.Entry) bool {
	return e.Foreign() && !e.NeedsFlush() && !c.journalIsWhole()
}

// restartedSince reports whether the process that overflowed its journal is gone,
// allowing for memcached's uptime, which runs up to three seconds ahead.
func restartedSince(m *member, e journal.Entry) bool {
	missedBy, overflowed := e.Overflow()
	return overflowed && m.incarnation() != 0 && m.incarnation() != missedBy &&
		m.node.Identity().Started.Add(3*time.Second).After(e.Recorded())
}

// replay repairs m, and reports whether that got rid of any entries. The wait
// between taking m's tokens and reading the sources prevents this, for a fast write:
//
//  1. A new write reaches m, and we take its token.
//  2. We read the source, which that write has not reached yet.
//  3. Our swap succeeds, and m goes back in time.
func (c *Chain) replay(ctx context.Context, m *member, book *journal.List, entries []journal.Entry) (progressed bool) {
	debts := slices.DeleteFunc(slices.Clone(entries), func(e journal.Entry) bool { return !e.NeedsFlush() })
	switch {
	case len(debts) > 0 && book == m.book:
		return c.payDebts(ctx, m, debts)
	case len(debts) > 0: // m has missed nothing, so this is no reason to take it out
		c.cfg.Logger.Warn("twinring: dropped more checks than the journal holds; copies of keys whose writes raced may differ", "node", m.name)
		book.Clear(debts[0])
		return true
	}
	targets, errs := make([]holding, len(entries)), make([]error, len(entries))
	batch.Each(len(entries), func(i int) {
		if errs[i] = ctx.Err(); errs[i] == nil {
			targets[i], errs[i] = c.inspect(m, entries[i].Key)
			targets[i].Value, targets[i].aged = nil, true // the digest is enough
		}
	})
	if !slices.Contains(errs, nil) || !tier.Sleep(ctx, c.inFlight) {
		return false
	}
	c.settling.awaitRoom()
	mend := c.repair
	if book == m.checks {
		mend = c.check
	}
	var cleared atomic.Bool
	batch.Each(len(entries), func(i int) {
		if errs[i] != nil || ctx.Err() != nil || m.spell().Err != nil {
			return
		}
		if rt, err := c.route(entries[i].Key); err == nil {
			c.turns.alone(rt.key, func() { errs[i] = mend(&rt, m, entries[i], targets[i]) })
		}
		if errs[i] == nil {
			book.Clear(entries[i])
			cleared.Store(true)
		}
	})
	return cleared.Load()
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
