package failover

import (
	"context"
	"slices"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/journal"
)

// Writes that race across a switch have no one home to go by:
//
//  1. Our Set reaches the old home last, and Z's reaches the new home last.
//  2. We settle by the old home, and find our own write.
//  3. Z has switched. It settles by the new home, finds its own write, and the mirrors stay as they are.
//
// So once others may have switched, we settle again when we have too. Then the new home's item is given to every mirror.
// Without Redis that can take long, so the other mirrors are first settled by the old home, as usual.

// awaitsSwitch reports whether w is a write on a moving key that came too late to be settled by the old home alone.
func (s *settler) awaitsSwitch(w *unsettled, now time.Time) bool {
	pl := s.placement.Load()
	if pl.phase() != journal.Settle || pl.heldSince.IsZero() || w.copiedTo != nil || w.generation < pl.generation {
		return false
	}
	rt, _ := pl.route(w.key, s.cfg.Rule(w.key))
	return rt.isHeldFor(w.source) && now.Sub(w.began) < settlePatience*s.cfg.Timeout && s.queue.size.Load() < maxUnsettled/2
}

// repeatAfterSwitch queues those of the writes again that the old home cannot settle for good.
func (s *settler) repeatAfterSwitch(writes []*unsettled) {
	now := time.Now()
	for _, w := range writes {
		if !w.afterSwitch && s.awaitsSwitch(w, now) {
			again := *w
			again.afterSwitch = true
			s.queue.add(&again)
		}
	}
}

// hasSwitched reports whether w is a write whose key may have been read from another home when it began.
func (s *settler) hasSwitched(w *unsettled) bool {
	pl := s.placement.Load()
	if w.generation == pl.generation || w.copiedTo != nil || w.unanswered {
		return false
	}
	rt, err := pl.route(w.key, s.cfg.Rule(w.key))
	return err == nil && w.source != rt.master() && (!slices.Contains(rt.replicas(), w.source) || rt.standby != nil && pl.phase() == journal.Switch)
}

// settleSwitched gives the master's item to the mirrors that differ. It finds those without the key's lock, which callers need.
func (s *settler) settleSwitched(writes []*unsettled) {
	targets := make([][]*replica, len(writes))
	batch.Each(len(writes), func(i int) {
		rt, err := s.route(writes[i].key)
		if err != nil {
			return
		}
		counts, err := rt.master().inspect(rt.key)
		inDoubt := err != nil || rt.master().missed.Bypasses(rt.key)
		for _, m := range rt.mirrors() {
			if held, err := m.inspect(rt.key); inDoubt || err != nil || held.content() != counts.content() {
				targets[i] = append(targets[i], m)
			}
		}
	})
	var transfers []transfer
	for i, w := range writes {
		for _, m := range targets[i] {
			transfers = append(transfers, transfer{w.key, m, s.reconciler.check})
		}
	}
	s.reconciler.reconcile(context.Background(), transfers, true, func(i int, err error) {
		if err != nil {
			transfers[i].to.checks.Record(transfers[i].key, false).Wait()
		}
	})
}
