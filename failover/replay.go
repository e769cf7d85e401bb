package failover

import (
	"context"
	"errors"
	"slices"
	"sync"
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
	// manyEntries is where fetching a list in vain starts to cost.
	manyEntries = 256
)

// A replayer works the journal off: it picks the entries that can be dealt with, has
// their keys reconciled, and clears them.
type replayer struct {
	*pool
	surveyor   *surveyor
	reconciler *reconciler
	running    sync.WaitGroup
}

// replaying is a replica's part of a replayer's state.
type replaying struct {
	busy       atomic.Bool
	turnedAway time.Time // when another process last had the lock
}

// start begins a replay for each replica that has entries, unless one is running. An observer replays nothing.
func (r *replayer) start(ctx context.Context, lastSurvey time.Time) {
	for _, m := range r.replicas() {
		state := &m.replaying
		if r.cfg.Observer || m.missed.Depth()+m.checks.Depth() == 0 || state.busy.Swap(true) {
			continue
		}
		r.running.Go(func() {
			defer state.busy.Store(false)
			if m.needsFlush() {
				_ = m.ping(ctx) // no read goes there, so nothing else would show a restart
			}
			r.replayOwn(ctx, m)
			for _, list := range []*journal.List{m.missed, m.checks} {
				if state.turnedAway.Before(lastSurvey) && !r.replayShared(ctx, m, list) {
					state.turnedAway = time.Now()
				}
			}
		})
	}
}

func isMasterAndOut(m *replica) bool { return m.tier == Master && (m.isDown() || m.needsFlush()) }

// drain is a closing process's last replay.
func (r *replayer) drain(ctx context.Context) {
	if replicas := r.replicas(); !r.cfg.Observer {
		batch.Each(len(replicas), func(i int) { r.replayOwn(ctx, replicas[i]) })
	}
}

func (r *replayer) warnOfUnshared() {
	for _, m := range r.replicas() {
		if lost := m.missed.Unshared(); lost > 0 && !r.cfg.Observer {
			r.cfg.Logger.Warn("twinring: closing with missed writes that no other client knows of", "node", m.name, "keys", lost)
		}
		if lost := m.checks.Unshared(); lost > 0 && !r.cfg.Observer {
			r.cfg.Logger.Warn("twinring: closing with copies that no other client knows to compare", "node", m.name, "keys", lost)
		}
	}
}

// replayOwn shares what it can, and replays what no other process would.
func (r *replayer) replayOwn(ctx context.Context, m *replica) {
	for _, list := range []*journal.List{m.missed, m.checks} {
		list.Share(ctx)
		for more := true; more && r.mayReplay(m); {
			more = r.replay(ctx, m, list, list.Own(replayChunk, r.isReady(m, list)))
		}
		if list == m.missed && !r.journal.Reachable() {
			r.restAfterProxy(ctx, m)
		}
	}
}

// mayReplay yields to callers while they fill m's link, unless only a repair protects other processes from m's old values.
func (r *replayer) mayReplay(m *replica) bool {
	return !m.isDown() && (!m.isBacklogged() || !r.journal.Reachable())
}

// restAfterProxy spaces out the replays for a server behind a proxy, which may be down. Only trying shows that.
func (r *replayer) restAfterProxy(ctx context.Context, m *replica) {
	if m.Identity().Proxy && m.missed.Len() > 0 && !r.surveyor.stopped.Load() {
		tier.Sleep(ctx, r.lateWrite)
	}
}

// replayShared replays what is in Redis. It reports false if that is not worth trying again before the next survey.
func (r *replayer) replayShared(ctx context.Context, m *replica, list *journal.List) (mayRetry bool) {
	if !r.mayReplay(m) || ctx.Err() != nil || !list.MayPull(r.isReady(m, list)) {
		return true
	}
	// Each process in turn would fetch a long list, only to find that most of it has to wait.
	mustWait := m.ping(ctx) != nil || !r.journal.Complete() || list == m.checks && slices.ContainsFunc(r.serving(), isMasterAndOut)
	if m.isDown() || mustWait && list.Backlog() > manyEntries {
		return true
	}
	life := replayLockLife * r.cfg.Timeout
	if !list.Lock(life) {
		return false
	}
	defer list.Lock(0)
	for r.replay(ctx, m, list, list.Pull(ctx, replayChunk, r.isReady(m, list))) {
		if r.surveyor.request(); !r.mayReplay(m) || !list.Lock(life) {
			break
		}
	}
	r.restAfterProxy(ctx, m)
	return true
}

