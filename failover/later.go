package failover

import (
	"time"
)

// These are the ways to leave a key for later: to this process's settler, to any process's replay, or to a sweep.

// settleLater has w looked at again once any fast write that raced with it has ended.
func (c *reconciler) settleLater(w unsettled) {
	w.due = time.Now().Add(c.fastWrite)
	c.unsettled.add(&w)
}

// settleCopyLater also notes the copy's own token, by which it can be told from a caller's write of the same value.
func (c *reconciler) settleCopyLater(rt *route, w unsettled) {
	if w.source != rt.standby { // otherwise the move has to wait for it, however new, while its source still gets writes
		w.generation = rt.placement.generation
	}
	switch {
	case w.awaitsTarget:
	case w.copiedTo.can.decide:
		made, _ := w.copiedTo.inspect(w.key)
		w.copyToken = made.token()
	default:
		w.copyToken = uint64(w.began.UnixNano())
	}
	c.settleLater(w)
}

// checkLater has a replay compare these replicas' copies, because this process cannot
// finish doing so. A mirror goes on answering meanwhile, since it has missed no write.
// A master is journalled as having missed a write, or its item would win.
func (c *reconciler) checkLater(key string, unanswered bool, replicas ...*replica) {
	for _, m := range replicas {
		list := m.checks
		if m.tier == Master {
			list = m.missed
		}
		list.Record(key, unanswered).Wait()
	}
}

// checkMirrors is checkLater for all of a key's mirrors, when none is known to be wrong. So a standby, which
// is or may soon be some client's master, is not journalled as having missed a write. A switch waits for its check instead.
func (c *reconciler) checkMirrors(rt *route) {
	for _, m := range rt.mirrors() {
		m.checks.Record(rt.key, false).Wait()
	}
}

// fillLater is for a mirror that is left without the key, though the master may turn out to have it. For a standby
// in the master ring, and without Redis, that takes a sweep, which only adds: see the race at [reconciler.check].
func (c *reconciler) fillLater(key string, m *replica) {
	switch {
	case m.tier == Master:
		if rt, _ := c.route(key); m == rt.standby {
			m.oweRefill()
		}
	case c.journal.Shared():
		c.checkLater(key, false, m)
	default:
		m.oweRefill()
	}
}
