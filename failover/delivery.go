package failover

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
)

var errOnlyStandby = errors.New("only the key's other home in a move took the write")

// A delivery is one write on its way to a key's replicas.
type delivery struct {
	*writer
	route    *route
	began    time.Time
	change   change
	attempts []attempt // in the route's order
	// repeatable means that the write does the same if it is made twice.
	repeatable bool
	wasSlow    bool  // and so had to be confirmed
	lane       uint8 // see [op]
	cover      tier.Cover
	generation uint64 // of the placement when it began

	// These save allocations.
	room      [maxTiers + 1]attempt // backs attempts
	unsent    []attempt
	meanwhile func() // sendNext
}

// An attempt is a delivery's part for one replica.
type attempt struct {
	replica *replica
	receipt
	decided    bool          // the replica decided the write, and so has it already
	laterToken uint64        // see [unsettled]
	sent       bool          // ahead of the others
	earlier    journal.Entry // a miss from before the write began, which the write makes good
	journalled bool          // this write's own miss has been recorded
}

// missed reports whether the replica may still hold what the write replaced.
func (a *attempt) missed() bool {
	return tier.Failed(a.err) || errors.Is(a.err, tier.ErrNoRoom) && !a.replica.can.dropWhenFull
}

// mirrored reports whether the replica was sent the write, and took it.
func (a *attempt) mirrored() bool { return !a.decided && !a.missed() }

// newDelivery returns one that removes the key, until its change is given an item.
func (w *writer) newDelivery(rt *route) *delivery {
	d := w.spareDeliveries.Get()
	if d.meanwhile == nil {
		d.meanwhile = d.sendNext
	}
	d.begin(w, rt, time.Now())
	return d
}

// release lets a later write use d.
func (d *delivery) release() {
	w := d.writer
	*d = delivery{meanwhile: d.meanwhile}
	w.spareDeliveries.Put(d)
}

func (d *delivery) begin(w *writer, rt *route, now time.Time) {
	d.writer, d.route, d.began, d.generation = w, rt, now, rt.placement.generation
	d.change, d.attempts = rt.changeTo(nil, now), d.room[:len(rt.written())]
	d.change.cover, d.cover.TwoRings = &d.cover, rt.nRings == 2 && !slices.ContainsFunc(rt.rings(), (*replica).isDown)
	for i, m := range rt.written() {
		d.attempts[i].replica = m
		// Behind a proxy, only a replay can tell when a write can no longer land: see [replayer.awaitBackends].
		if e, ok := m.missed.Lookup(rt.key); ok && !w.mayLandLate(m, e, d.began) && (!e.Unanswered() || !m.Identity().Proxy) {
			d.attempts[i].earlier = e
		}
	}
}

// store makes it a Set's. An item that has expired already is as good as a delete.
func (d *delivery) store(item *memcache.Item) {
	if !expiry.IsPast(d.began, item.Expiration) {
		d.change.item, d.repeatable = item, true
	}
}

// changeFor gives a standby a cover of its own. No caller should wait long for it, nor give up on another tier because it has the write.
func (d *delivery) changeFor(m *replica) change {
	c := d.change
	if m == d.route.standby {
		c.cover = new(tier.Cover)
		c.cover.Give()
	}
	return c
}

func (d *delivery) attemptOn(m *replica) *attempt {
	return &d.attempts[slices.Index(d.route.written(), m)]
}

// send writes to the first of the replicas and, while that is on its way, to the others.
// This overlaps the round trips without a goroutine for each. It waits for all that are up,
// except one that cannot keep up while another has taken the write.
//
// A shared key is removed from Redis before the rings, since only its lease there can stop a load. Or else:
//
//  1. Z takes the lease, and loads v1. We change the origin, and our delete finds the rings empty.
//  2. Z fills every tier with v1.
//  3. Our delete reaches Redis, and the rings keep v1.
func (d *delivery) send() {
	if d.goesToRedisFirst() {
		a := &d.attempts[d.route.n-1]
		a.receipt, a.sent = a.replica.write(d.change, func() {}), true
	}
	d.unsent = d.attempts
	d.sendNext()
}

