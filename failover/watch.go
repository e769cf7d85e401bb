package failover

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// warnEvery spaces out the warnings about a server that cannot keep up.
const warnEvery = time.Minute

// logged is what the log last said of a server.
type logged struct {
	state    State
	cause    error // one of those that are logged even if the server was down already
	degraded bool
	skipped  uint64
	warned   time.Time // of skipped calls
}

// watch wakes the surveyor once a timeout, and at once when a server goes down or comes
// back. It also logs each change of state, which therefore never waits for Redis.
func (s *surveyor) watch(ctx context.Context) {
	for tick := time.Tick(s.cfg.Timeout); ; {
		for _, m := range s.replicas() {
			m.logged = s.logChanges(ctx, m, m.logged)
		}
		if tier.Signal(s.wake); ctx.Err() != nil {
			return
		}
		select {
		case <-ctx.Done():
		case <-tick:
		case <-s.changes:
		}
	}
}

func (s *surveyor) logChanges(ctx context.Context, m *replica, before logged) logged {
	status, was := m.describe(), cmp.Or(before.state, Up)
	now := logged{state: status.State, degraded: status.Degraded != "", skipped: status.Skipped, warned: before.warned}
	if now.state == Down {
		now.cause = before.cause
		for _, cause := range []error{ring.ErrLogin, tier.ErrFlapping} {
			if errors.Is(m.Status().Err, cause) {
				now.cause, status.Cause = cause, causeOf(m.Status().Err)
			}
		}
	}
	if ctx.Err() == nil && (now.state != was || !errors.Is(now.cause, before.cause)) {
		level := map[State]slog.Level{Down: slog.LevelWarn, Overflowed: slog.LevelError}[now.state] // otherwise Info
		s.cfg.Logger.Log(ctx, level, "twinring: node is "+string(now.state), "node", status.Name, "addr", status.Addr, "was", string(was), "cause", status.Cause)
	}
	if now.degraded && !before.degraded {
		s.cfg.Logger.WarnContext(ctx, "twinring: node fails for some keys", "node", status.Name, "cause", status.Degraded)
	}
	if skipped := now.skipped - before.skipped; skipped > 0 {
		s.cfg.Logger.DebugContext(ctx, "twinring: calls went on without node", "node", status.Name, "addr", status.Addr, "calls", skipped)
		if now.state != Down && time.Since(now.warned) > warnEvery {
			s.cfg.Logger.WarnContext(ctx, "twinring: node cannot keep up, so calls go on without it", "node", status.Name, "addr", status.Addr, "latency", status.Latency)
			now.warned = time.Now()
		}
	}
	return now
}
