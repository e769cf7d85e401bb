package failover

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/journal"
)

// adopt places keys as m says.
func (mb *member) adopt(ctx context.Context, m *journal.Membership) error {
	tiers, err := mb.tiersOf(ctx, m)
	if err != nil {
		return err
	}
	before, next := mb.placement.Load(), placement{tiers: tiers, membership: m}
	last := before.membership
	leftBehind := mb.registration != nil && !hasKeptUp(last, m, mb.acked)
	next.heldSince = mb.timePhase(last, m, leftBehind)
	joining := without(next.replicas(), before.replicas())
	batch.Each(len(joining), func(i int) {
		if _ = joining[i].ping(ctx); mb.registration == nil { // with no shared journal, a survey has nothing to tell
			joining[i].surveyed.Store(joining[i].Status())
		}
	})
	mb.departed = append(mb.departed, without(before.replicas(), next.replicas())...)
	if mb.place(next); leftBehind {
		mb.registration.firstValid.Store(before.generation + 1)
	}
	mb.adopted, mb.drained = before.generation+1, mb.locks.barrier()
	if leftBehind {
		mb.journalUnconfirmed(before)
	}
	for _, r := range mb.departed {
		r.depart()
	}
	if last != nil || m.Phase != journal.Stable || listsOf(m).String() != mb.cfg.Layout {
		mb.cfg.Logger.InfoContext(ctx, "twinring: the pool's lists are in a new phase", "phase", string(m.Phase), "ring", m.Moving, "epoch", m.Epoch, "step", m.Step, "reading", listsOf(m).String())
	}
	mb.surveyor.request()
	return nil
}

// hasKeptUp is false if the pool has, since last, taken a step that needed our word and did not
// have it, or is not where it was before. A step from before we joined needed no word of ours.
func hasKeptUp(last, m *journal.Membership, acked uint64) bool {
	return last != nil && (acked >= m.Acked || m.Acked == last.Acked) && m.Step > last.Step && m.Born == last.Born
}

// timePhase notes when m's phase began here. It returns when conditional writes began to be held, if they are.
func (mb *member) timePhase(last, m *journal.Membership, leftBehind bool) (heldSince time.Time) {
	if mb.stepBegan = time.Now(); last == nil || last.Began != m.Began || last.Phase == journal.Copy {
		mb.copied = mb.stepBegan
	}
	if sameHold := m.Phase == journal.Settle && !leftBehind && last != nil && last.Phase == journal.Hold && m.Step == last.Step+1; !sameHold {
		mb.holdBegan, mb.refuses = time.Time{}, false
	}
	if holdsWrites(m.Phase) {
		mb.holdBegan = cmp.Or(mb.holdBegan, mb.stepBegan)
		mb.lastHold = mb.holdBegan
	}
	if mb.refuses {
		return time.Time{}
	}
	return mb.holdBegan
}

func (mb *member) closeDeparted() {
	if len(mb.departed) > 0 && mb.drained() {
		closeNodes(mb.departed)
		mb.departed = nil
	}
}

// without reuses the array of replicas.
func without(replicas, others []*replica) []*replica {
	return slices.DeleteFunc(replicas, func(m *replica) bool { return slices.Contains(others, m) })
}
