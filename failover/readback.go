package failover

import (
	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
)

// One request reads back at most this many keys, or bytes of values.
const (
	readBackKeys  = 1024
	readBackBytes = 4 << 20
)

// readBack reads the keys of writes that have one source. Nearly all are still the last
// write there, and need nothing more. It returns the others.
func (s *settler) readBack(writes []*unsettled) (overtaken []*unsettled) {
	source := writes[0].source
	var asked []*journal.Request
	for _, w := range writes {
		if w.added {
			asked = append(asked, source.missed.Ask(w.key)) // before the read, as in inspectClean
		}
	}
	for _, request := range asked {
		request.Wait()
	}
	shown, inDoubt := compareTokens(source, writes)
	var storedAgain []*unsettled // perhaps
	for len(inDoubt) > 0 {
		n := 0
		for size := 0; n < len(inDoubt) && size < readBackBytes; n++ {
			size += inDoubt[n].size
		}
		answer := source.inspectAll(keysOfWrites(inDoubt[:n]), true)
		for i, w := range inDoubt[:n] {
			switch held, err := answer(i); {
			case tier.Failed(err) && !w.added && !source.departed.Load():
				s.retryLater(w)
			case w.isShownBy(&held):
				if shown = append(shown, w); w.mayBeRefilled && held.CasID != w.laterToken {
					storedAgain = append(storedAgain, w)
				}
			default:
				overtaken = append(overtaken, w)
			}
		}
		inDoubt = inDoubt[n:]
	}
	s.fillAfterRefill(source, storedAgain)
	flagged := mayBeCutOff()
	for _, w := range shown {
		if s.hasSwitched(w) || source.missed.Bypasses(w.key) || flagged(w) {
			overtaken = append(overtaken, w)
		}
	}
	return overtaken
}

// compareTokens finds, without moving a value, the writes that nothing has followed on their source.
// Any other may be the last write all the same: its token may be unknown, or have been voided.
func compareTokens(source *replica, writes []*unsettled) (shown, inDoubt []*unsettled) {
	known := make([]*unsettled, 0, len(writes))
	for _, w := range writes {
		if w.token != 0 || w.digest == absent {
			known = append(known, w)
		} else {
			inDoubt = append(inDoubt, w)
		}
	}
	if len(known) == 0 {
		return nil, inDoubt
	}
	shown, answer := known[:0], source.inspectAll(keysOfWrites(known), false)
	for i, w := range known {
		if held, err := answer(i); err == nil && w.canBeShownBy(&held) && held.CasID == w.token && held.found == (w.digest != absent) {
			shown = append(shown, w)
		} else {
			inDoubt = append(inDoubt, w)
		}
	}
	return shown, inDoubt
}

// isShownBy reports whether a read of w's source shows that w is still the last write there.
func (w *unsettled) isShownBy(held *snapshot) bool {
	return w.canBeShownBy(held) && held.content() == w.digest && (w.copiedTo == nil || held.CasID == w.token)
}

func (w *unsettled) canBeShownBy(held *snapshot) bool {
	return !w.unanswered && !w.awaitsTarget && held.incarnation == w.incarnation
}

// fillAfterRefill is for writes that the master shows with the same value, but not surely with the same token.
// A copier's notice tells whether it may only have been refilled with one:
//
//  1. Our Set reaches the master and Redis. Z's delete reaches every tier, and Z settles.
//  2. Our Set reaches the backup, and a read or a sync refills the master from there.
//  3. We find our write on the master, and Redis is left without it.
func (s *settler) fillAfterRefill(master *replica, writes []*unsettled) {
	if len(writes) == 0 {
		return
	}
	notices := make([]string, len(writes))
	for i, w := range writes {
		notices[i] = noticeOf(w.key, w.digest).Key
	}
	var refilled []*unsettled
	answer := master.inspectAll(notices, true)
	for i, w := range writes {
		if notice, err := answer(i); err != nil || notice.isNoticeSince(w.began) {
			refilled = append(refilled, w)
		}
	}
	batch.Each(len(refilled), func(i int) {
		rt, _ := s.route(refilled[i].key)
		for _, m := range rt.mirrors() {
			if held, err := m.inspect(rt.key); (err != nil || held.isEmpty()) && m != rt.standby && !m.missed.Has(rt.key) {
				s.reconciler.fillLater(rt.key, m)
			}
		}
	})
}

func keysOfWrites(writes []*unsettled) []string {
	keys := make([]string, len(writes))
	for i, w := range writes {
		keys[i] = w.key
	}
	return keys
}
