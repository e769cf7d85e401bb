package failover

import (
	"context"
	"log/slog"
	"time"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
)

const announceEvery = 30 * time.Second

// watch logs each change of a server's state. It starts a survey once a timeout,
// and at once when a server goes or returns.
func (c *Chain) watch(ctx context.Context, changes <-chan struct{}) {
	c.background.Go(func() { c.keepSurveying(ctx) })
	ticker := time.NewTicker(c.cfg.Timeout)
	defer ticker.Stop()
	logged := make([]State, len(c.members))
	for i := range logged {
		logged[i] = Up
	}
	for {
		for i, m := range c.members {
			if status := m.status(); status.State != logged[i] {
				c.logChange(ctx, logged[i], status)
				logged[i] = status.State
			}
		}
		tier.Signal(c.surveyNow)
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-changes:
		}
	}
}

func (c *Chain) logChange(ctx context.Context, was State, now NodeStatus) {
	level := map[State]slog.Level{Down: slog.LevelWarn, Overflowed: slog.LevelError}[now.State] // otherwise Info
	c.cfg.Logger.Log(ctx, level, "twinring: node is "+string(now.State), "node", now.Name, "addr", now.Addr, "was", string(was), "cause", now.Cause)
}

func (c *Chain) keepSurveying(ctx context.Context) {
	var announced time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.surveyNow:
		}
		c.survey(ctx)
		if !c.cfg.Observer && time.Since(announced) > announceEvery && c.journal.Announce(ctx, c.cfg.Layout) == nil {
			announced = time.Now()
		}
	}
}

// survey learns from Redis what the servers have missed. If Redis cannot be
// reached, this process's own journal has to do.
func (c *Chain) survey(ctx context.Context) {
	began := time.Now()
	if c.overdue(c.lastSurvey.Load()) {
		c.store.ProbeNow(ctx) // what we know of Redis's health is as old
	}
	spells := make([]*tier.Status, len(c.members))
	for i, m := range c.members {
		spells[i] = m.spell()
	}
	summary, err := c.journal.Survey(ctx)
	c.journal.ForgetBacklogs(c.lateLanding)
	complete := err == nil
	for i, m := range c.members {
		up := spells[i].Err == nil
		if up && m.surveyed.Load() != spells[i] {
			m.book.Returned()
			m.checks.Returned()
		}
		if err == nil {
			complete = m.book.Refresh(ctx, summary, up) == nil && complete
			_ = m.checks.Refresh(ctx, summary, false) // no read depends on these, so only a replay lists them
			c.compareIncarnation(ctx, m, summary)
		}
		// A debt that is gone was paid with a flush, whoever sent it.
		indebted := len(m.book.PendingFlushes()) > 0
		if m.indebted && !indebted {
			m.emptied.Store(time.Now().UnixNano())
		}
		m.indebted = indebted
		m.surveyed.Store(spells[i])
		tier.Signal(m.surveyedAgain)
	}
	// A survey that failed only because this process stood still is no attempt.
	if complete || c.store.Status().Err != nil {
		c.markSurvey(began)
	}
}

// compareIncarnation lets a client that starts after a restart know of it: Redis
// names the old incarnation until the new one has warmed up.
func (c *Chain) compareIncarnation(ctx context.Context, m *member, summary journal.Summary) {
	seen, current := summary.Seen(m.book), m.incarnation()
	m.seen.Store(seen)
	if current == 0 || current == seen || c.cfg.Observer {
		return
	}
	if seen == 0 || m.announced != current && !m.warming() {
		m.book.SetSeen(ctx, current)
		m.announced = current
	}
}
