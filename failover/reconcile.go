package failover

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
)

// maxCopies is how many times a copy follows a source that keeps changing.
const maxCopies = 3

var (
	errPresent = errors.New("the target has the key already")
	errSkipped = errors.New("the source has no value that may be copied")
	// errVoided means that a swap failed though the target still holds the same item: a slow
	// write voids the tokens of whatever it finds.
	errVoided = errors.New("the token was voided")
)

// A reconciler moves items between replicas. Replay, refill, settling, sweeps and keeping warm
// each choose keys, and hand them to reconcile with one of its strategies.
type reconciler struct {
	*pool
	unsettled *settleQueue
}

func newReconciler(p *pool) *reconciler {
	return &reconciler{pool: p, unsettled: newSettleQueue()}
}

// A transfer asks for one replica's copy of one key to be brought into line.
type transfer struct {
	key      string
	to       *replica
	strategy strategy
}

// A strategy finds the source that counts for a target, and calls copy if the target should
// have its item. It runs under the key's lock, so only other processes can race with it.
type strategy func(rt *route, target snapshot) error

// reconcile runs the transfers, many at a time, and calls done with the outcome of each.
// A key that has no route has no copies, and is done at once.
//
// With waitForWrites it inspects all the targets first, and then lets the fast writes that
// are in flight end. That is for strategies which replace any item, and prevents this:
//
//  1. A new write reaches the target, and we take its token.
//  2. We read the source, which that write has not reached yet.
//  3. Our swap succeeds, and the target goes back in time.
func (c *reconciler) reconcile(ctx context.Context, transfers []transfer, waitForWrites bool, done func(i int, err error)) {
	targets, errs := make([]snapshot, len(transfers)), make([]error, len(transfers))
	inspect := func(i int) {
		if errs[i] = ctx.Err(); errs[i] == nil {
			targets[i], errs[i] = transfers[i].to.inspect(transfers[i].key)
			targets[i].dropValue()
			targets[i].waited = waitForWrites
		}
	}
	if waitForWrites {
		if batch.Each(len(transfers), inspect); slices.Contains(errs, nil) {
			tier.Sleep(ctx, c.fastWrite)
		}
	}
	batch.Each(len(transfers), func(i int) {
		t := &transfers[i]
		if rt, err := c.route(t.key); err == nil {
			c.locks.with(t.key, func() {
				if !waitForWrites {
					inspect(i)
				}
				if errs[i] = cmp.Or(errs[i], ctx.Err(), t.to.Status().Err); errs[i] == nil {
					errs[i] = c.apply(t.strategy, c.current(&rt), targets[i])
				}
			})
		}
		done(i, errs[i])
	})
}

// apply runs a strategy, whose outcome counts only if the pool has not left the route behind.
func (c *reconciler) apply(s strategy, rt *route, target snapshot) (err error) {
	if !c.isLeftBehind(rt.placement) {
		err = s(rt, target)
	}
	if c.isLeftBehind(rt.placement) {
		return tier.Unavailable(errLeftBehind)
	}
	if to := target.replica; to.tier != Master && (err == nil || errors.Is(err, errSkipped)) && c.onlyStandbyHas(rt, to) {
		c.checkLater(rt.key, false, to)
	}
	return err
}

// onlyStandbyHas reports whether a mirror lacks a value that the standby of an earlier tier has. Its check then comes back until the switch:
//
//  1. The key is copied to its new home. The old one and the mirror lose it.
//  2. The mirror is repaired or refilled from the old home, and stays empty.
//  3. The new home takes over, with a value that has no copy.
func (c *reconciler) onlyStandbyHas(rt *route, mirror *replica) bool {
	if rt.standby == nil || rt.standby.tier >= mirror.tier || rt.placement.phase() == journal.Switch || !c.fleet.Load().writes(rt.key, mirror.tier) {
		return false
	}
	if held, err := mirror.inspect(rt.key); err != nil || !held.isEmpty() {
		return false
	}
	held, err := rt.standby.inspect(rt.key)
	return err != nil || held.isValue()
}

// copy swaps the target's item for the source's. The target's token catches a write that
// lands there meanwhile, but not one that landed before and has yet to reach the source:
//
//  1. Z's delete reaches the target, and we find the target empty.
//  2. We read v from the source, and add it to the target.
//  3. Z's delete reaches the source.
//
// So the source is read again at once, and once more when a fast write can no
// longer be on its way there. A slow write looks for itself: see confirm.go.
func (c *reconciler) copy(rt *route, source, target snapshot) error {
	from, to := source.replica, target.replica
	added, heedsCutOff := !target.found, target.heedsCutOff // these hold for every round, though each has a new snapshot
	for range maxCopies {
		if c.isLeftBehind(rt.placement) || rt.placement.isStray(rt.key, from) { // it may have missed writes before we read it
			return tier.Unavailable(errLeftBehind)
		}
		next := rt.changeTo(source.copyable(), time.Now())
		now, outdated, err := c.copyOnce(rt, next, source, target, added)
		if !outdated {
			return err
		}
		if next.item != nil && c.crossesCopy(&now, &target) {
			return nil
		}

		if target, err = to.inspect(rt.key); err != nil {
			break
		}
		if target.digest() != digestOf(next.item) {
			return nil // a write has replaced our copy
		}
		added, target.heedsCutOff = added || !target.found, heedsCutOff
		if source, err = from.inspectClean(rt.key); err != nil {
			break
		}
		if next.item != nil && source.digest() == target.digest() && now.digest() != source.digest() {
			return nil // it has come back, perhaps as a copy of ours, which the second look can tell
		}
	}
	c.checkLater(rt.key, false, to)
	return nil
}

