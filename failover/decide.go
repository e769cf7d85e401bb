package failover

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// ErrCASDisabled means that a node was started with -C, and so gives no tokens.
var ErrCASDisabled = errors.New("twinring: memcached has CAS disabled; restart it without -C")

// maxDecisions is how many times a group is tried while its nodes fail or fall behind.
const maxDecisions = 4

// A decider has conditional writes decided by one node, the first that answers a read
// of their key, and mirrors the outcome. Its callers hold the key's lock.
type decider struct{ *writer }

func (dc *decider) decide(rt *route, group []*op) {
	if group = dc.decideUnread(rt, group); len(group) == 0 {
		return
	}
	again, err := dc.try(rt, group)
	for tries := 1; again && tries < maxDecisions; tries++ {
		again, err = dc.try(rt, group)
	}
	if err != nil {
		failAll(group, err)
	}
}

func failAll(group []*op, err error) {
	for _, o := range group {
		o.Err = err
	}
}

// try says to try again only if none of the group's commands was sent.
func (dc *decider) try(rt *route, group []*op) (again bool, err error) {
	if rt.isHeldFor(rt.master()) {
		return false, tier.Unavailable(errHeld)
	}
	r := dc.read(rt, group)
	if r.decider == nil {
		return false, r.Outage
	}
	switch {
	case rt.isHeldFor(r.decider):
		return false, tier.Unavailable(errHeld)
	case dc.isLeftBehind(rt.placement):
		return false, tier.Unavailable(errLeftBehind)
	case r.decider.missed.Has(rt.key) || r.decider.missed.TooLong() && !r.foundClean[r.decider.tier-Master]:
		return true, tier.Unavailable(behindError(r.decider.name))
	case r.lockInDoubt:
		return false, tier.Unavailable(suspectError("redis"))
	case answerFromRead(r, group):
		return false, nil
	}
	if err := dc.prepare(r); err != nil {
		return true, tier.Unavailable(err)
	}
	again, err = dc.run(rt, r.decider, group, commandsOf(group, r.incarnations[r.decider.tier-Master]), nil)
	for _, o := range group {
		if o.returnsValue() {
			o.Value, o.Flags = slices.Clone(r.Value), r.Flags
		}
	}
	return again, err
}

// run has the deciding node run the commands, gives each op its reply, and mirrors the outcome.
// It leaves the replies in place of the commands. asked is nil unless the write is unread.
func (dc *decider) run(rt *route, decider *replica, group []*op, commands []ring.Command, asked *journal.Request) (again bool, err error) {
	d := dc.newDelivery(rt)
	defer d.release()
	if err := decider.node().Run(context.Background(), nil, commands); err != nil {
		return false, err
	}
	switch failure := firstFailure(commands); {
	case errors.Is(failure, tier.ErrUnavailable):
		return !errors.Is(failure, batch.ErrBacklog), failure
	case failure != nil: // the replicas are compared once the write can no longer land
		dc.reconciler.settleLater(unsettled{settleKey: settleKey{key: rt.key, source: decider, unanswered: true}, began: time.Now()})
		return false, failure
	case dc.isLeftBehind(rt.placement): // we were paused, and the node may no longer have been the key's home
		dc.reconciler.checkMirrors(dc.current(rt))
		return false, tier.OutcomeUnknown(errLeftBehind)
	}
	decided := d.attemptOn(decider)
	*decided = attempt{replica: decider, decided: true, receipt: receipt{incarnation: commands[0].Incarnation}}

	applied := make([]*op, 0, 1)
	for i, o := range group {
		o.Err, o.Number, o.decidedBy = commands[i].Err, commands[i].Number, decider.tier
		if o.Err == nil {
			applied = append(applied, o)
		}
	}
	if len(applied) == 0 {
		return false, nil
	}
	if asked != nil {
		if err := checkUnread(asked, decider, rt.key); err != nil {
			return false, err
		}
	}
	return false, mirror(d, decided, applied, &commands[len(commands)-1])
}

// firstFailure looks at every reply, since a proxy can fail one command and answer the next.
func firstFailure(replies []ring.Command) error {
	for i := range replies {
		if tier.Failed(replies[i].Err) {
			return replies[i].Err
		}
	}
	return nil
}

// commandsOf adds a read of the outcome, unless the command itself says what that is. The
// commands go only to the incarnation that was read, or this could happen:
//
//  1. We read a counter from the master.
//  2. The master restarts, empty.
//  3. Our increment misses there, though the backup has the counter.
func commandsOf(group []*op, incarnation uint64) []ring.Command {
	commands := make([]ring.Command, len(group), len(group)+1)
	for i, o := range group {
		commands[i] = o.Command
	}
	if group[0].Verb != ring.Touch && (len(group) > 1 || !group[0].storesWholeItem()) {
		commands = append(commands, ring.On(ring.Inspect, group[0].Key))
	}
	commands[0].OnlyOn = incarnation
	return commands
}

