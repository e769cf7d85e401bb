package failover

import (
	"slices"
	"time"

	"github.com/twinring/twinring/internal/tier"
)

// recheck is the second look at a copy that was added where there was nothing, and is still there.
// A source that the key has moved away from says nothing, or this would happen:
//
//  1. We copy v from the old home, and are paused until the pool has left us behind.
//  2. The old home is purged.
//  3. We take that for a delete, and remove v from the other tiers.
func (c *reconciler) recheck(rt *route, w *unsettled, target snapshot) error {
	if takenBack, err := c.takeBackIfCutOff(rt, w, target); takenBack || err != nil {
		return err
	}
	from, to := w.source, target.replica
	source, err := from.inspectClean(rt.key)
	switch moved := rt.placement.isStray(rt.key, from); {
	case c.isLeftBehind(rt.placement):
		return tier.Unavailable(errLeftBehind)
	case moved && to.tier != Master:
		c.checkLater(rt.key, false, to)
	case moved || tier.Failed(err) || err == nil && source.incarnation != w.incarnation:
		switch third := firstClean(rt.replicas(), rt.key, from, to); {
		case w.isConfirmedBy(&third) || w.wasStoredAgain(target):
		case err != nil && !moved && !w.isDisputedBy(&third):
			return errSourceDown
		default:
			if to.tier != Redis && third.digest() == w.digest {
				rt.master().oweRefill() // which takes the third tier's item, if that lasts
			}
			c.takeBackWithCopies(rt, to, w)
		}
	case err != nil: // the source has missed a write
		c.takeBackWithCopies(rt, to, w)
	case source.digest() != w.digest:
		return c.follow(rt, w, source, target)
	default:
		c.breakCircle(rt, w, source, target)
	}
	return nil
}

// isUndisputed is for a copy in a master that did not answer its second look. It reports whether
// no other tier speaks against the copy. The master is then not journalled, or this would happen:
//
//  1. We refill the master with a lock, and lose both rings before our second look.
//  2. The master returns first, and its repair removes the lock for want of a source.
//  3. The master's miss is final, so the lock is granted again.
func (c *reconciler) isUndisputed(w *unsettled) bool {
	rt, err := c.route(w.key)
	if err != nil || !w.added || w.copiedTo != rt.master() || rt.placement.isStray(w.key, w.source) {
		return false
	}
	if source, err := w.source.inspectClean(w.key); !tier.Failed(err) {
		return err == nil && w.isShownBy(&source)
	}
	third := firstClean(rt.replicas(), w.key, w.source, w.copiedTo)
	return !w.isDisputedBy(&third)
}

// breakCircle is for a copy whose source still holds the same. The source may have been given that
// very copy meanwhile, and then proves nothing:
//
//  1. We read v from the backup, and are paused.
//  2. Z deletes the key from the master, and journals that the backup missed that.
//  3. We add v to the master. Z repairs the backup from the master.
//  4. We find v in the backup, as before, but with another token and a new notice.
//
// A copy that replaced our own write has undone no other. Its source can show both signs all the same, since
// a slow write voids tokens, and a swap that fails leaves a notice too.
func (c *reconciler) breakCircle(rt *route, w *unsettled, source, target snapshot) {
	if w.overLostWrite || source.CasID == w.token || w.rewritten || w.wasStoredAgain(target) { // if both tokens changed, a caller wrote the value again
		return
	}
	if notice, err := source.notice(); err == nil && (!notice.found || notice.CasID == w.notice) {
		return
	}
	third := firstClean(rt.replicas(), rt.key, w.source, target.replica)
	if w.isConfirmedBy(&third) {
		return
	}
	if c.mayStandIn(rt, &third, w) {
		_ = c.copy(rt, third, target) // if either fails, the copy is taken back below
		_ = c.copy(rt, third, source)
	}
	c.takeBackWithCopies(rt, target.replica, w)
	c.takeBack(w.source, w)
}

// mayStandIn reports whether a third tier's value should replace a copy that is in doubt. Removing the copy could leave a miss:
//
//  1. Two Sets race. The backup gets v last, and Redis u. The master restarts before they are settled.
//  2. We refill the master with v, and a repair stores that in the backup again.
//  3. We take v back from both rings. The master's miss is final, though Redis has u and nobody has deleted the key.
//
// Only a tier that gets every write to the key will do.
func (c *reconciler) mayStandIn(rt *route, third *snapshot, w *unsettled) bool {
	return third.isValue() && third.digest() != w.digest && c.journal.Complete() && !rt.rule.Shared && c.fleet.Load().writes(rt.key, third.replica.tier)
}

// takeBack removes a copy that is in doubt. If the doubt was unfounded, a mirror gets it again.
func (c *reconciler) takeBack(m *replica, w *unsettled) {
	c.withdraw(m, w.key, w.digest)
	c.fillLater(w.key, m)
}

func (c *reconciler) takeBackWithCopies(rt *route, m *replica, w *unsettled) {
	c.takeBack(m, w)
	c.withdrawCopiesOf(rt, w)
}

// withdrawCopiesOf follows a copy that did not last into the third tier:
//
//  1. We add v to the master while Z deletes the key, and are paused.
//  2. A sweep copies v from the master to Redis, and finds it on the master at both its looks.
//  3. We take v back from the master.
//
// It also follows it into its own source, which may have been refilled or repaired with it:
//
//  1. Z's delete misses the master. We copy the master's v to the backup before Z has journalled that.
//  2. We learn of the entry. Before we have taken v back, the master is repaired from the backup.
//
// After each removal it looks at the remaining tiers again:
//
//  1. We take v back from Redis. The master's v is no copy, but the backup's is.
//  2. Before we have taken that back, the master is repaired from the backup.
func (c *reconciler) withdrawCopiesOf(rt *route, w *unsettled) {
	holdsCopy := func(m *replica) bool {
		held, err := m.inspect(rt.key)
		return err == nil && held.digest() == w.digest && held.isCopySince(w.began, 0)
	}
	left := slices.DeleteFunc(slices.Clone(rt.written()), func(m *replica) bool { return m == w.copiedTo })
	for i := slices.IndexFunc(left, holdsCopy); i >= 0; i = slices.IndexFunc(left, holdsCopy) {
		c.takeBack(left[i], w)
		left = slices.Delete(left, i, i+1)
	}
}

// isConfirmedBy reports whether a third tier holds what w copied, and not as a copy too.
func (w *unsettled) isConfirmedBy(third *snapshot) bool {
	return third.digest() == w.digest && !third.isCopySince(w.began, clockGrain)
}

func (w *unsettled) isDisputedBy(third *snapshot) bool {
	return third.wasRead() && third.digest() != w.digest
}

// isCopySince reports whether a copier may have stored s at or after that time. Redis keeps no
// notices, but a copy there is strict, and has its time by its maker's clock, which may be skew behind ours.
func (s *snapshot) isCopySince(t time.Time, skew time.Duration) bool {
	if s.replica.can.keepNotices {
		return s.mayBeCopySince(t)
	}
	return s.strict && s.age < tier.Since(t)+skew
}
