package failover

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

// settlePatience, in timeouts, is how long a write waits for a server to come back.
const settlePatience = 150

// A settler makes the copies agree after writes from two processes race:
//
//  1. A's write reaches the master, and Z's reaches the backup.
//  2. Z's reaches the master, and A's reaches the backup.
//  3. Once nothing can be in flight, each reads the master. Z finds its own write.
//  4. A does not, so wherever its write is left, it puts the master's instead.
//
// Each writer replaces only its own write. Whatever else a mirror holds is for
// that writer to settle, and may be newer than the master's.
type settler struct {
	*pool
	reconciler *reconciler
	queue      *settleQueue

	mu   sync.Mutex
	busy map[task]int
}

func (s *settler) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for tier.Sleep(ctx, s.cfg.Timeout/4) {
		now := time.Now()
		s.requeueDoubted(now)
		s.mu.Lock()
		busy := maps.Clone(s.busy)
		s.mu.Unlock()
		s.settleAll(&running, now, func(w *unsettled) bool {
			if len(busy) > 0 && busy[task{w.source, true}] > 0 {
				return false
			}
			// An added copy does not wait for its source, since the third tier may confirm it.
			return now.After(w.due) && (w.added && !w.awaitsTarget || s.canRead(w, now)) && (!w.afterSwitch || !s.awaitsSwitch(w, now)) || s.waitedTooLong(w, now)
		})
	}
}

// requeueDoubted queues the [recentCopies] that are in doubt as added ones, which are taken back if their source cannot be believed.
func (s *settler) requeueDoubted(now time.Time) {
	for _, from := range s.replicas() {
		for _, c := range from.recentCopies.takeDoubted(now.Add(-recentFor * s.cfg.Timeout)) {
			s.reconciler.settleLater(unsettled{
				settleKey: settleKey{key: c.key, source: from, copiedTo: c.to},
				digest:    c.digest, began: c.at, added: true, generation: s.placement.Load().generation,
			})
		}
	}
}

// drain settles what is queued now. It waits until each write is due, but not for a server.
func (s *settler) drain(ctx context.Context) {
	for end := time.Now().Add(3 * s.fastWrite); ctx.Err() == nil; { // long enough for the second looks that this queues
		now, waiting := time.Now(), false
		var running sync.WaitGroup
		s.settleAll(&running, s.latestDue(), func(w *unsettled) bool {
			canRead := s.canRead(w, now) && !s.awaitsSwitch(w, now)
			waiting = waiting || canRead
			return canRead && now.After(w.due)
		})
		if running.Wait(); !waiting || now.After(end) {
			return
		}
		tier.Sleep(ctx, s.cfg.Timeout/16)
	}
}

// latestDue is a time by which all that is queued will be due.
func (s *settler) latestDue() time.Time { return time.Now().Add(2 * s.fastWrite) }

// handOver leaves to other processes what a closing one has not settled.
func (s *settler) handOver() {
	taken, finished := s.queue.take(s.latestDue(), func(*unsettled) bool { return true })
	defer finished()
	for _, writes := range taken {
		batch.Each(len(writes), func(i int) { s.reconciler.checkLater(writes[i].key, writes[i].unanswered, s.targets(writes[i])...) })
		s.queue.done(len(writes))
	}
}

// targets lists the replicas in which w may have to give way.
func (s *settler) targets(w *unsettled) []*replica {
	if w.copiedTo != nil {
		return []*replica{w.copiedTo}
	}
	if rt, err := s.route(w.key); err == nil {
		return rt.mirrors()
	}
	return nil
}

// canRead reports whether the server that w waits for is up, and no late write can still change it.
func (s *settler) canRead(w *unsettled, now time.Time) bool {
	m := w.awaited()
	status, mayLandLate := m.Status(), w.unanswered || w.awaitsTarget
	return status.Err == nil && m.surveyed.Load() == status && (!mayLandLate || min(now.Sub(status.Since), now.Sub(w.began)) > s.lateWrite)
}

