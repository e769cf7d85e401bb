package failover

import (
	"errors"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
)

// These are the strategies of a replay. After an error the entry stays in the journal.

// errUnlisted keeps a skipped entry from being cleared, since in Redis it may stand
// for another process's missed write too:
//
//  1. A write of ours looks up our entry before it is shared, and reaches the server.
//  2. Z's write misses the server. Our entry is shared, and now stands for both misses.
//  3. Our replay picks it. Our write ends, and clears it here but not in Redis.
//  4. The replay skips the key. If it cleared the entry, Z's miss would be forgotten.
var errUnlisted = errors.New("the key is no longer in the journal")

// repair is for a replica that missed a write. It gives it what a clean ring holds.
//
// A repair whose swap conflicts is tried again, since what it conflicted with need not be newer:
//
//  1. An increment times out on the master. Later ones go to the backup.
//  2. We take the master's token, and the first increment lands there.
//  3. Our swap fails. If that ended the repair, the later increments would be lost.
//
// It stores a matching item again only while Redis still has the entry, or this could happen:
//
//  1. Z replays the same entry, and clears it. The master restarts, and Z refills it from the backup.
//  2. We store the master's item in the backup again.
//  3. Z takes that for a sign that it copied an old value, and removes both.
func (c *reconciler) repair(e journal.Entry) strategy {
	return func(rt *route, target snapshot) error {
		to := target.replica
		if !to.missed.Has(rt.key) {
			return errUnlisted
		}
		unfetched := slices.ContainsFunc(rt.rings(), func(m *replica) bool { return m != to && m.missed.TooLong() })
		source := firstClean(rt.rings(), rt.key, to)
		switch {
		case unfetched && !source.wasRead() && !c.journal.Complete(): // the other ring may be clean, which only Redis could tell
			return tier.ErrUnavailable
		case c.mayBePartial(e): // Redis has gone down since e was chosen
			return tier.ErrUnavailable
		case to.tier == Master && source.wasRead() && source.content() == target.content() && hasChanged(rt.key, &target):
			return memcache.ErrCASConflict
		case source.isEmpty():
			err := c.repairWithoutSource(rt, source, target)
			if err == nil && (source.replica != rt.master() || to.tier == Redis && source.mayBeCopy()) {
				c.fillLater(rt.key, to)
			}
			if err == nil && source.wasRead() && to == rt.master() {
				c.compareOthers(rt, source)
			}
			return err
		case !source.matches(&target) || source.copyable() != nil && source.mayBeCopy():
			// If the source's item may itself be a copy, write it even though it matches. It may be
			// the target's own old value, and the new token tells the process that copied it: see recheck.
			if source.matches(&target) && !to.missed.StillHas(rt.key) {
				return errUnlisted
			}
			if err := c.copy(rt, source, target); err != nil {
				return err
			}
		}
		if to.can.decide {
			c.compareOthers(rt, source)
		}
		return nil
	}
}

// hasChanged looks again at a master that seems to need no repair, and so gets no swap that could conflict. Or else:
//
//  1. A's write reaches the backup. Z's follows it there, and misses the master.
//  2. An earlier repair gives the master Z's write, and we find it there.
//  3. A's write reaches the master, and we clear Z's entry.
//  4. A settles by the master and Z by the backup, and each finds its own write.
func hasChanged(key string, target *snapshot) bool {
	now, err := target.replica.inspect(key)
	return err != nil || now.content() != target.content()
}

// repairWithoutSource removes the target's item, unless that is known to be no older than the miss.
func (c *reconciler) repairWithoutSource(rt *route, source, target snapshot) error {
	to := target.replica
	if !target.found {
		// It may be empty because it missed a Set, so settling must not take that for a delete.
		if notice := noticeOf(rt.key, absent); to.can.keepNotices {
			if err := to.write(change{key: notice.Key, item: notice}, func() {}).err; tier.Failed(err) {
				return err
			}
		}
		return nil
	}
	switch inRedis, agrees := c.redisAgrees(rt, target); {
	case agrees || to.missed.Rewritten(rt.key, target.digest()):
		if to != rt.standby { // the mirrors may have kept a write that raced with it
			c.checkMirrors(rt)
		}
		if agrees && !inRedis.matches(&target) { // the write that it missed may be a Touch
			return c.put(rt.changeTo(inRedis.copyable(), time.Now()), target)
		}
		return nil
	case !to.missed.StillHas(rt.key): // a newer write has cleared the entry, and may be what the target holds
		return errUnlisted
	case source.wasRead():
		return c.copy(rt, source, target) // which follows the source, if a write is just reaching it
	}
	return c.put(change{key: rt.key}, target)
}

