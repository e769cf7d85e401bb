package failover

import (
	"time"

	"github.com/twinring/twinring/internal/tier"
)

// recheckAdded is the second look at a copy that was added where there was nothing.
// Its source may have been given that very copy meanwhile, and then proves nothing:
//
//  1. We read v from the backup, and are paused.
//  2. Z deletes the key from the master, and journals that the backup missed that.
//  3. We add v to the master. Z repairs the backup from the master.
//  4. We find v in the backup, as before, but with another token and a notice.
func (c *Chain) recheckAdded(rt *route, w *unsettled) {
	from, to := w.source, w.copiedTo
	target, err := c.inspect(to, rt.key)
	if err != nil {
		c.checkLater(rt, to, false) // in case this process ends first
		if w.awaitsTarget = true; to.tier != Master && !c.outwaited(w.written, time.Now()) {
			c.settling.postpone(w, w.due)
		}
		return
	}
	if target.digest != w.digest {
		return
	}
	source, err := c.inspectSource(from, rt.key)
	switch {
	case tier.Failed(err) || err == nil && source.incarnation != w.incarnation:
		// With the source gone the third tier can vouch, unless what it holds is a copy too.
		third, held := c.thirdTier(rt, w)
		switch same := third != nil && held.digest == w.digest; {
		case same && !held.strict && (third.node == nil || !c.mayBeCopy(third, rt.key, w.digest, w.began)):
		case err != nil && (third == nil || same):
			c.awaitSource(w)
		default:
			c.withdraw(rt, to, w.digest)
		}
	case err != nil:
		c.withdraw(rt, to, w.digest)
	case source.digest != w.digest:
		if ignoreOvertaken(c.copy(rt, from, to, source, target)) != nil {
			c.checkLater(rt, to, false)
		}
	case source.CasID != w.token && c.mayBeCopy(from, rt.key, w.digest, w.began):
		if _, held := c.thirdTier(rt, w); held.digest != w.digest {
			c.withdraw(rt, to, w.digest)
			c.withdraw(rt, from, w.digest)
		}
	}
}

// thirdTier reads the tier that is neither a copy's source nor its target. It returns
// nil if there is none that can tell whether the key has a value.
func (c *Chain) thirdTier(rt *route, w *unsettled) (*member, holding) {
	for _, m := range rt.tiers() {
		if m == w.source || m == w.copiedTo {
			continue
		}
		if held, err := c.inspectSource(m, rt.key); err == nil && (held.digest != absent || !m.warming()) {
			return m, held
		}
	}
	return nil, holding{}
}
