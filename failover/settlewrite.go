package failover

import (
	"errors"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/tier"
)

var (
	errNoSource   = errors.New("no ring has a copy that counts")
	errSourceDown = errors.New("the copy's source is down, and no other tier can confirm the copy")
)

// settle is the strategy for a write that its source no longer shows. If the target still
// holds that write, it gets the one that won. Deletes all look alike, so none is
// replaced while the journal may be incomplete:
//
//  1. We delete the key, and Z sets it to v.
//  2. Z's delete reaches the backup, but neither the master nor Redis.
//  3. We take that delete for ours, and replace it with the master's v.
//
// If the ring that took our write is bypassed or has restarted, the mirrors also get a check. Or else:
//
//  1. Z's write reaches the master last, and ours the mirrors. The master is in the journal.
//  2. We go by the backup, and find our own write.
//  3. The master's entry is cleared with Z's write in place, and the mirrors keep ours.
func (c *reconciler) settle(w *unsettled) strategy {
	return func(rt *route, target snapshot) error {
		switch {
		case w.unanswered || target.content() != w.digest || c.unsettled.superseded(w):
			return nil
		case target.hidesDelete():
			c.settleLater(*w)
			return nil
		case w.added:
			return c.recheck(rt, w, target)
		}
		winner, err := w.readWinner(rt)
		if c.isLeftBehind(rt.placement) { // the winner may have been purged
			return tier.Unavailable(errLeftBehind)
		}
		if err == nil && w.copiedTo == nil && (winner.replica != w.source || winner.incarnation != w.incarnation) {
			c.checkMirrors(rt)
		}
		switch {
		case err != nil:
			return err
		case winner.replica == target.replica || winner.content() == w.digest && w.copiedTo == nil:
			c.compareOthers(rt, winner)
			return nil
		case winner.content() == w.digest && w.copiedTo != nil && winner.replica == w.source:
			c.breakCircle(rt, w, winner, target)
			return nil
		case winner.content() == w.digest:
			return nil
		case w.mirrorKeeps(winner) && !w.mayBeCopyOfCopy():
			if redis, ok := rt.in(Redis); !winner.isEmpty() {
				c.fillLater(rt.key, target.replica)
			} else if ok && redis != target.replica && rt.master().warming() { // the backup's item will refill the master
				c.fillLater(rt.key, redis)
			}
			return nil
		case w.digest == absent && !c.journal.Complete():
			return tier.ErrUnavailable
		}
		return c.follow(rt, w, winner, target)
	}
}

// hidesDelete is true of a lease, which says nothing until it has ended. Replacing it would defeat a
// good load, and taking it for another's write would lose a copy:
//
//  1. Z's Set reaches every tier. Our delete reached the rings before it, and Redis after.
//  2. A loader, which our delete has already defeated on the master, takes Redis's lease.
//  3. We leave Redis alone. The loader gives up its lease, and Redis is left with nothing.
func (s *snapshot) hidesDelete() bool { return s.found && s.isEmpty() }

// follow replaces w with the source's item. If w is a copy that has been written again since, it looks again later instead:
//
//  1. We copy a counter's 7 to the master. Z decrements it.
//  2. Z increments it. That reaches the master, and is on its way to the backup.
//  3. We take the master's 7 for our copy, and replace it with the backup's 6.
func (c *reconciler) follow(rt *route, w *unsettled, source, target snapshot) error {
	if !w.wasStoredAgain(target) {
		if w.copiedTo != nil && source.isEmpty() {
			defer c.withdrawCopiesOf(rt, w)
		}
		target.lostWrite = w.copiedTo == nil && target.found
		return c.copy(rt, source, target)
	}
	again := *w
	again.copyToken, again.rewritten = target.token(), true
	c.settleLater(again)
	return nil
}

// wasStoredAgain reports whether the target, which holds what w copied, has a new token. That is a caller's write of the same value.
func (w *unsettled) wasStoredAgain(target snapshot) bool {
	return w.copyToken != 0 && w.copyToken != target.token()
}

// readWinner reads the ring that w must agree with: the first that has missed no write to
// the key. A ring that has restarted or been readmitted since it took w, and lacks the key, says nothing.
func (w *unsettled) readWinner(rt *route) (snapshot, error) {
	for _, m := range rt.rings() {
		if m == w.copiedTo {
			continue
		}
		held, err := m.inspectClean(rt.key)
		emptied := held.warming
		if m == w.source {
			emptied = held.incarnation != w.incarnation || m.flushedAt.Load() > w.began.UnixNano()
		}
		if tier.Failed(err) && m == w.source || err == nil && (!held.isEmpty() || !emptied) {
			return held, err
		}
	}
	return snapshot{}, errNoSource
}

// mirrorKeeps reports whether a mirror should keep w, though the winner holds something else.
//
// What a copier has done to the winner is no write, and must not spread. If it removed the
// item for want of a source, the mirrors may hold the last copies of w. If it added one
// while w deleted the key, it has yet to look again and take that back.
func (w *unsettled) mirrorKeeps(winner snapshot) bool {
	switch {
	case w.digest != absent && !winner.isEmpty():
		return false
	case w.digest != absent && winner.replica.tier == Backup:
		return true // a backup evicts what nobody reads there, so its miss proves no delete
	case !w.expires.IsZero() && time.Until(w.expires) < clockGrain:
		return true // it has expired, by memcached's clock, and an expired Redis copy is worth keeping
	}
	return winner.mayBeCopySince(w.began)
}

// mayBeCopyOfCopy reports whether w copied an item whose own maker may since have taken it back.
func (w *unsettled) mayBeCopyOfCopy() bool {
	original := snapshot{Item: memcache.Item{Key: w.key}, replica: w.source, found: true, keptDigest: w.digest}
	return w.copiedTo != nil && original.mayBeCopy()
}