// redisAgrees reports whether Redis has missed nothing, and holds the same value as the target. That
// is then no old value, though the other ring is gone or has evicted it:
//
//  1. Z's write misses the master.
//  2. A's reaches every tier, before A has learnt of Z's entry.
//  3. The backup dies, and Z's entry is replayed.
//
// A strict record does not count, since it may be a copy of that very value which raced with a delete.
func (c *reconciler) redisAgrees(rt *route, target snapshot) (held snapshot, agrees bool) {
	redis, ok := rt.in(Redis)
	if !ok || redis == target.replica || !c.journal.Complete() {
		return held, false
	}
	held, err := redis.inspectClean(rt.key)
	return held, err == nil && held.digest() == target.digest() && !held.strict && !held.expired
}

// check makes a mirror agree with the master, once that is clean. The mirror has missed
// no write, so it is left as it is unless there is something to go by. Without a complete journal there is not:
//
//  1. Z's write reaches the backup and misses the master, but we cannot reach Redis to learn that.
//  2. We take the master for clean, and overwrite Z's write.
func (c *reconciler) check(rt *route, target snapshot) error {
	if target.replica == rt.master() { // it was the standby, so the others are to agree with it now
		c.checkMirrors(rt)
		return nil
	}
	source, err := rt.master().inspectClean(rt.key)
	if err != nil || !c.journal.Complete() || rt.isHeldFor(rt.master()) { // other clients may be going by the new home
		return tier.ErrUnavailable
	}
	// What a restart or a copier has removed is no delete, and does not spread: see mirrorKeeps. The backup's item counts instead.
	if warming := source.warming; source.isEmpty() && (warming || source.mayBeCopy()) {
		backup, ok := rt.in(Backup)
		if backup == target.replica {
			c.compareOthers(rt, target)
		}
		if !ok || backup == target.replica {
			return nil
		}
		if source, err = backup.inspectClean(rt.key); err != nil && warming {
			return err
		} else if err != nil || source.isEmpty() {
			return nil
		}
	}
	switch {
	case source.matches(&target):
		return nil
	case !target.found && source.mayBeCopySince(time.Now().Add(-c.lateWrite)): // it spreads once it has had its second look
		return tier.ErrUnavailable
	}
	if err := c.copy(rt, source, target); err != nil && (!isConflict(err) || !holdsItem(target.replica, rt.key)) {
		return err
	}
	if redis, ok := rt.in(Redis); ok && redis != target.replica { // it may have been given the backup's item
		c.checkLater(rt.key, false, redis)
	}
	return nil
}

// holdsItem tells a swap that lost to a write, which its own writer will settle, from one that lost to
// a lease's marker. That may have landed late, and will run out with nobody to put the value in its place.
func holdsItem(m *replica, key string) bool {
	held, err := m.inspect(key)
	return err == nil && !held.isEmpty()
}

// compareOthers queues a check if Redis, or a standby, differs from the item that a ring is given. Whoever
// wrote there last may have settled already, against what the master held before:
//
//  1. A's write reaches every tier, and Redis last. Z's misses the master, and reaches the backup last.
//  2. A settles before it has learnt of Z's entry, and finds its own write on the master.
//  3. The master is repaired with Z's write, and Redis keeps A's.
func (c *reconciler) compareOthers(rt *route, counts snapshot) {
	for _, m := range rt.written()[rt.nRings:] {
		if counts.isEmpty() && m != rt.standby || m.missed.Has(rt.key) && (m.isDown() || m == rt.standby) {
			continue
		}
		if held, err := m.inspect(rt.key); err != nil || held.content() != counts.content() {
			c.checkLater(rt.key, false, m)
		}
	}
}

// firstClean reads the first of the replicas, with some left out, that has missed no write
// to key. It passes over a warming one that lacks the key. If none is left, nothing was read.
func firstClean(replicas []*replica, key string, except ...*replica) snapshot {
	for _, m := range replicas {
		if slices.Contains(except, m) {
			continue
		}
		if held, err := m.inspectClean(key); err == nil && (held.found || !held.warming) {
			return held
		}
	}
	return snapshot{}
}
