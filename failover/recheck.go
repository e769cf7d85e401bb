package failover

import (
	"errors"

	"github.com/twinring/twinring/internal/tier"
)

var errSourceDown = errors.New("the copy's source is down, and no other tier can confirm the copy")

// recheck is the second look at a copy that was added where there was nothing, and is
// still there. Its source may have been given that very copy meanwhile, and then proves nothing:
//
//  1. We read v from the backup, and are paused.
//  2. Z deletes the key from the master, and journals that the backup missed that.
//  3. We add v to the master. Z repairs the backup from the master.
//  4. We find v in the backup, as before, but with a notice that is newer than our read.
func (c *reconciler) recheck(rt *route, w *unsettled, target snapshot) error {
	from, to := w.source, target.replica
	source, err := from.inspectClean(rt.key)
	switch {
	case tier.Failed(err) || err == nil && source.incarnation != w.incarnation:
		// With the source gone, the third tier can confirm the copy, unless it holds a copy too.
		third := firstClean(rt.replicas(), rt.key, from, to)
		switch same := third.digest() == w.digest; {
		case same && !third.strict && (!third.replica.can.keepNotices || !third.mayBeCopySince(w.began)):
		case err != nil && (same || !third.wasRead()):
			return errSourceDown
		default:
			c.withdraw(to, rt.key, w.digest)
		}
	case err != nil: // the source has missed a write
		c.withdraw(to, rt.key, w.digest)
	case source.digest() != w.digest:
		return c.copy(rt, source, target)
	case source.serial != w.serial && source.mayBeCopyAfter(w.serial):
		if third := firstClean(rt.replicas(), rt.key, from, to); third.digest() != w.digest {
			c.withdraw(to, rt.key, w.digest)
			c.withdraw(from, rt.key, w.digest)
		}
	}
	return nil
}