// read finds the deciding node. It refills a warming master, so that all clients have the
// same node decide. Meanwhile it asks Redis whether that node has missed a write to the
// key: a write based on an old item would spread it to the other tiers, if there are any.
func (dc *decider) read(rt *route, group []*op) *reading {
	r := &reading{route: *rt, forWrite: true}
	if !slices.ContainsFunc(group, (*op).heedsRedis) {
		r.route = rt.ringsOnly()
	}
	if !slices.ContainsFunc(group, (*op).returnsValue) {
		r.options.Room = tier.NoRoom
	}
	likely, lastRing := rt.master(), rt.homes[rt.nRings-1]
	if likely.readable(rt.key) != nil {
		likely = lastRing
	}
	wait := func() {}
	if len(rt.written()) > 1 {
		wait = likely.missed.Ask(rt.key).Wait
	}
	fallThrough(context.Background(), r, 0)
	wait()
	if r.needsRefill() {
		_ = dc.reconciler.refill(rt, snapshot{replica: rt.master()}) // what counts is what the master holds afterwards
		if held, _ := rt.master().inspect(rt.key); !held.isValue() {
			r.decider = lastRing
		}
	}
	return r
}

// answerFromRead answers a group none of whose commands can succeed, and reports whether it did.
func answerFromRead(r *reading, group []*op) bool {
	present := r.Source != 0
	if present && r.Source != Redis && r.CasID == 0 && len(group) == 1 && group[0].Verb == ring.CompareAndSwap {
		group[0].Err = ErrCASDisabled
		return true
	}
	if slices.ContainsFunc(group, func(o *op) bool { return (o.Verb == ring.Add) != present }) {
		return false
	}
	for _, o := range group {
		switch o.Verb {
		case ring.Add, ring.Replace, ring.Append, ring.Prepend:
			o.Err = memcache.ErrNotStored
		default:
			o.Err = memcache.ErrCacheMiss
		}
	}
	return true
}

// prepare makes the deciding node hold what the read found: nothing in place of a
// marker, and the Redis copy if that is the only one left. A counter would
// otherwise start again from nothing.
func (dc *decider) prepare(r *reading) error {
	foundMarker := r.Source == 0 && (r.Lease != 0 || r.NoRow)
	if !foundMarker && r.Source != Redis {
		return nil
	}
	target, err := r.decider.inspect(r.key)
	switch {
	case err != nil || target.isValue():
		return err
	case foundMarker:
		return r.decider.replace(change{key: r.key}, target)
	}
	redis, _ := r.in(Redis)
	source, err := redis.inspect(r.key)
	if err != nil || source.suspect || !r.hasFound(&source) {
		return cmp.Or(err, memcache.ErrCASConflict)
	}
	if backup, ok := r.in(Backup); ok && backup != r.decider { // a Touch, or a write that is refused, would not give it the item
		defer dc.reconciler.fillLater(r.key, backup)
	}
	return dc.reconciler.copy(&r.route, source, target)
}

// mirror gives the other replicas what the applied writes left on the deciding node.
// lastReply is that node's, and holds the outcome if commandsOf asked for it.
func mirror(d *delivery, decided *attempt, applied []*op, lastReply *ring.Command) error {
	last := applied[len(applied)-1]
	c := &d.change
	switch {
	case last.Verb == ring.Touch: // copying the value could bring it back where a delete has just been
		c.item, c.touch = &memcache.Item{Key: c.key, Expiration: last.Expiration}, true
	case last.storesWholeItem():
		if c.item = &last.Item; lastReply.Verb == ring.Inspect {
			decided.laterToken = lastReply.CasID
		}
	case lastReply.Verb == ring.Inspect:
		outcome, _ := snapshotOfReply(lastReply)
		c.item, decided.token = outcome.copyable(), outcome.CasID
	}
	if c.item != nil && expiry.IsPast(d.began, c.item.Expiration) {
		c.item, c.touch = nil, false
	}
	c.strict, c.amends = slices.ContainsFunc(applied, (*op).isLockOrCounter), true
	d.cover.Give()
	if d.send(); d.isLeftBehind(d.route.placement) {
		d.reconciler.checkMirrors(d.current(d.route))
		return tier.OutcomeUnknown(errLeftBehind)
	}
	defer d.noteWritten(d.route.placement, c.key)
	if c.touch {
		return d.journalMisses()
	}
	return d.finish()
}

func (o *op) storesWholeItem() bool {
	return o.Verb == ring.Add || o.Verb == ring.Replace || o.Verb == ring.CompareAndSwap
}

// mayHaveChangedValue is false of a Touch that leaves the item, which sessions get with every read.
func (o *op) mayHaveChangedValue() bool {
	return (o.Err == nil || errors.Is(o.Err, tier.ErrOutcomeUnknown)) && (o.Verb != ring.Touch || expiry.IsPast(time.Now(), o.Expiration))
}

// returnsValue is true of a GetAndTouch.
func (o *op) returnsValue() bool { return o.Verb == ring.Touch && !o.NoValue }

func (o *op) isLockOrCounter() bool {
	return o.Verb == ring.Add && !o.creates || o.Verb == ring.Increment || o.Verb == ring.Decrement
}

// heedsRedis is false for the writes of an Update, which is never given a Redis copy.
func (o *op) heedsRedis() bool { return o.Verb != ring.CompareAndSwap && !o.creates }
