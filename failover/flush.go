package failover

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
)

// FlushAll empties every server. One that misses it makes the call fail, and is
// emptied before it is read again. One that refuses only makes the call fail.
func (c *Chain) FlushAll(ctx context.Context) error {
	var flushes []*flush
	err := c.pool.detach(ctx, func() {
		defer c.invalidator.noteFlush()
		defer c.local.clear()
		// A node that has joined meanwhile may have been given items from one that was yet to be emptied.
		for flushed := []*replica(nil); !slices.Equal(flushed, c.pool.replicas()); c.surveyor.catchUpIfSlept() {
			pl := c.pool.placement.Load()
			flushed, flushes = pl.replicas(), c.pool.flushAll(context.WithoutCancel(ctx), pl)
		}
	})
	if err != nil {
		return err
	}
	for _, f := range flushes {
		err = errors.Join(err, f.err)
	}
	if err != nil {
		return tier.OutcomeUnknown(errors.New("FlushAll missed a server: " + err.Error()))
	}
	return nil
}

func (p *pool) flushAll(ctx context.Context, pl *placement) (flushes []*flush) {
	for _, m := range pl.replicas() {
		flushes = append(flushes, &flush{replica: m, pending: m.missed.PendingFlushes(), journalsMiss: true})
	}
	p.empty(ctx, flushes...)
	p.noteWritten(pl, journal.Flush)
	// A write may have reached a mirror before its flush, and the master after its own.
	batch.Each(len(flushes), func(i int) {
		if m := flushes[i].replica; m.tier != Master || slices.Contains(pl.tiers[0].standby.replicas, m) {
			m.oweRefill()
		}
	})
	return flushes
}

// Readmit empties the named server, which ends its exclusion after an overflow.
func (c *Chain) Readmit(ctx context.Context, name string) error {
	m, err := c.pool.named(name)
	if err != nil {
		return err
	}
	return c.pool.believeOnceEmptied(ctx, m, func() error {
		f := &flush{replica: m, pending: m.missed.PendingFlushes()}
		c.pool.empty(ctx, f)
		return f.err
	})
}

// believeOnceEmptied also ends the suspicion of a Redis, which no journal entry stands for.
func (p *pool) believeOnceEmptied(ctx context.Context, m *replica, empty func() error) error {
	if !m.isSuspectRedis() {
		return empty()
	}
	record, runs, err := p.readRuns(ctx, m)
	if err == nil {
		err = empty()
	}
	if err != nil {
		return err
	}
	m.oweRefill()
	return p.believeRuns(ctx, m, record, runs)
}

// Trust is Readmit for a server that cannot be flushed, and has been emptied some other way.
func (c *Chain) Trust(name string) error {
	m, err := c.pool.named(name)
	if err != nil {
		return err
	}
	return c.pool.believeOnceEmptied(context.Background(), m, func() error {
		m.clearFlushes(m.missed.PendingFlushes())
		return nil
	})
}

// A flush is the emptying of one replica.
type flush struct {
	replica      *replica
	pending      []journal.Entry // the pending flushes that it clears, listed before it begins
	journalsMiss bool            // it is a caller's, so a replica that misses it must be emptied later
	unchecked    bool            // the replica may have left items, and cannot tell
	err          error
}

// empty flushes the replicas together, and sets each flush's error. It takes a second pass if a
// replica cannot check the first, or if that was slow: copiers wait only for fast writes, so the items
// of a replica that had yet to be emptied may have been copied to one that had been.
//
// A master is refilled once its pending flush is cleared. That waits until the fast writes which
// were in flight at the flush have ended, or this could happen:
//
//  1. A's write reaches the master, and our flush removes it.
//  2. A read refills the master with the backup's old value.
//  3. A's write reaches the backup, and is acknowledged.
func (p *pool) empty(ctx context.Context, flushes ...*flush) {
	for range 2 {
		began := time.Now()
		eachFlush(flushes, func(f *flush) error { return f.replica.flush(ctx) })
		slow := len(flushes) > 1 && tier.Since(began) > p.fastWrite
		eachFlush(flushes, func(f *flush) error { return f.check(ctx) })
		if !slow && !slices.ContainsFunc(flushes, func(f *flush) bool { return f.unchecked }) {
			break
		}
	}
	eachFlush(flushes, func(f *flush) error {
		if len(f.pending) > 0 && !tier.Sleep(ctx, p.fastWrite) {
			return ctx.Err()
		}
		f.replica.clearFlushes(f.pending)
		return nil
	})
}

// eachFlush takes one step of each flush that has not failed.
func eachFlush(flushes []*flush, step func(*flush) error) {
	batch.Each(len(flushes), func(i int) {
		f := flushes[i]
		if f.err != nil {
			return
		}
		if f.err = step(f); f.journalsMiss && tier.Failed(f.err) {
			f.replica.missedWrites.Add(1)
			f.replica.missed.Record(journal.Flush, false).Wait()
		}
	})
}

func (f *flush) check(ctx context.Context) error {
	node, needsCheck := f.replica.store.(flushChecker)
	if !needsCheck || f.unchecked {
		return nil
	}
	checked, err := node.CheckFlush(ctx)
	f.unchecked = !checked && err == nil
	return err
}

func (m *replica) clearFlushes(pending []journal.Entry) {
	if len(pending) > 0 {
		m.oweRefill() // first, so that whoever finds the entries gone also finds this
	}
	for _, e := range pending {
		m.flushedAt.Store(time.Now().UnixNano())
		m.missed.Clear(e)
	}
}
