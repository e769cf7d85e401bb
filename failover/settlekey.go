package failover

import (
	"errors"
	"time"

	"github.com/twinring/twinring/internal/tier"
)

// What follows is for the few writes that their source no longer shows.

var errNoSource = errors.New("no ring has a copy that counts")

// settle runs in the key's turn.
func (c *Chain) settle(rt *route, w *unsettled) {
	switch {
	case c.settling.superseded(w):
	case w.doubted:
		c.checkMirrorsLater(rt, w)
	case w.added:
		c.recheckAdded(rt, w)
	default:
		for _, m := range w.mirrors(rt) {
			if ignoreOvertaken(c.settleMirror(rt, w, m)) != nil {
				c.checkLater(rt, m, false)
			}
		}
	}
}

// mirrors lists the tiers in which w may have to give way.
func (w *written) mirrors(rt *route) []*member {
	if w.copiedTo != nil {
		return []*member{w.copiedTo}
	}
	return rt.tiers()[1:]
}

func (c *Chain) checkMirrorsLater(rt *route, w *unsettled) {
	for _, m := range w.mirrors(rt) {
		c.checkLater(rt, m, w.doubted)
	}
}

// settleMirror replaces w in m, if it is still there, with what won. Deletes all look
// alike, so none is replaced while the journal may be incomplete:
//
//  1. We delete the key, and Z sets it to v.
//  2. Z's delete reaches the backup, but neither the master nor Redis.
//  3. We take that delete for ours, and replace it with the master's v.
func (c *Chain) settleMirror(rt *route, w *unsettled, m *member) error {
	target, err := c.inspect(m, rt.key)
	if err != nil || target.digest != w.digest {
		return err
	}
	from, source, err := c.winner(rt, w)
	if from == m {
		c.compareRedis(rt, source)
	}
	if err != nil || from == m || source.content() == w.digest || c.keeps(rt, w, from, source) {
		return err
	}
	if w.digest == absent && !c.journalIsWhole() {
		return tier.ErrUnavailable
	}
	return c.copy(rt, from, m, source, target)
}

// winner reads the ring that w must agree with: the first that has missed no write to
// the key. A ring that has restarted since it took w, and lacks the key, says nothing.
func (c *Chain) winner(rt *route, w *unsettled) (*member, holding, error) {
	for _, m := range rt.rings() {
		if m == w.copiedTo {
			continue
		}
		held, err := c.inspectSource(m, rt.key)
		lost := m.warming()
		if m == w.source {
			lost = held.incarnation != w.incarnation
		}
		switch {
		case tier.Failed(err) && m == w.source:
			return nil, holding{}, err
		case err == nil && (held.content() != absent || !lost):
			return m, held, nil
		}
	}
	return nil, holding{}, errNoSource
}

// keeps reports whether a mirror should keep w, though from holds something else.
//
// What a copier has done to from is no write, and must not spread. If it emptied from
// for want of a source, the mirrors may hold the last copies of w. If it filled from
// while w deleted the key, it has yet to look again and take that back.
func (c *Chain) keeps(rt *route, w *unsettled, from *member, source holding) bool {
	switch {
	case w.digest != absent && source.content() != absent:
		return false
	case w.digest != absent && from.tier == Backup:
		return true // a backup evicts what nobody reads there, so its miss proves no delete
	case !w.expires.IsZero() && time.Until(w.expires) < clockGrain:
		return true // it has expired, by memcached's clock, and an expired Redis copy is worth keeping
	}
	return c.mayBeCopy(from, rt.key, source.content(), w.began)
}
