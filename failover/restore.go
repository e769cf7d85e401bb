package failover

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

var errJournalIncomplete = errors.New("redis cannot say yet which writes the other tiers have missed")

// restore is the strategy of a healing. A refill only adds, and a correction also replaces and removes.
// Neither does anything while the journal may be incomplete: see the race at [reconciler.refill].
func (j *healing) restore(rt *route, target snapshot) error {
	corrects := j.needOf(target.replica).corrects && target.waited
	if !corrects && target.found && !target.expired {
		return errPresent
	}
	source, err := j.sourceFor(rt, target.replica)
	switch {
	case err != nil:
		return err
	case !j.journal.Complete():
		return tier.Unavailable(errJournalIncomplete)
	case !corrects && (!source.isValue() || source.copyable() == nil):
		return errSkipped
	case corrects && !j.fleet.Load().writes(rt.key, j.target) && !source.matches(&target):
		source = snapshot{}
	}
	if backup, ok := rt.in(Backup); ok && j.target == Master && source.wasRead() && source.replica.tier == Redis && !source.isEmpty() {
		if _, noted := j.lacking.LoadOrStore(backup, true); !noted {
			backup.oweRefill()
		}
	}
	if !corrects {
		return j.reconciler.copy(rt, source, target)
	}
	return j.reconciler.correct(rt, source, target)
}

// correct gives the target what the source holds, or nothing if there is none. The target must have been
// waited for. A conflict ends the matter: it is with a new write, since one that landed late is in the journal.
func (c *reconciler) correct(rt *route, source, target snapshot) error {
	switch {
	case source.isEmpty() && target.isEmpty() || source.matches(&target):
		return errPresent
	case source.wasRead():
		return c.copy(rt, source, target)
	}
	return c.put(change{key: rt.key}, target)
}

// sourceFor reads the other tiers in the order of a read, until one has the key or can tell that it is gone.
// If none can, it fails for one that may yet answer.
func (j *healing) sourceFor(rt *route, to *replica) (source snapshot, err error) {
	fleet := j.fleet.Load()
	for _, m := range rt.replicas() {
		if m == to || j.goesWithout(m) || !fleet.writes(rt.key, m.tier) {
			continue
		}
		held, failure := m.inspectClean(rt.key)
		switch {
		case tier.Failed(failure):
			return snapshot{}, failure
		case failure != nil: // it awaits the repair of this key
			err = cmp.Or(err, tier.Unavailable(failure))
		case !held.isEmpty() && !held.expired || j.provesGone(&held):
			return held, nil
		case !held.expired:
			source = held
		}
	}
	if err == nil && !source.wasRead() && to.tier == Redis && !slices.ContainsFunc(rt.rings(), (*replica).needsFlush) {
		err = errNoSource // its copies are all that is left
	}
	return source, err
}

// provesGone reports whether a miss counts. A master's does, as in a read. A backup's does only if it can have lost
// the key in no other way: by a restart, by eviction, or to a repair that had no source.
func (j *healing) provesGone(miss *snapshot) bool {
	m := miss.replica
	switch {
	case miss.warming || m.tier == Redis:
		return false
	case m.tier == Master:
		return true
	}
	evicted, known := j.evictions[m]
	return known && evicted == 0 && !miss.mayBeCopy()
}

// evictionsOf leaves out the servers that do not say how many items they have evicted.
func evictionsOf(ctx context.Context, servers []*replica) map[*replica]uint64 {
	totals, errs := make([]uint64, len(servers)), make([]error, len(servers))
	batch.Each(len(servers), func(i int) {
		errs[i] = errors.ErrUnsupported
		if node, ok := servers[i].store.(statsReporter); ok && !servers[i].isDown() {
			totals[i], errs[i] = node.Evicted(ctx)
		}
	})
	known := make(map[*replica]uint64)
	for i, m := range servers {
		if errs[i] == nil {
			known[m] = totals[i]
		}
	}
	return known
}
