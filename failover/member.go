package failover

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
)

// wantsUnknown stands for the lists of a client whose discovery has yet to answer. It matches none, so no move starts meanwhile.
const wantsUnknown = "unknown"

// These are in timeouts.
const (
	// checkInEvery is while nothing moves.
	checkInEvery = 15
	// foundAfter gives every running client a turn to put back lists that Redis has lost.
	foundAfter = 20
	// readyWithin is how lately every client must have checked in for a hold to start. One that has died would make it fail.
	readyWithin = 4
)

// A member keeps this process's placement in step with the pool's membership, and acknowledges each step.
type member struct {
	*pool
	surveyor *surveyor
	healer   *healer
	queue    *settleQueue
	wake     chan struct{}

	// turn is held for each check-in, and guards the fields below. It is no mutex, since it is held while Redis answers.
	turn     chan struct{}
	acked    uint64
	adopted  uint64      // the generation of the placement that began the present step
	drained  func() bool // reports whether the writes and copies that were running then have ended
	departed []*replica  // to be closed once those writes and copies have ended
	waiting  error       // why the step is not acknowledged, or the next one not taken

	stepBegan time.Time
	copied    time.Time // when the move's copy ended, once it has
	holdBegan time.Time // zero outside a hold
	refuses   bool      // this client has stopped holding writes, and so will not acknowledge this hold
	lastHold  time.Time
	noneSince time.Time // when Redis was first found to have no membership
	refusal   error     // of the new list that was last vetted
	refused   time.Time
	warned    time.Time
}

func newMember(p *pool, s *surveyor, h *healer, q *settleQueue) *member {
	return &member{pool: p, surveyor: s, healer: h, queue: q, wake: make(chan struct{}, 1), turn: make(chan struct{}, 1)}
}

func (mb *member) membership() *journal.Membership { return mb.placement.Load().membership }

// begin learns the pool's lists before the first call. It waits out a slow dial, since the lists that this process was started with may be wrong.
func (mb *member) begin(ctx context.Context) {
	for began := time.Now(); ; time.Sleep(mb.cfg.Timeout / 4) {
		mb.checkIn(ctx)
		patience := tier.DialPatience * mb.cfg.Timeout
		if !mb.noneSince.IsZero() {
			patience += foundAfter * mb.cfg.Timeout
		}
		if !mb.hasLapsed() || time.Since(began) > patience {
			return
		}
	}
}

func (mb *member) run(ctx context.Context) {
	for pause := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-mb.wake:
		case <-time.After(pause):
		}
		pause = mb.checkIn(ctx)
	}
}

// catchUp comes before each survey, so that a caller who waits for one gets the pool's lists too.
func (mb *member) catchUp(ctx context.Context) {
	if mb.hasLapsed() {
		mb.checkIn(ctx)
	} else if mb.journal.ReturnedWithin(mb.lateWrite) { // it may have lost the membership
		tier.Signal(mb.wake)
	}
}

// checkIn does all that is due, and returns the time until the next.
func (mb *member) checkIn(ctx context.Context) (pause time.Duration) {
	mb.turn <- struct{}{}
	defer func() { <-mb.turn }()
	wanted, unknown := mb.cfg.Membership.Wanted()
	began, before := time.Now(), mb.membership()
	if mb.hasSlept() {
		mb.journal.Probe(ctx) // Redis may have come back meanwhile
	}
	switch {
	case mb.registration == nil:
		if unknown == nil && (before == nil || listsOf(before).String() != wanted.String()) {
			mb.warnOf(mb.adopt(ctx, membershipOf(wanted, before)))
		}
		mb.closeDeparted()
		return mb.lateWrite
	case mb.cfg.Observer:
		mb.observe(ctx)
	default:
		mb.takePart(ctx, wanted, unknown)
	}
	mb.registration.attempted.NoteAt(began)
	mb.closeDeparted()
	return mb.pause(before, wanted)
}

func (mb *member) observe(ctx context.Context) {
	began := time.Now()
	theirs, err := mb.journal.Membership(ctx)
	if ours := mb.membership(); err == nil && theirs != nil && (ours == nil || theirs.Supersedes(ours)) {
		err = mb.adopt(ctx, theirs)
	}
	if err == nil {
		mb.confirm(began)
	}
}

