package failover

import (
	"context"
	"errors"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
)

// FlushAll empties every server. One that misses it makes the call fail, and is
// emptied before it is read again. One that refuses only makes the call fail.
func (c *Chain) FlushAll(ctx context.Context) error {
	replicas := c.pool.replicas()
	errs := make([]error, len(replicas))
	flush := func(i int) {
		m := replicas[i]
		if errs[i] != nil {
			return
		}
		if errs[i] = m.empty(context.WithoutCancel(ctx), m.missed.PendingFlushes()); tier.Failed(errs[i]) {
			m.missedWrites.Add(1)
			m.missed.Record(journal.Flush, false).Wait()
		}
	}
	err := c.pool.detach(ctx, func() {
		defer c.local.clear()
		began := time.Now()
		batch.Each(len(replicas), flush)
		// Copiers wait only for fast writes. While one server had yet to be emptied,
		// its items may have been copied to another that had been.
		if tier.Since(began) > c.pool.fastWrite {
			batch.Each(len(replicas), flush)
		}
	})
	if err != nil {
		return err
	}
	if err := errors.Join(errs...); err != nil {
		return tier.OutcomeUnknown(errors.New("FlushAll missed a server: " + err.Error()))
	}
	return nil
}

// Readmit empties the named server, which ends its exclusion after an overflow.
func (c *Chain) Readmit(ctx context.Context, name string) error {
	m, err := c.pool.named(name)
	if err != nil {
		return err
	}
	return m.empty(ctx, m.missed.PendingFlushes())
}

// Trust is Readmit for a server that cannot be flushed, and has been emptied some other way.
func (c *Chain) Trust(name string) error {
	m, err := c.pool.named(name)
	if err == nil {
		m.clearFlushes(m.missed.PendingFlushes())
	}
	return err
}

// empty flushes m, and clears the pending flushes, which must have been listed beforehand.
func (m *replica) empty(ctx context.Context, pending []journal.Entry) error {
	err := m.flush(ctx)
	if err == nil {
		m.clearFlushes(pending)
	}
	return err
}

func (m *replica) clearFlushes(pending []journal.Entry) {
	for _, e := range pending {
		m.flushedAt.Store(time.Now().UnixNano())
		m.missed.Clear(e)
	}
}
