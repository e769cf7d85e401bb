package failover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/journal"
)

// A member's rules for when it acknowledges a step, and when it takes the pool to the next. Any client may do that.

// restFor, in timeouts, follows a hold that came to nothing, and a new list that was refused.
const restFor = 25

var (
	errEarlierWork = errors.New("its writes, loads or settling from the last phase have yet to end")
	errHoldFailed  = errors.New("the last hold took too long, and the next is not due yet")
)

// acknowledge does so for the present step, once nothing that this process does rests on an earlier one.
func (mb *member) acknowledge(ctx context.Context) {
	pl := mb.placement.Load()
	m, loading := pl.membership, mb.registration.hasReservationBefore(mb.adopted)
	if m == nil {
		return
	}
	// There can be no switch without our word, so callers need not wait for Redis to say that the hold is off.
	if mb.isHoldOverdue() && !mb.refuses && !mb.hasAllowedSwitch() {
		released := *pl
		released.heldSince, mb.refuses = time.Time{}, true
		mb.place(released)
	}
	if mb.acked != m.Step {
		if mb.waiting = mb.whyNotDone(ctx, pl, loading); mb.waiting == nil {
			mb.acked = m.Step
		}
	}
}

func (mb *member) isHoldOverdue() bool {
	return !mb.holdBegan.IsZero() && time.Since(mb.holdBegan) > holdFor*mb.cfg.Timeout
}

func (mb *member) hasAllowedSwitch() bool {
	m := mb.membership()
	return m.Phase == journal.Settle && mb.acked == m.Step
}

func (mb *member) whyNotDone(ctx context.Context, pl *placement, loading bool) error {
	switch phase := pl.phase(); {
	case mb.refuses || phase == journal.Ready && time.Since(mb.lastHold) < restFor*mb.cfg.Timeout:
		return errHoldFailed
	case !mb.drained():
		return errEarlierWork
	case phase == journal.Settle:
		if mb.queue.hasEarlier(mb.adopted, mb.isMovingWrite) {
			return errEarlierWork
		}
		return mb.whyNotReady(pl)
	case phase == journal.Join || phase == journal.Ready || phase == journal.Switch:
		if loading || mb.queue.hasEarlier(mb.adopted, (*unsettled).willBeSettled) {
			return errEarlierWork
		}
		if phase == journal.Ready {
			nodes := pl.moving().standby.replicas
			batch.Each(len(nodes), func(i int) { _ = nodes[i].ping(ctx) }) // their states tell the outcome
			return mb.whyNotReady(pl)
		}
		return whyUnshared(pl)
	}
	return nil
}

func (mb *member) isMovingWrite(w *unsettled) bool {
	rt, _ := mb.route(w.key)
	return w.copiedTo == nil && rt.standby != nil && w.willBeSettled()
}

// whyUnshared keeps the client that copies from taking a node for clean, when only we know what it has missed.
func whyUnshared(pl *placement) error {
	for _, m := range pl.replicas() {
		if m.missed.AwaitsSharing() {
			return fmt.Errorf("it has yet to tell Redis what %s has missed", m.name)
		}
	}
	return nil
}

// whyNotReady says why the new homes may not have all that the old ones do.
func (mb *member) whyNotReady(pl *placement) error {
	if mb.cfg.Operator { // it writes no keys, and may run where it cannot reach the new nodes
		return whyUnshared(pl)
	}
	t, canRefill := pl.moving(), !slices.ContainsFunc(pl.serving(), (*replica).isDown)
	canCheck, isPatient := !slices.ContainsFunc(t.serving.replicas, isMasterAndOut), time.Since(mb.copied) < awaitSourceFor*mb.cfg.Timeout
	for _, m := range slices.Concat(t.standby.replicas, t.serving.replicas) {
		switch status, stays := m.describe(), slices.Contains(t.standby.replicas, m); {
		case stays && t.source == Master && m.checks.Depth() > 0 && canCheck && isPatient:
			return fmt.Errorf("%s has copies that are yet to be compared", m.name)
		case status.State == Up, status.State == Down && !stays:
		case status.State == Repairing && !isPatient:
			// It keeps missing writes, perhaps from the very load that the move is to relieve. Reads bypass it for those.
		case status.State != Warming:
			return fmt.Errorf("%s is %s: %s", m.name, status.State, status.Cause)
		case stays && canRefill && m.refills.Depth() > 0:
			return fmt.Errorf("%s has yet to be refilled", m.name)
		}
	}
	return whyUnshared(pl)
}

// nextStep returns the step that is due, if any, and what Redis has to check before it is taken. hasSay means that wanted counts.
func (mb *member) nextStep(ctx context.Context, census journal.Census, wanted Lists, hasSay bool) (*journal.Membership, journal.Need) {
	m := census.Membership
	agreed := hasSay && census.Wants == 1 && census.AgreedFor >= mb.cfg.Membership.MoveAfter
	switch {
	case mb.refuses: // so there has been no switch, whatever Redis has lost
		return stepTo(m, journal.Ready), journal.Unchanged
	case mb.isHoldOverdue() && census.Behind+census.Fixed > 0:
		return stepTo(m, journal.Ready), journal.Registered
	case mayBeCalledOff(m.Phase) && (census.Fixed > 0 || agreed && !wanted.of(movingIn(m)).equal(listOf(m.Standby))):
		// The new homes miss the writes of a client that cannot follow, so the copy is void.
		return stepTo(m, journal.Leave), journal.Registered
	case mb.acked != m.Step || census.Behind+census.Fixed > 0:
		return nil, 0
	case m.Phase == journal.Stable:
		if mb.waiting = nil; !agreed || !mb.wantsOther(wanted) {
			return nil, 0
		}
		return mb.firstStep(ctx, m, wanted), journal.Agreed
	case m.Phase == journal.Copy || m.Phase == journal.Purge:
		if mb.waiting = nil; mb.healer.sweptStep.Load() != m.Step {
			mb.waiting = mb.healer.whyNoSweep()
			return nil, 0
		}
	}
	return advance(m), journal.Acknowledged
}

// firstStep returns nil if the wanted lists are refused.
func (mb *member) firstStep(ctx context.Context, m *journal.Membership, wanted Lists) *journal.Membership {
	if mb.waiting = mb.refusal; mb.refusal != nil && time.Since(mb.refused) < restFor*mb.cfg.Timeout {
		return nil
	}
	next, err := startMove(m, wanted)
	if err == nil {
		// The lease keeps hundreds of clients from all dialling every node at once.
		err = mb.newLease("vet", "checking the new list").during(ctx, func(ctx context.Context) error { return mb.vetNewList(ctx, next) })
		if errors.Is(err, errLeaseHeld) {
			return nil
		} else if err != nil {
			err = fmt.Errorf("the %s ring's new list is refused: %w", next.Moving, err)
		}
	}
	if mb.waiting, mb.refusal, mb.refused = err, err, time.Now(); err != nil {
		mb.warnOf(err)
		return nil
	}
	return next
}
