package failover

import (
	"context"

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
				shown = append(shown, w)
			default:
				overtaken = append(overtaken, w)
			}
		}
		inDoubt = inDoubt[n:]
	}
	lacked := s.lackedByRedis(shown)
	for _, w := range shown {
		if s.hasSwitched(w) || source.missed.Bypasses(w.key) || lacked[w] {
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

// lackedByRedis finds the writes that the master may show only because it was refilled with them:
//
//  1. Our Set reaches the master and Redis. Z's delete reaches every tier, and Z settles.
//  2. Our Set reaches the backup, and a read refills the master from there.
//  3. We find our write on the master, and Redis is left without it.
func (s *settler) lackedByRedis(writes []*unsettled) map[*unsettled]bool {
	var refilled []*unsettled
	for _, w := range writes {
		if w.mayBeRefilled {
			refilled = append(refilled, w)
		}
	}
	if len(refilled) == 0 {
		return nil
	}
	lacked, answer := make(map[*unsettled]bool), s.replicasOf(Redis)[0].getAll(context.Background(), keysOfWrites(refilled), query{})
	for i, w := range refilled {
		held, err := answer(i)
		lacked[w] = err == nil && held.isEmpty()
	}
	return lacked
}

func keysOfWrites(writes []*unsettled) []string {
	keys := make([]string, len(writes))
	for i, w := range writes {
		keys[i] = w.key
	}
	return keys
}
