package failover

import (
	"context"
	"errors"
	"time"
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
	c.settler.queue.stopWaiting()
	c.pool.beginClose()
}

// Close waits for the writes in flight and settles them, hands the journal to
// Redis, and stops every goroutine. It takes at most 30 timeouts. Later calls fail
// as unavailable.
func (c *Chain) Close() error {
	c.BeginClose()
	if !c.pool.writes.Close() {
		return nil
	}
	c.pool.detached.Close()
	c.stop()
	c.background.Wait()
	c.replayer.running.Wait()

	ctx, cancel := context.WithDeadline(context.Background(), c.pool.closeBy)
	defer cancel()
	c.surveyor.survey(ctx)
	c.settler.drain(ctx)
	c.replayer.drain(ctx)
	c.settler.drain(ctx) // the copies that the replay added have a second look to come
	c.settler.handOver()
	c.replayer.warnOfUnshared()
	c.local.clear()
	return c.pool.close()
}

func (p *pool) beginClose() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closeBy.IsZero() {
		return
	}
	p.closeBy = time.Now().Add(closeRedisAfter * p.cfg.Timeout)
	for _, t := range p.opened {
		after := closeRingsAfter * p.cfg.Timeout
		if t.source == Redis {
			after = closeRedisAfter * p.cfg.Timeout
		}
		p.timers = append(p.timers, time.AfterFunc(after, t.abandon))
	}
}

func (p *pool) close() (err error) {
	p.journal.Close()
	for _, t := range p.opened {
		err = errors.Join(err, t.close())
	}
	for _, timer := range p.timers {
		timer.Stop()
	}
	return err
}
