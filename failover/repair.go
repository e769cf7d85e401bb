package failover

import (
	"errors"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
)

// What a replay does with one entry. After an error the entry stays in the journal.

// errUnlisted keeps a skipped entry from being cleared, since in Redis it may stand
// for another process's missed write too:
//
//  1. A write of ours notes our entry before it is shared, and reaches the server.
//  2. Z's write misses the server. Our entry is shared, and now stands for both misses.
//  3. Our replay picks it. Our write ends, and clears it here but not in Redis.
//  4. The replay skips the key. If it cleared the entry, Z's miss would be forgotten.
var errUnlisted = errors.New("the key is no longer in the journal")

// repair makes m hold what a clean ring holds, or nothing if there is none.
func (c *Chain) repair(rt *route, m *member, e journal.Entry, target holding) error {
	if !m.book.Has(rt.key) {
		return errUnlisted
	}
	from, source := c.cleanRing(rt, m)
	switch {
	case c.halfKnown(e): // Redis has gone since e was chosen
		return tier.ErrUnavailable
	case source.matches(target) && source.content() != absent && (source.copyable() == nil || !c.wasCopied(from, rt.key, source)):
		// A match with a copy is written all the same. It may be m's own old value, and
		// the new token tells the copy's maker so: see recheckAdded.
		if m.tier == Master {
			c.compareRedis(rt, source)
		}
		return nil
	case source.content() != absent:
		return c.align(rt, from, m, source, target)
	case target.digest == absent && m.node != nil:
		// Its miss may come from the missed write, and not from a delete, so it must not spread.
		if err := m.node.Do(noticeOf(rt.key, absent)).Err; tier.Failed(err) {
			return err
		}
		return nil
	case target.digest == absent:
		return nil
	case c.redisVouches(rt, m, target) || m.book.Rewritten(rt.key, target.digest):
		// It is no old value, but the other tiers may have kept a write that raced with it.
		c.checkMirrors(rt)
		return nil
	case !m.book.StillHas(rt.key): // a newer write has cleared the entry, and may be what m holds
		return errUnlisted
	}
	return c.align(rt, from, m, source, target)
}

// redisVouches reports whether Redis has missed nothing, and holds what m does. That is
// then no old value, though the other ring is gone or has evicted it:
//
//  1. Z's write misses the master.
//  2. A's reaches every tier, before A has learnt of Z's entry.
//  3. The backup dies, and Z's entry is replayed.
//
// A strict record does not count, since it may be a copy of that very value which raced with a delete.
func (c *Chain) redisVouches(rt *route, m *member, target holding) bool {
	if rt.redis == nil || m == rt.redis || !c.journalIsWhole() {
		return false
	}
	held, err := c.inspectSource(rt.redis, rt.key)
	return err == nil && held.matches(target) && !held.strict
}

// check makes a mirror agree with the master, once that is clean. The mirror has
// missed no write, so it is left as it is unless there is something to go by.
func (c *Chain) check(rt *route, m *member, e journal.Entry, target holding) error {
	from := rt.master()
	source, err := c.inspectSource(from, rt.key)
	if err != nil || c.halfKnown(e) || target.digest == absent && !c.journalIsWhole() { // see settleMirror
		return tier.ErrUnavailable
	}
	if source.content() == absent && from.warming() { // it is going to be refilled from the backup
		if m.tier == Backup {
			c.compareRedis(rt, target)
		}
		if from = rt.in(Backup); from == nil || from == m {
			return nil
		}
		if source, err = c.inspectSource(from, rt.key); err != nil || source.content() == absent {
			return err
		}
	}
	// As in keeps, what a copier has added or removed does not spread.
	if source.matches(target) || (source.content() == absent || target.digest == absent) && c.wasCopied(from, rt.key, source) {
		return nil
	}
	return ignoreOvertaken(c.copy(rt, from, m, source, target)) // that write is settled by its own writer
}

// cleanRing reads a ring other than except that has missed no write to the key. It
// returns nil if there is none. A miss on a warming node says nothing.
func (c *Chain) cleanRing(rt *route, except *member) (*member, holding) {
	for _, m := range rt.rings() {
		if m == except {
			continue
		}
		if held, err := c.inspectSource(m, rt.key); err == nil && (held.digest != absent || !m.warming()) {
			return m, held
		}
	}
	return nil, holding{}
}

// align gives to what from holds, or nothing if from is nil. A repair that is overtaken
// fails, and is tried again, since what overtook it need not be newer:
//
//  1. An increment times out on the master. Later ones go to the backup.
//  2. We take the master's token, and the first increment lands there.
//  3. Our swap fails. If that ended the repair, the later increments would be lost.
func (c *Chain) align(rt *route, from, to *member, source, target holding) error {
	if from == nil {
		return c.place(rt, to, target, nil)
	}
	err := c.copy(rt, from, to, source, target)
	if err == nil && to.tier == Master {
		c.compareRedis(rt, source)
	}
	return err
}

// compareRedis is for when an item comes to count in place of the master's. Whoever
// wrote to Redis last may have settled already, against what the master held before:
//
//  1. A's write reaches every tier, and Redis last. Z's misses the master, and reaches the backup last.
//  2. A settles before it has learnt of Z's entry, and finds its own write on the master.
//  3. The master is repaired with Z's write, and Redis keeps A's.
func (c *Chain) compareRedis(rt *route, counts holding) {
	if rt.redis == nil || counts.content() == absent || rt.redis.spell().Err != nil && rt.redis.book.Has(rt.key) {
		return
	}
	if held, err := c.inspect(rt.redis, rt.key); err != nil || held.content() != absent && held.digest != counts.digest {
		c.checkLater(rt, rt.redis, false)
	}
}