// isReady returns the test for the entries in one of m's lists that a replay may take now.
func (r *replayer) isReady(m *replica, list *journal.List) func(journal.Entry) bool {
	return func(e journal.Entry) bool {
		switch _, overflowed := e.Overflow(); {
		case overflowed:
			return list == m.checks || r.endsByFlush(m, e)
		case m.StatusOf(e.Key).Err != nil || r.mayLandLate(m, e, time.Now()) || r.mayBePartial(e):
			return false
		case list == m.checks:
			rt, err := r.route(e.Key)
			return err != nil || rt.master().readable(e.Key) == nil && r.journal.Complete() && !rt.isHeldFor(rt.master())
		}
		return true
	}
}

// endsByFlush reports whether an overflow is ended by emptying m. Any other waits for a sweep, or for an operator.
func (p *pool) endsByFlush(m *replica, overflow journal.Entry) bool {
	return p.cfg.FlushOnOverflow || m.restartedSince(overflow) || m.can.flushOwnKeys && !p.sweepsRun()
}

// replay deals with entries from one of m's lists, and reports whether it cleared any.
func (r *replayer) replay(ctx context.Context, m *replica, list *journal.List, entries []journal.Entry) bool {
	flushes := slices.DeleteFunc(slices.Clone(entries), func(e journal.Entry) bool { return !e.NeedsFlush() })
	switch {
	case len(flushes) > 0 && list == m.missed:
		return r.runFlushes(ctx, m, flushes)
	case len(flushes) > 0: // m has missed nothing, so this is no reason to empty it
		r.cfg.Logger.Warn("twinring: dropped more checks than the journal holds; copies of keys whose writes raced may differ", "node", m.name)
		m.oweRefill()
		list.Clear(flushes[0])
		return true
	}
	if m.Identity().Proxy && len(entries) > 0 {
		entries = r.awaitBackends(ctx, m, entries)
	}
	transfers := make([]transfer, len(entries))
	for i, e := range entries {
		s := r.reconciler.check
		if list == m.missed {
			s = r.yielding(r.reconciler.repair(e))
		}
		transfers[i] = transfer{e.Key, m, r.unlessStray(s)}
	}
	var cleared atomic.Bool
	r.reconciler.unsettled.awaitRoom()
	r.reconciler.reconcile(ctx, transfers, true, func(i int, err error) {
		if err == nil {
			list.Clear(entries[i])
			cleared.Store(true)
		}
	})
	return cleared.Load()
}

// unlessStray lets an entry be cleared if its key has moved elsewhere. A move that brings it back corrects the node.
func (r *replayer) unlessStray(s strategy) strategy {
	return func(rt *route, target snapshot) error {
		if r.registration != nil && rt.placement.isStray(rt.key, target.replica) {
			return nil
		}
		return s(rt, target)
	}
}

// yielding skips the rest of a chunk once it is no longer the time for a replay.
func (r *replayer) yielding(s strategy) strategy {
	return func(rt *route, target snapshot) error {
		if !r.mayReplay(target.replica) {
			return tier.ErrUnavailable
		}
		return s(rt, target)
	}
}

// awaitBackends returns the entries whose servers behind a proxy answer, once no write can land
// there late. The proxy stays up meanwhile, so its status does not tell when those came back.
func (r *replayer) awaitBackends(ctx context.Context, m *replica, entries []journal.Entry) (ready []journal.Entry) {
	for chunk := range slices.Chunk(entries, readBackKeys) {
		keys := make([]string, len(chunk))
		for i, e := range chunk {
			keys[i] = e.Key
		}
		answer := m.getAll(ctx, keys, query{})
		for i, e := range chunk {
			if _, err := answer(i); err == nil {
				ready = append(ready, e)
			}
		}
	}
	if slices.ContainsFunc(ready, journal.Entry.Unanswered) && !tier.Sleep(ctx, r.lateWrite) {
		return nil
	}
	return ready
}

// runFlushes empties m, unless a restart has certainly done so since each entry was
// recorded. It reports whether any entries were cleared.
func (r *replayer) runFlushes(ctx context.Context, m *replica, flushes []journal.Entry) bool {
	if slices.ContainsFunc(flushes, func(e journal.Entry) bool {
		return !m.restartedSince(e) || m.Identity().Started.Before(e.Recorded())
	}) {
		f := &flush{replica: m, pending: flushes}
		if r.empty(ctx, f); !errors.Is(f.err, ring.ErrNoFlush) {
			return f.err == nil
		}
		// It does not allow flushing, so it would have refused the FlushAll that it missed.
		// An overflow then ends only with a restart, even one whose time is not certain.
		flushes = slices.DeleteFunc(flushes, func(e journal.Entry) bool { return e.Key != journal.Flush && !m.restartedSince(e) })
	}
	m.clearFlushes(flushes)
	return len(flushes) > 0
}