func (d *delivery) goesToRedisFirst() bool {
	return d.change.item == nil && d.route.rule.Shared && d.route.n > d.route.nRings
}

func (d *delivery) sendNext() {
	if len(d.unsent) == 0 {
		return
	}
	first, last := &d.unsent[0], &d.unsent[len(d.unsent)-1]
	if last.replica == d.route.standby {
		d.unsent = d.unsent[:len(d.unsent)-1]
		last.receipt = d.sendToStandby()
	} else if d.unsent = d.unsent[1:]; first.decided || first.sent {
		d.sendNext()
	} else {
		first.receipt = first.replica.write(d.change, d.meanwhile)
	}
}

// sendToStandby gives the outcome of a conditional write to a home that is about to decide by a swap. Or else:
//
//  1. The old home takes our increment to 7, and we are paused until the pool has left us behind.
//  2. Z increments the key to 8 on the new home.
//  3. We resume, and store 7 there.
//
// A swap that loses to another write needs nothing more: whichever of the two the old home does not show is settled.
func (d *delivery) sendToStandby() receipt {
	c, standby := d.changeFor(d.route.standby), d.route.standby
	if !c.amends || c.touch || d.route.placement.phase() == journal.Switch {
		return standby.write(c, d.meanwhile)
	}
	d.sendNext()
	held, err := standby.inspect(c.key)
	if err != nil || d.isLeftBehind(d.route.placement) {
		return receipt{err: tier.Unavailable(cmp.Or(err, errLeftBehind))}
	}
	if err = standby.replace(c, held); !isConflict(err) {
		return receipt{err: err}
	}
	if now, err := standby.inspect(c.key); err != nil || now.digest() == held.digest() || now.isEmpty() {
		return receipt{err: tier.Unavailable(errVoided)}
	}
	return receipt{}
}

// refusal returns the error of the first ring that answered, if it would not take the value.
func (d *delivery) refusal() error {
	for i := range d.route.rings() {
		if err := d.attempts[i].err; !tier.Failed(err) {
			return err
		}
	}
	return nil
}

// firstTaken returns the attempt on the first ring that took the write, or nil.
func (d *delivery) firstTaken() *attempt {
	for i := range d.route.rings() {
		if a := &d.attempts[i]; !a.missed() {
			return a
		}
	}
	return nil
}

// token is the one that this ring gave the write. A slow write has voided that since.
func (d *delivery) token() uint64 {
	if a := d.firstTaken(); a != nil && !d.wasSlow {
		return a.token
	}
	return 0
}

// finishUnlessRefused is finish for a Set, which leaves no older value behind if it is refused.
func (d *delivery) finishUnlessRefused() error {
	refusal := d.refusal()
	if refusal == nil {
		return d.finish()
	}
	_ = d.journalMisses()
	_ = d.remove(d.route, d.lane) // if this fails too, the refusal is still the better error
	return refusal
}

// finish follows up a write of a whole item, or a delete. It returns nil if the write
// may be acknowledged.
func (d *delivery) finish() error {
	asked := d.askForEntries()
	if err := d.journalMisses(); err != nil {
		return err
	}
	for _, request := range asked {
		request.Wait()
	}
	d.updateEntries()
	var err error
	if d.wasSlow = len(d.attempts) > 1 && tier.Since(d.began) > d.fastWrite; d.wasSlow {
		err = d.confirm()
	}
	d.settleLater()
	return err
}

// askForEntries is for a value that a ring has missed. It asks Redis whether the
// replicas that took the value are in the journal for this key, so that updateEntries
// can note the value there. Waiting for the next survey could lose it:
//
//  1. Z's write misses the master. Ours then reaches the master, and misses the backup.
//  2. The journal lists both rings, so neither is a source, and both are emptied.
func (d *delivery) askForEntries() (asked []*journal.Request) {
	if d.change.item == nil || !d.attempts[0].missed() && !d.attempts[d.route.nRings-1].missed() {
		return nil
	}
	for i := range d.attempts {
		if a := &d.attempts[i]; a.mirrored() {
			asked = append(asked, a.replica.missed.Ask(d.route.key))
		}
	}
	return asked
}

