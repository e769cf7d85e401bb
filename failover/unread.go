package failover

import (
	"errors"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/marker"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// A conditional write reads first to learn three things: that the master answers, that it has missed no write
// to the key, and that the key holds no marker. A busy client knows the first. Its lease on the empty journal tells it
// the second, for every write that has been acknowledged. And most commands fail on a marker without changing it.
// Those go to the master unread, which saves one round trip in three.

var errMissedMeanwhile = errors.New("the master turned out to have missed another client's write to the key")

// decideUnread returns the writes that it leaves undecided. None of them has changed anything.
func (dc *decider) decideUnread(rt *route, group []*op) (undecided []*op) {
	master := rt.master()
	id := master.Identity() // before the master is judged, since only that process will get the commands
	if id.Incarnation == 0 || id.NoCAS || slices.ContainsFunc(group, (*op).changesMarker) || !dc.maySkipRead(rt) {
		return group
	}
	commands := commandsOf(group, id.Incarnation)
	if len(commands) == len(group) { // a refusal does not say whether the item is a marker
		commands = append(commands, ring.Command{Verb: ring.Inspect, Item: memcache.Item{Key: rt.key}, NoValue: true})
	}
	held := &commands[len(commands)-1]
	held.Bump = true // as the read would have: memcached evicts a counter that is only ever incremented
	var asked *journal.Request
	if dc.needsJournal(rt) {
		asked = master.missed.Ask(rt.key)
	}
	again, err := dc.run(rt, master, group, commands, asked)
	switch {
	case again:
		return group
	case err != nil:
		failAll(group, err)
		return nil
	}
	for _, o := range group {
		if o.Err != nil && !refusalStands(o.Err, master, held) {
			o.Err, undecided = nil, append(undecided, o)
		}
	}
	return undecided
}

// changesMarker reports whether a server would take a marker for a value, and apply o to it.
func (o *op) changesMarker() bool {
	return o.Verb == ring.Replace || o.Verb == ring.Append || o.Verb == ring.Prepend || o.Verb == ring.Touch
}

// maySkipRead wants a master that has only just answered. A write that is sent to a frozen one has an unknown
// outcome, where a read would have found that out and left the write to the backup.
func (dc *decider) maySkipRead(rt *route) bool {
	master := rt.master()
	return rt.standby == nil && master.readable(rt.key) == nil && isWarmAndTrusted(master) && !dc.isLeftBehind(rt.placement) &&
		(!dc.needsJournal(rt) || dc.journal.HoldsLease()) &&
		time.Since(master.node().LastUsed()) < journal.LeaseLife(dc.cfg.Timeout)
}

func (dc *decider) needsJournal(rt *route) bool { return len(rt.written()) > 1 && dc.journal.Shared() }

// checkUnread comes before an unread write is mirrored. The lease says nothing of a write that has yet to be acknowledged:
//
//  1. Z's Set misses the master, and reaches the mirrors. Z journals that, and waits for our lease to end.
//  2. We increment the master's old value.
//  3. We mirror the sum over Z's write.
//
// So Redis is asked while the master decides. The key is journalled again, in case a repair takes our write for a newer one.
func checkUnread(asked *journal.Request, master *replica, key string) error {
	if asked.Wait(); !master.missed.Has(key) {
		return nil
	}
	master.missed.Record(key, false).Wait()
	return tier.OutcomeUnknown(errMissedMeanwhile)
}

func isWarmAndTrusted(m *replica) bool { return !m.warming() && !m.isDistrusted() }

// refusalStands reports whether a read would have led to the same refusal. held is what the master showed right after it.
func refusalStands(refusal error, master *replica, held *ring.Command) bool {
	isOrdinary := held.Err == nil && held.Flags != marker.Flags && held.CasID != 0 // without a token, the read finds out why
	return (errors.Is(refusal, memcache.ErrCacheMiss) || isConflict(refusal) && isOrdinary) && isWarmAndTrusted(master)
}

// awaitLeases comes before a write is acknowledged. If the master has missed it, other processes may still hold a lease
// that says the journal is empty, and the write waits until that has ended. Or else:
//
//  1. Z takes a lease.
//  2. Our Set misses the master. We journal that, and acknowledge it.
//  3. Z then asks for a lock or a swap unread, and gets an answer that goes by the master's old item.
func (p *pool) awaitLeases(rt *route) { p.current(rt).master().missed.AwaitLeases(rt.key) }
