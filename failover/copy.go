package failover

import (
	"errors"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/tier"
)

// Replay, refill, settling and sync all move an item the same way: inspect the
// target, read the source, and swap the target only if it has not changed since.
// They run in the key's turn, so only other processes can race with them.

// maxCopies is how often a copy follows a source that keeps changing.
const maxCopies = 3

// errVoided means that a swap failed though the target is no newer for it: a slow
// write voids the tokens of whatever it finds.
var errVoided = errors.New("the token was voided")

// copy swaps to's holding for from's. The target's token catches a write that lands
// there meanwhile, but not one that landed before and has yet to reach the source:
//
//  1. Z's delete reaches the target, and we find the target empty.
//  2. We read v from the source, and add it to the target.
//  3. Z's delete reaches the source.
//
// So the source is read again at once, and once more when a fast write can no
// longer be on its way there. A slow write looks for itself: see confirm.
func (c *Chain) copy(rt *route, from, to *member, source, target holding) error {
	added := target.digest == absent
	for range maxCopies {
		item, began := source.copyable(), time.Now()
		err := c.place(rt, to, target, item)
		unanswered := added && to.tier != Master && errors.Is(err, tier.ErrOutcomeUnknown)
		if item != nil && (err == nil || unanswered) && (added || !target.aged) {
			w := c.newWritten(from, source.incarnation, item, began)
			w.copiedTo, w.added, w.token, w.awaitsTarget = to, added, source.CasID, unanswered
			c.settling.add(rt.key, w)
		}
		if err != nil {
			return err
		}
		if now, err := c.inspect(from, rt.key); err != nil || now.matches(source) || now.incarnation != source.incarnation {
			return nil
		}

		if target, err = c.inspect(to, rt.key); err != nil {
			break
		}
		if target.digest != digestOfItem(item) {
			return nil // a write has replaced our copy
		}
		added = added || target.digest == absent
		if source, err = c.inspectSource(from, rt.key); err != nil {
			break
		}
	}
	c.checkLater(rt, to, false)
	return nil
}

// place is swap for a copier. It leaves a notice, and sees to it that a copy which may
// land late is looked at again. It is overtaken only if m now holds something else.
func (c *Chain) place(rt *route, m *member, held holding, item *memcache.Item) error {
	err := c.swap(rt, m, held, item, noticeOf(rt.key, digestOfItem(item)))
	switch {
	case item != nil && errors.Is(err, tier.ErrOutcomeUnknown):
		c.checkLater(rt, m, true)
	case errors.Is(err, errNoNotice):
		c.withdraw(rt, m, digestOfItem(item))
		return nil
	case errors.Is(err, memcache.ErrCASConflict):
		if now, err := c.inspect(m, rt.key); err != nil || now.digest == held.digest {
			return errVoided
		}
	}
	return err
}

// checkLater has a replay compare m's copy with the other ring's, because this
// process cannot finish doing so. A mirror goes on answering meanwhile, since it has
// missed no write. A master does not: its copy would be taken for the truth.
func (c *Chain) checkLater(rt *route, m *member, unanswered bool) {
	book := m.checks
	if m.tier == Master {
		book = m.book
	}
	book.Record(rt.key, unanswered).Wait()
}

func (c *Chain) checkMirrors(rt *route) {
	for _, m := range rt.tiers()[1:] {
		c.checkLater(rt, m, false)
	}
}

// withdraw removes our own write from m, if it is still there.
func (c *Chain) withdraw(rt *route, m *member, digest uint64) {
	held, err := c.inspect(m, rt.key)
	if err == nil && held.digest == digest {
		err = c.place(rt, m, held, nil)
	}
	if ignoreOvertaken(err) != nil {
		m.book.Record(rt.key, false).Wait()
	}
}

// refill copies the backup's item to a master that lacks it, and returns what
// the master holds afterwards. It copies nothing while the journal may be
// incomplete, or an old value would outlast the backup's repair:
//
//  1. Z deletes the key from the master, but reaches neither the backup nor Redis.
//  2. We refill the master with the backup's old value.
//  3. Z repairs the backup from the master.
func (c *Chain) refill(rt *route) holding {
	master, backup := rt.master(), rt.in(Backup)
	if source, err := c.inspectSource(backup, rt.key); err == nil && source.copyable() != nil && c.journalIsWhole() {
		_ = c.copy(rt, backup, master, source, holding{}) // if someone was quicker, all the better
	}
	held, _ := c.inspect(master, rt.key)
	return held
}

// journalIsWhole is false from when Redis goes until writers have had time to
// tell it what was missed meanwhile.
func (c *Chain) journalIsWhole() bool {
	if c.store == nil {
		return true
	}
	spell := c.store.Status()
	return spell.Err == nil && (!spell.Returned || time.Since(spell.Since) > c.lateLanding)
}