func (mb *member) takePart(ctx context.Context, wanted Lists, unknown error) {
	ours := mb.membership()
	mb.acknowledge(ctx)
	self := journal.Member{Name: mb.cfg.Membership.Name, Acked: mb.acked, Wants: wanted.hash(), Note: causeOf(cmp.Or(mb.waiting, unknown))}
	if mb.cfg.Operator {
		self.Wants = ""
	} else if unknown != nil {
		self.Wants = wantsUnknown
	}
	active := ours == nil || ours.Phase != journal.Stable || mb.wantsOther(wanted)
	began := time.Now()
	checkIn := journal.CheckIn{Member: self, Life: memberLife * mb.cfg.Timeout, Known: ours, Active: active}
	if ours != nil && ours.Phase == journal.Ready {
		checkIn.Within = readyWithin * mb.cfg.Timeout
	}
	census, err := mb.journal.CheckIn(ctx, checkIn)
	switch theirs := census.Membership; {
	case err != nil:
	case ours.Supersedes(theirs):
		if mb.change(ctx, census, ours, journal.Restoring) {
			mb.confirm(began)
		}
	case theirs == nil && mb.cfg.Operator:
		mb.confirm(began)
	case theirs == nil:
		if mb.noneSince = cmp.Or(mb.noneSince, began); unknown == nil {
			mb.found(ctx, census, wanted)
		}
	case theirs != ours:
		if mb.waiting = mb.adopt(ctx, theirs); mb.waiting == nil {
			mb.confirm(began)
		}
		mb.warnOf(mb.waiting)
	default:
		mb.confirm(began)
		if next, need := mb.nextStep(ctx, census, wanted, unknown == nil && !mb.cfg.Operator); next != nil {
			mb.change(ctx, census, next, need)
		}
	}
}

func (mb *member) wantsOther(wanted Lists) bool {
	return !mb.cfg.Operator && !mb.cfg.Observer && mb.layout() != wanted.String()
}

// confirm notes that the pool had not gone on without us, or that we have caught up, at a check-in that began then.
func (mb *member) confirm(began time.Time) {
	g := mb.registration
	g.confirmed.NoteAt(began)
	for _, e := range g.unconfirmed.Own(math.MaxInt, func(e journal.Entry) bool { return e.At().Before(began) }) {
		g.unconfirmed.Clear(e)
	}
}

func (mb *member) change(ctx context.Context, census journal.Census, next *journal.Membership, need journal.Need) bool {
	changed := mb.journal.Change(ctx, census, next, need)
	if changed {
		tier.Signal(mb.wake)
	}
	return changed
}

// found stores this client's lists as the pool's.
func (mb *member) found(ctx context.Context, census journal.Census, wanted Lists) {
	if time.Since(mb.noneSince) > foundAfter*mb.cfg.Timeout {
		first := membershipOf(wanted, nil)
		first.Born = mb.redis.Now().UnixMilli()
		mb.change(ctx, census, first, journal.Restoring)
	}
}

func (mb *member) warnOf(err error) {
	if err != nil && time.Since(mb.warned) > warnEvery {
		mb.warned = time.Now()
		mb.cfg.Logger.Warn("twinring: the lists stay as they are", "cause", err)
	}
}

// close lets the pool go on without waiting for us. Nothing else may be running.
func (mb *member) close(ctx context.Context) {
	if closeNodes(mb.departed); mb.registration != nil && !mb.cfg.Observer {
		mb.journal.CheckOut(ctx)
	}
}

// pause is short while the next step needs nothing but the clients, and shortest while callers wait for it.
func (mb *member) pause(before *journal.Membership, wanted Lists) time.Duration {
	m, timeout := mb.membership(), mb.cfg.Timeout
	switch {
	case m == nil || mb.hasLapsed():
		return timeout
	case m != before:
		return 0
	case holdsWrites(m.Phase) && !mb.cfg.Observer && time.Since(mb.holdBegan) < 2*mb.lateWrite:
		return timeout / 8
	case m.Phase == journal.Copy || m.Phase == journal.Purge || m.Phase != journal.Stable && time.Since(mb.stepBegan) > 2*mb.lateWrite:
		return 2 * timeout
	case m.Phase != journal.Stable:
		return timeout / 2
	case mb.wantsOther(wanted) || mb.cfg.Observer:
		return mb.lateWrite
	}
	return checkInEvery * timeout
}
