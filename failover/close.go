package failover

import (
	"context"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

// Closing gives up on the rings after this many timeouts, and on Redis after this
// many. The time between is for telling Redis what was left undone.
const (
	closeRingsAfter = 20
	closeRedisAfter = 25
)

// BeginClose starts the time that Close may take, for a caller with work of its own
// to end first. Once that has run out, every call to a server fails at once.
func (c *Chain) BeginClose() {
	c.closing.Do(func() {
		c.settling.stopWaiting()
		ctx, cancel := context.WithCancel(context.Background())
		c.stopCountdown = cancel
		c.countdown.Go(func() {
			if !tier.Sleep(ctx, closeRingsAfter*c.cfg.Timeout) {
				return
			}
			for _, r := range c.rings {
				r.Abandon()
			}
			if c.store != nil && tier.Sleep(ctx, (closeRedisAfter-closeRingsAfter)*c.cfg.Timeout) {
				c.store.Abandon()
			}
		})
		c.closeBy = time.Now().Add(closeRedisAfter * c.cfg.Timeout)
	})
}

// Close waits for the writes in flight and settles them, hands the journal to
// Redis, and stops every goroutine. It takes at most 30 timeouts. Later calls fail
// as unavailable.
func (c *Chain) Close() (err error) {
	c.BeginClose()
	if !c.writes.Close() {
		return nil
	}
	c.detached.Close()
	c.stop()
	c.background.Wait()

	ctx, cancel := context.WithDeadline(context.Background(), c.closeBy)
	defer cancel()
	c.survey(ctx)
	c.drainSettling(ctx)
	if !c.cfg.Observer {
		batch.Each(len(c.members), func(i int) { c.replayOwn(ctx, c.members[i]) })
		c.drainSettling(ctx) // the copies that a replay adds have a second look to come
	}
	c.handOverSettling()
	for _, m := range c.members {
		if lost := m.book.Unshared(); lost > 0 && !c.cfg.Observer {
			c.cfg.Logger.Warn("twinring: closing with missed writes that no other client knows of", "node", m.name, "keys", lost)
		}
		if lost := m.checks.Unshared(); lost > 0 && !c.cfg.Observer {
			c.cfg.Logger.Warn("twinring: closing with copies that no other client knows to compare", "node", m.name, "keys", lost)
		}
	}

	c.local.clear()
	c.journal.Close()
	for _, r := range c.rings {
		r.Close()
	}
	if c.store != nil {
		err = c.store.Close()
	}
	c.stopCountdown()
	c.countdown.Wait()
	return err
}
