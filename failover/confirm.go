package failover

import (
	"errors"
	"slices"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

// maxLooks bounds the rounds in which a slow write finds a copier at work.
const maxLooks = 4

var errUndone = errors.New("the write was slow, and a repair may have undone it")

// A confirmation is a slow write's look at the replicas that took it.
type confirmation struct {
	*delivery
	digest uint64 // of the write
	// looks has one for each of those replicas. The first decides whose write was the last.
	looks []look
}

type look struct {
	*attempt
	held   snapshot
	copied bool // it holds something else, which a copier may have put there
}

// confirm runs before a slow write is acknowledged. Copiers wait only for fast
// writes, so without it this would happen:
//
//  1. Our write of v2 reaches the master, and queues on its way to the backup.
//  2. Z replays an older entry: it takes v2's token, waits, and reads v1 from the backup.
//  3. Our write reaches the backup, and we acknowledge it.
//  4. Z swaps v2 for v1.
//
// So we void Z's token first. If Z was quicker, a Set is repeated. Nothing else
// can be: a second delete could free another's lock, and a second increment counts twice.
func (d *delivery) confirm() error {
	f := confirmation{delivery: d, digest: digestOf(d.change.item)}
	for i := range d.attempts {
		f.looks = append(f.looks, look{attempt: &d.attempts[i]})
	}
	f.dropMissed()
	first, took := f.looks[0].attempt, slices.Clone(f.looks)
	err := f.run()
	// Settling compares the mirrors with the ring that first took the write. If there
	// is none now, or we were interrupted, a replay has to compare them instead.
	if err != nil || first.missed() || !first.replica.can.decide {
		_ = d.journalMisses() // of the last round
		d.reconciler.checkMirrors(d.route)
	}
	for _, l := range took {
		if l.journalled { // only for being out of reach, so its repair may keep our write
			d.noteValue(l.replica)
		}
	}
	return err
}

func (f *confirmation) run() error {
	mayRepeat, voided := f.repeatable, false
	for range maxLooks {
		if err := f.read(); err != nil {
			return err
		}
		anyCopied := f.findCopies()
		if voided && !anyCopied {
			f.checkLosers() // another write beat our last reassert, and so voided the tokens for us
			return nil
		}
		if f.looks[0].copied {
			if !mayRepeat {
				break
			}
			mayRepeat = false
		}
		// A replica that held a copy may have been the source of another, so it takes one more round.
		if unchanged := f.reassert(); unchanged && !anyCopied {
			return nil
		}
		if voided = !anyCopied; anyCopied {
			for i := range f.attempts {
				f.attempts[i].journalled = false // one that missed the write may have been repaired from the copy
			}
		}
	}
	return tier.OutcomeUnknown(errUndone)
}

// dropMissed leaves out the replicas that have missed the write, and reports whether there were any.
func (f *confirmation) dropMissed() bool {
	before := len(f.looks)
	f.looks = slices.DeleteFunc(f.looks, func(l look) bool { return l.missed() })
	return len(f.looks) < before
}

// read inspects the replicas. The deciding one comes last, or a newer write seen on a
// mirror could look as if it had lost to ours. A replica that can no
// longer be reached may have lost our write, and so is journalled as having missed it.
func (f *confirmation) read() error {
	read := func(l *look) {
		if l.held, l.err = l.replica.inspect(f.route.key); l.err != nil {
			l.err = tier.Unavailable(l.err) // a read that lands late changes nothing
		}
	}
	f.dropMissed()
	for again := true; again && len(f.looks) > 0; again = f.dropMissed() {
		batch.Each(len(f.looks)-1, func(i int) { read(&f.looks[i+1]) })
		read(&f.looks[0])
	}
	if err := f.journalMisses(); err != nil {
		return tier.OutcomeUnknown(err)
	}
	if f.isLeftBehind(f.route.placement) {
		return tier.OutcomeUnknown(errLeftBehind)
	}
	return nil
}

// findCopies marks the replicas where a copier may have replaced our write, and reports
// whether there are any. A mirror without notices cannot tell, and is simply written again.
func (f *confirmation) findCopies() bool {
	decided := f.looks[0].held.content()
	batch.Each(len(f.looks), func(i int) {
		l := &f.looks[i]
		content := l.held.content()
		l.copied = content != f.digest && (i == 0 || content != decided && l.replica.can.keepNotices) && l.held.mayBeCopySince(f.began)
	})
	f.leaveStandbyToRepair()
	return slices.ContainsFunc(f.looks, func(l look) bool { return l.copied })
}

// leaveStandbyToRepair spares the caller another round for a copy in a home that no client reads or copies from yet.
func (f *confirmation) leaveStandbyToRepair() {
	last := len(f.looks) - 1
	if l := &f.looks[last]; last > 0 && l.copied && l.replica == f.route.standby && mayBeCalledOff(f.route.placement.phase()) {
		l.replica.missed.Record(f.route.key, false).Wait()
		f.looks = f.looks[:last]
	}
}

// reassert voids every token that a copier may hold, and reports whether each replica
// was still as we had found it. One gets our write back if it holds a copy, or if it
// shows a write that lost to ours, whose writer may have settled before ours landed.
func (f *confirmation) reassert() (unchanged bool) {
	decided := f.looks[0].held.content()
	won := decided == f.digest || f.looks[0].copied
	batch.Each(len(f.looks), func(i int) {
		l := &f.looks[i]
		content := l.held.content()
		switch {
		case content != f.digest && (won || l.copied || content != decided && !l.replica.can.keepNotices):
			l.err = l.replica.replace(f.route.changeTo(f.change.item, time.Now()), l.held)
		case content != absent:
			l.err = l.replica.voidTokens(l.held)
		}
	})
	return !slices.ContainsFunc(f.looks, func(l look) bool { return l.err != nil })
}

// checkLosers has a replay compare the mirrors that reassert could not give our write, though it won.
func (f *confirmation) checkLosers() {
	for _, l := range f.looks[1:] {
		if f.looks[0].held.content() == f.digest && l.held.content() != f.digest {
			f.reconciler.checkLater(f.route.key, false, l.replica)
		}
	}
}