// copyOnce makes the swap, has it looked at later if need be, and reads the source again.
// The copy is outdated if it landed and the same process now holds something else.
func (c *reconciler) copyOnce(rt *route, next change, source, target snapshot, added bool) (now snapshot, outdated bool, err error) {
	from, to := source.replica, target.replica
	var notice snapshot
	if added && next.item != nil {
		notice, _ = source.notice() // for recheck, which takes a failure here for a new notice
	}
	onlyExpiry := next.item != nil && changesOnlyExpiry(next, target)
	err = c.put(next, target)
	if onlyExpiry { // the value is not ours to take back, and may be the last copy of a write
		return now, false, err
	}
	digest := source.digest()
	if next.item != nil && from.can.decide && !isConflict(err) {
		from.recentCopies.add(recentCopy{rt.key, to, digest, next.at})
	}
	unanswered := added && to.tier != Master && errors.Is(err, tier.ErrOutcomeUnknown)
	now, lookErr := from.inspect(rt.key)
	if next.item != nil && (err == nil || unanswered) && (added || !target.waited || lookErr != nil || now.digest() != digest) {
		w := newUnsettled(next, from, source.incarnation)
		w.copiedTo, w.added, w.awaitsTarget, w.token, w.notice = to, added, unanswered, source.CasID, notice.CasID
		w.overLostWrite, w.heedsCutOff = target.lostWrite, target.heedsCutOff
		c.settleCopyLater(rt, w)
	}
	return now, err == nil && lookErr == nil && !now.matches(&source) && now.incarnation == source.incarnation, err
}

// crossesCopy reports whether another copier has just given our source the lost write that we have replaced. That one
// follows our copy, so we leave any following to our second look. If both followed at once, this could happen:
//
//  1. Our write of v loses to u on the master, and we give u to the backup. Meanwhile Z repairs the master with v.
//  2. We find v on the master, and give it to the backup again.
//  3. Z finds a copy of its own copy in its source, and removes both: see [reconciler.breakCircle].
func (c *reconciler) crossesCopy(source, replaced *snapshot) bool {
	return replaced.lostWrite && source.digest() == replaced.digest() && source.mayBeCopySince(time.Now().Add(-c.lateWrite))
}

// put swaps the target's item and leaves a notice. It makes sure that a copy which may land
// late is looked at again. It returns a conflict only if the target now holds something else.
//
// An item that only gets a new expiry must not look like a copy afterwards, or this would happen:
//
//  1. Z refills the master from the backup. A touches the key.
//  2. We read Redis before the touch and the master after it, and so give Redis the item again.
//  3. The backup restarts. Z takes Redis's record for a copy of its own copy, and removes both.
func (c *reconciler) put(next change, target snapshot) error {
	to := target.replica
	next.notice = !changesOnlyExpiry(next, target)
	next.touch = !next.notice && next.item != nil && !target.expired
	err := to.replace(next, target)
	switch {
	case next.item != nil && errors.Is(err, tier.ErrOutcomeUnknown):
		c.checkLater(next.key, true, to)
	case errors.Is(err, errNoNotice):
		c.withdraw(to, next.key, digestOf(next.item))
		return nil
	case errors.Is(err, memcache.ErrCASConflict):
		if now, err := to.inspect(next.key); err != nil || now.digest() == target.digest() {
			return errVoided
		}
	}
	return err
}

// changesOnlyExpiry reports whether a swap can undo no write.
func changesOnlyExpiry(next change, target snapshot) bool {
	return digestOf(next.item) == target.digest() && !target.replica.missed.Has(next.key)
}

// withdraw removes an item that we gave m, if it is still there.
func (c *reconciler) withdraw(m *replica, key string, digest uint64) {
	held, err := m.inspect(key)
	if err == nil && held.digest() == digest {
		err = c.put(change{key: key}, held)
	}
	if err != nil && !isConflict(err) {
		m.missed.Record(key, false).Wait()
	}
}

// refill copies the backup's item to a master that lacks it. It copies nothing while
// the journal may be incomplete, or an old value would outlast the backup's repair:
//
//  1. Z deletes the key from the master, but reaches neither the backup nor Redis.
//  2. We refill the master with the backup's old value.
//  3. Z repairs the backup from the master.
func (c *reconciler) refill(rt *route, target snapshot) error {
	backup, ok := rt.in(Backup)
	if !ok || target.found {
		return errPresent
	}
	source, err := backup.inspectClean(rt.key)
	if err != nil || source.copyable() == nil || !c.journal.Complete() {
		return errSkipped
	}
	return c.copy(rt, source, target)
}

// addFrom is the strategy of a sync, and of keeping a mirror warm. It replaces an expired Redis copy, but not a lease's marker.
func (c *reconciler) addFrom(tierOfSource Source, dryRun bool) strategy {
	return func(rt *route, target snapshot) error {
		from, ok := rt.in(tierOfSource)
		if !ok || target.found && !target.expired {
			return errPresent
		}
		source, err := from.inspectClean(rt.key)
		switch {
		case tier.Failed(err):
			return err
		case !source.isValue() || source.copyable() == nil:
			return errSkipped
		case dryRun:
			return nil
		}
		return c.copy(rt, source, target)
	}
}
