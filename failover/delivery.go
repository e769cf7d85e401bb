package failover

import (
	"cmp"
	"errors"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

var errResent = errors.New("the connection broke, and the write may land a second time")

// A delivery is one write on its way to a key's tiers. Its arrays follow the
// order of the route's.
type delivery struct {
	chain   *Chain
	route   *route
	decider *member // has the write already, if not nil
	began   time.Time
	// repeatable means that the write does the same if it is made twice.
	repeatable bool

	earlier [3]journal.Entry // what each tier had missed before the write began
	errs    [3]error
	// journalled marks the misses that have been recorded.
	journalled [3]bool
	replies    [2][]ring.Command
	// incarnations are those of the processes that took the write.
	incarnations [2]uint64
}

func (c *Chain) newDelivery(rt *route, decider *member) delivery {
	d := delivery{chain: c, route: rt, decider: decider, began: time.Now()}
	for i, m := range rt.tiers() {
		if e, ok := m.book.Lookup(rt.key); ok && m != decider && c.ripe(m, e, d.began) {
			d.earlier[i] = e
		}
	}
	return d
}

// send writes to all tiers at once, and waits for each that is up. A ring's
// outcome is that of the last command.
func (d *delivery) send(toRedis func() error, commands ...ring.Command) {
	d.sendFrom(0, toRedis, commands)
}

// sendFrom writes to one tier and, while that is on its way, to those after it.
func (d *delivery) sendFrom(i int, toRedis func() error, commands []ring.Command) {
	switch rt := d.route; {
	case i == rt.nRings:
		if rt.redis != nil {
			d.errs[i] = toRedis()
		}
	case rt.members[i] == d.decider:
		d.sendFrom(i+1, toRedis, commands)
	default:
		d.replies[i] = rt.members[i].node.DoAll(func() { d.sendFrom(i+1, toRedis, commands) }, commands...)
		last := &d.replies[i][len(commands)-1]
		d.errs[i], d.incarnations[i] = last.Err, last.Incarnation
		if last.Resent && !tier.Failed(last.Err) {
			d.errs[i] = tier.OutcomeUnknown(errResent)
		}
	}
}

// finish follows up a write of a whole item, or a delete if item is nil. It
// returns nil if the write may be acknowledged.
func (d *delivery) finish(item *memcache.Item) error {
	asked := d.askWhatTakersMissed(item)
	if err := d.journalMisses(); err != nil {
		return err
	}
	for _, request := range asked {
		request.Wait()
	}
	for i, m := range d.route.tiers() {
		if d.missed(i) {
			continue
		}
		if d.earlier[i].Key != "" {
			m.book.Clear(d.earlier[i])
		}
		if e, listed := m.book.Lookup(d.route.key); listed && item != nil && m != d.decider {
			m.book.NoteRewrite(e, digestOfItem(item))
		}
	}
	var err error
	if len(d.route.tiers()) > 1 && tier.Since(d.began) > d.chain.inFlight {
		err = d.confirm(item)
	}
	d.settleLater(item)
	return err
}

// askWhatTakersMissed looks the key up for the tiers that took the write, if a ring
// has missed it. An entry that no survey has brought yet would lose the write:
//
//  1. Z's write misses the master. Ours then reaches the master, and misses the backup.
//  2. The journal lists both rings, so neither is a source, and both are emptied.
func (d *delivery) askWhatTakersMissed(item *memcache.Item) (asked []*journal.Request) {
	if item == nil || !d.missed(0) && !d.missed(d.route.nRings-1) {
		return nil
	}
	for i, m := range d.route.tiers() {
		if !d.missed(i) && m != d.decider {
			asked = append(asked, m.book.Ask(d.route.key))
		}
	}
	return asked
}

// settleLater queues the write to be compared with the first ring that took it.
func (d *delivery) settleLater(item *memcache.Item) {
	for i, m := range d.route.rings() {
		if !d.missed(i) && len(d.route.tiers()) > 1 {
			d.chain.settling.add(d.route.key, d.chain.newWritten(m, d.incarnations[i], item, d.began))
			return
		}
	}
}

// journalMisses records the tiers that the write did not reach. If it reached
// none, only those where it may yet land matter, and it returns the error.
func (d *delivery) journalMisses() error {
	var failure error
	taken := false
	for i := range d.route.tiers() {
		err := d.errs[i]
		switch {
		case errors.Is(err, tier.ErrOutcomeUnknown):
			failure = tier.OutcomeUnknown(cmp.Or(failure, err))
		case d.missed(i):
			failure = cmp.Or(failure, err)
		default:
			taken = taken || ignoreMiss(err) == nil
		}
	}
	if failure == nil && taken {
		return nil
	}
	var misses []journal.Miss
	for i, m := range d.route.tiers() {
		if unanswered := errors.Is(d.errs[i], tier.ErrOutcomeUnknown); !d.journalled[i] && (unanswered || taken && d.missed(i)) {
			m.missedWrites.Add(1)
			misses, d.journalled[i] = append(misses, journal.Miss{List: m.book, Unanswered: unanswered}), true
		}
	}
	d.chain.journal.RecordAll(d.route.key, misses)
	if taken {
		return nil
	}
	return cmp.Or(failure, d.errs[0])
}

// missed reports whether a tier may still hold what the write replaced. A full
// memcached keeps the old value when it runs out of room in mid-write.
func (d *delivery) missed(i int) bool {
	return tier.Failed(d.errs[i]) || i < d.route.nRings && errors.Is(d.errs[i], tier.ErrNoRoom)
}

// refusal returns the error of the first ring that answered, if it would not take the value.
func (d *delivery) refusal() error {
	for i := range d.route.rings() {
		if !tier.Failed(d.errs[i]) {
			return d.errs[i]
		}
	}
	return nil
}
