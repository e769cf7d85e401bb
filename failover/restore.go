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
	if source.wasRead() && source.replica.tier == Redis && !source.isEmpty() {
		if target.heedsCutOff, err = j.mayGoByRedis(rt, target.replica); err != nil {
			return err
		} else if !target.heedsCutOff {
			source = snapshot{}
		}
	}
	switch {
	case corrects:
		return j.reconciler.correct(rt, source, target)
	case source.wasRead():
		return j.reconciler.copy(rt, source, target)
	}
	return errSkipped
}

// mayGoByRedis is for a key that only Redis can give a node. If that has the [cutOffKey], it is left to a later refill.
func (j *healing) mayGoByRedis(rt *route, to *replica) (bool, error) {
	flagged, err := to.hasCutOffFlag()
	switch {
	case err != nil:
		return false, err
	case flagged:
		if j.refillLater(to) {
			j.cfg.Logger.Warn("twinring: a sweep leaves out what only Redis has, since some client has writes that it cannot tell Redis of", "node", to.name)
		}
		return false, nil
	}
	if backup, ok := rt.in(Backup); ok && j.target == Master {
		j.refillLater(backup)
	}
	j.usedRedis.Store(true)
	return true, nil
}

// refillLater has another sweep follow this one, and reports whether that is news.
func (j *healing) refillLater(m *replica) bool {
	_, noted := j.lacking.LoadOrStore(m, true)
	if !noted {
		m.oweRefill()
	}
	return !noted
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