// updateEntries tells the journal of the replicas that took the write. An entry that
// cannot be cleared yet is given the value's digest, so that its replay keeps the value.
func (d *delivery) updateEntries() {
	for i := range d.attempts {
		a := &d.attempts[i]
		if !a.mirrored() {
			continue
		}
		if a.earlier.Key != "" {
			a.replica.missed.Clear(a.earlier)
		}
		d.noteValue(a.replica)
	}
}

// noteValue gives m's entry, if it has one, the digest of the value that m took.
func (d *delivery) noteValue(m *replica) {
	if e, listed := m.missed.Lookup(d.route.key); listed && d.change.item != nil {
		m.missed.NoteRewrite(e, digestOf(d.change.item))
	}
}

// journalMisses records the replicas that the write did not reach. If it reached
// none, only those where it may yet land matter, and it returns the error.
func (d *delivery) journalMisses() error {
	var failure error
	taken := false
	for i := range d.attempts {
		switch a := &d.attempts[i]; {
		case a.replica == d.route.standby && !taken && !errors.Is(a.err, tier.ErrUnavailable):
			// It is not read, so it cannot answer for the write. It may come to hold it, until it is repaired.
			a.err = tier.OutcomeUnknown(errOnlyStandby)
			failure = tier.OutcomeUnknown(cmp.Or(failure, d.attempts[0].err))
		case errors.Is(a.err, tier.ErrOutcomeUnknown):
			failure = tier.OutcomeUnknown(cmp.Or(failure, a.err))
		case a.missed():
			failure = cmp.Or(failure, a.err)
		default:
			taken = taken || ignoreMiss(a.err) == nil
		}
	}
	if failure == nil && taken {
		return nil
	}
	var misses []journal.Miss
	for i := range d.attempts {
		a := &d.attempts[i]
		if unanswered := errors.Is(a.err, tier.ErrOutcomeUnknown); !a.journalled && (unanswered || taken && a.missed()) {
			if a.replica.missedWrites.Add(1); errors.Is(a.err, batch.ErrBacklog) {
				a.replica.backlogged.Note()
			}
			misses, a.journalled = append(misses, journal.Miss{List: a.replica.missed, Unanswered: unanswered}), true
		}
	}
	d.journal.RecordAll(d.route.key, misses)
	if d.flagIfCutOff(); taken {
		return nil
	}
	return cmp.Or(failure, d.attempts[0].err)
}

// flagIfCutOff sets the [cutOffKey] before a write is acknowledged.
// Only the first writes wait for it, since the flag is then kept renewed.
func (d *delivery) flagIfCutOff() {
	if redis, ok := d.route.in(Redis); !ok || !d.attemptOn(redis).missed() || !redis.missed.AwaitsSharing() {
		return
	}
	var due []*replica
	for i := range d.attempts {
		if a := &d.attempts[i]; !a.missed() && !a.replica.flagged.Within(d.lateWrite) {
			due = append(due, a.replica)
		}
	}
	d.flagCutOff(due)
}

// settleLater queues the write, to be compared with the first ring that took it. The
// incarnation must be the one that answered the write, or this could happen:
//
//  1. The master takes our write, and restarts while we wait for the backup.
//  2. We learn of the new incarnation, and queue the write under it.
//  3. Settling takes the empty master for a delete, and removes the other copies.
func (d *delivery) settleLater() {
	if a := d.firstTaken(); a != nil && len(d.attempts) > 1 {
		w := newUnsettled(d.change, a.replica, a.incarnation)
		w.lane, w.generation, w.token, w.laterToken = d.lane, d.generation, a.token, a.laterToken
		w.mayBeRefilled = w.digest != absent && a.replica.tier == Master && d.route.n == maxTiers
		d.reconciler.settleLater(w)
	}
}
