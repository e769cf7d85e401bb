package failover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// FlushAll empties every server. One that misses it makes the call fail, and is
// emptied before it is believed again. One that refuses only makes the call fail.
func (c *Chain) FlushAll(ctx context.Context) error {
	errs := make([]error, len(c.members))
	err := c.detach(ctx, func() {
		defer c.local.clear()
		began := time.Now()
		c.flushEach(context.WithoutCancel(ctx), errs)
		// Copiers wait only for fast writes. While one server had yet to be emptied,
		// its items may have been copied to another that had been.
		if tier.Since(began) > c.inFlight {
			c.flushEach(context.WithoutCancel(ctx), errs)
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

// flushEach empties the servers that have no error yet, and journals those that miss it.
func (c *Chain) flushEach(ctx context.Context, errs []error) {
	batch.Each(len(c.members), func(i int) {
		m := c.members[i]
		if errs[i] != nil {
			return
		}
		if errs[i] = c.flush(ctx, m, m.book.PendingFlushes()); tier.Failed(errs[i]) {
			m.missedWrites.Add(1)
			m.book.Record(journal.Flush, false).Wait()
		}
	})
}

// Readmit empties the named server, which ends its exclusion after an overflow.
func (c *Chain) Readmit(ctx context.Context, name string) error {
	m, err := c.named(name)
	if err != nil {
		return err
	}
	return c.flush(ctx, m, m.book.PendingFlushes())
}

// Trust is Readmit for a server that cannot be flushed, and has been emptied some other way.
func (c *Chain) Trust(name string) error {
	m, err := c.named(name)
	if err == nil {
		m.forgive(m.book.PendingFlushes())
	}
	return err
}

// named finds a server by its name or its address.
func (c *Chain) named(name string) (*member, error) {
	i := slices.IndexFunc(c.members, func(m *member) bool { return m.name == name || m.node != nil && m.node.Addr() == name })
	if i < 0 {
		return nil, fmt.Errorf("twinring: no server is named %q", name)
	}
	return c.members[i], nil
}

// flush empties m, which pays the debts that were known beforehand.
func (c *Chain) flush(ctx context.Context, m *member, debts []journal.Entry) (err error) {
	if m.node == nil {
		err = c.store.Flush(ctx)
	} else {
		err = m.node.Do(ring.Command{Verb: ring.Flush}).Err
	}
	if err == nil {
		m.forgive(debts)
	}
	return err
}

func (m *member) forgive(debts []journal.Entry) {
	for _, e := range debts {
		m.emptied.Store(time.Now().UnixNano())
		m.book.Clear(e)
	}
}
