package failover

import (
	"errors"

	"github.com/twinring/twinring/internal/tier"
)

// These strategies only add items that are missing.

var (
	errPresent = errors.New("the target has the key already")
	errSkipped = errors.New("the source has no value that may be copied")
)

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
	if err != nil || source.copyable() == nil || !c.journalIsComplete() {
		return errSkipped
	}
	return c.copy(rt, source, target)
}

// addFrom is the strategy of a sync. It replaces an expired Redis copy, but not a lease's marker.
func (c *reconciler) addFrom(from *replica, dryRun bool) strategy {
	return func(rt *route, target snapshot) error {
		if target.found && !target.expired {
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