// waitedTooLong reports whether to give up on a server that is down. It may come back
// with its items, but waiting must not fill the queue.
func (s *settler) waitedTooLong(w *unsettled, now time.Time) bool {
	status, patience := w.awaited().Status(), settlePatience*s.cfg.Timeout
	if w.awaited().departed.Load() {
		return true
	}
	if status.Err == nil { // a proxy stays up while a server behind it is down
		return !w.unanswered && w.awaited().Identity().Proxy && now.Sub(w.began) > patience
	}
	return !w.unanswered && (now.Sub(status.Since) > patience || s.queue.size.Load() > maxUnsettled/2)
}

// retryLater puts w back, unless it has waited for its server long enough.
func (s *settler) retryLater(w *unsettled) {
	if now := time.Now(); !s.waitedTooLong(w, now) {
		w.due = now.Add(s.cfg.Timeout)
		s.queue.putBack(w)
	}
}

// mustWaitFor reports whether w should be settled when m is back, and not left to a check.
// Without Redis a check never learns what the master has missed: see the race at [reconciler.check].
func (s *settler) mustWaitFor(m *replica, w *unsettled) bool {
	return !s.journal.Shared() && !m.missed.Has(w.key) && time.Since(w.began) < settlePatience*s.cfg.Timeout
}

// suspects lists the targets that may still hold w. A hot key leaves a write in each lane, and looking at each
// under the key's lock would hold its callers up. So for every lane but the first, the targets are read here, without it.
func (s *settler) suspects(w *unsettled) []*replica {
	targets := s.targets(w)
	if s.awaitsSwitch(w, time.Now()) { // the new home may be deciding for others
		rt, _ := s.route(w.key)
		targets = slices.DeleteFunc(targets, func(m *replica) bool { return m == rt.standby })
	}
	if w.lane == 0 {
		return targets
	}
	return slices.DeleteFunc(targets, func(m *replica) bool {
		held, err := m.inspect(w.key)
		return err == nil && held.digest() != w.digest
	})
}

// settle brings each write's targets into line, and hands on those that it cannot.
func (s *settler) settle(writes []*unsettled) {
	var switched, others []*unsettled
	for _, w := range writes {
		if s.hasSwitched(w) {
			switched = append(switched, w)
		} else {
			others = append(others, w)
		}
	}
	s.settleBySource(others)
	s.settleSwitched(switched)
}

func (s *settler) settleBySource(writes []*unsettled) {
	var transfers []transfer
	var causes []*unsettled
	targets := make([][]*replica, len(writes))
	batch.Each(len(writes), func(i int) { targets[i] = s.suspects(writes[i]) })
	for i, w := range writes {
		for _, m := range targets[i] {
			transfers, causes = append(transfers, transfer{w.key, m, s.reconciler.settle(w)}), append(causes, w)
		}
	}
	s.reconciler.reconcile(context.Background(), transfers, false, func(i int, err error) {
		switch w, to := causes[i], transfers[i].to; {
		case w.unanswered: // we do not know what it left, so we could not recognise it in a mirror
			s.reconciler.checkLater(w.key, true, to)
		case err == nil || isConflict(err) || s.queue.superseded(w):
		case errors.Is(err, errSourceDown), tier.Failed(err) && (s.mustWaitFor(to, w) || s.reconciler.isUndisputed(w)):
			s.retryLater(w)
		case w.copiedTo == nil: // all of them, since what this one holds may come to win
			rt, _ := s.route(w.key)
			s.reconciler.checkMirrors(&rt)
		default:
			s.reconciler.checkLater(w.key, false, to)
			if w.added && tier.Failed(err) && to.tier != Master { // only the copy's maker knows to take it back
				w.awaitsTarget = true
				s.retryLater(w)
			}
		}
	})
}
