package history

import (
	"cmp"
	"fmt"
	"slices"
)

// The checks of P1.

func (k *checker) answering(c *Call) []Node {
	if k.closing(c) {
		return nil
	}
	return k.homesWhere(func(n Node) bool { return k.reaches(c.Client, n, c.When) })
}

func (k *checker) checkWriteSucceeds(w *Call) {
	if w.When.To == Forever || len(k.answering(w)) == 0 {
		return
	}
	copying := k.had(Sync, everyClient, EveryNode, w.When) || slices.ContainsFunc(k.homes[:], func(n Node) bool {
		return k.behind(n, w.When.To) || k.emptied(n, Span{0, w.When.To})
	})
	raced := w.Outcome == Unknown && w.When.To-w.When.From > Timeout*3/2 && copying
	k.judge(WritesSucceed, w, w.acknowledged(), when(raced, SlowAndRaced), "a tier was answering")
}

func (k *checker) checkAvailable(r *Call) {
	answering := k.answering(r)
	if len(answering) == 0 {
		return
	}
	clean := slices.DeleteFunc(answering, func(n Node) bool { return k.behind(n, r.When.To) })
	k.judge(ReadsSucceed, r, r.Outcome == OK || r.Outcome == Miss, when(len(clean) == 0, AwaitingRepair), "a tier that had missed nothing was answering")

	latest := k.certainValue(r)
	if latest == nil || r.Op == Fetch {
		return
	}
	since := Span{latest[0].When.From, r.When.To}
	if k.evicted(k.master(), since) || !slices.ContainsFunc(clean, func(n Node) bool { return !k.emptied(n, since) }) {
		return
	}
	excuse := k.staleMissLimit(r, latest)
	born := k.Lives[r.Client].From
	switch {
	case excuse != noLimit, k.out(r.Client, k.master(), r.When):
	case k.behind(k.master(), r.When.To) && k.noSource(k.backup(), since) && !k.redisVouches(latest, since):
		excuse = NoCleanSource
	case k.restarted(k.master(), since) && k.troubled(r.Client, k.master(), Span{born - Bound, born + Bound}),
		k.restarted(k.master(), Span{since.From, born}):
		excuse = when(k.troubled(r.Client, Redis, Span{0, r.When.To}), UnseenRestart)
	}
	k.judge(HeldIsFound, r, r.Outcome != Miss, excuse, "a tier that held the value was answering")
}

// staleMissLimit is for a miss that is itself an old answer: a ring missed the
// latest write, or took an earlier delete late, after it had timed out.
func (k *checker) staleMissLimit(r *Call, latest []*Call) (l Limit) {
	ring := k.master()
	if k.out(r.Client, ring, r.When) {
		ring = k.backup()
	}
	// A reader that has not fetched the master's list, and cannot ask Redis about the key, goes by the backup too.
	unfetched := k.cannotSurvey(r.Client, r.When.Lagged()) && k.troubled(everyClient, k.master(), Span{0, r.When.From})
	for _, w := range k.writes {
		if w.When.From > r.When.To || !w.removes() && (!w.acknowledged() || !slices.Contains(latest, w)) {
			continue
		}
		if k.mayHaveMissed(ring, w) {
			l = cmp.Or(l, k.missedWriteLimit(r, w, ring))
		}
		if unfetched && k.mayHaveMissed(k.backup(), w) {
			l = cmp.Or(l, k.missedWriteLimit(r, w, k.backup()))
		}
		// A master that missed a Set may be empty, and a replay then empties the backup too.
		spreadsMiss := k.mayHaveMissed(k.master(), w) && k.mayHaveLeftEntry(w)
		l = cmp.Or(l, when((w.removes() || spreadsMiss) && k.copiedUnknowingly(r, w), UnknownMiss))
	}
	return l
}

// certainValue returns the writes that may be the last before c, if each of them leaves a lasting value.
func (k *checker) certainValue(c *Call) []*Call {
	latest := k.latest(c)
	if !slices.ContainsFunc(latest, func(w *Call) bool { return w.acknowledged() && w.When.To < c.When.From }) ||
		slices.ContainsFunc(latest, func(w *Call) bool { return w.removes() || w.TTL != 0 }) {
		return nil
	}
	return latest
}

// redisVouches reports whether the master and Redis certainly held the same value
// throughout s, and everyone could tell. A repair then needs no other source.
func (k *checker) redisVouches(latest []*Call, s Span) bool {
	w := latest[0]
	mayLandLate := func(f *Fault) bool {
		return f.When.Overlaps(s.Lagged()) && slices.Contains([]Kind{Freeze, Reset, Late, Slow}, f.Kind)
	}
	return len(latest) == 1 && w.Op == Set && !k.mayHaveMissed(k.master(), w) && !k.emptied(k.master(), s) &&
		!k.noSource(Redis, s) && !k.any(everyClient, k.master(), mayLandLate)
}

// noSource reports whether a repair in s may have been unable to copy from n.
func (k *checker) noSource(n Node, s Span) bool {
	return !k.reaches(everyClient, n, s) || k.behind(n, s.To) || k.emptied(n, s)
}

// checkLastCopy is about a write that came after every other, and so after the cause
// of any repair but its own. A tier that took it and has lost nothing since must
// not be the last to have had it.
func (k *checker) checkLastCopy(look *Call) {
	latest := k.certainValue(look)
	if len(latest) != 1 {
		return
	}
	w := latest[0]
	since := Span{w.When.From, look.When.To}
	if k.evicted(k.master(), since) || slices.ContainsFunc(k.calls, func(c *Call) bool { return c != w && c.mayBeMissed() && k.working(c).Overlaps(since) }) ||
		len(k.homesWhere(func(n Node) bool { return !k.mayHaveMissed(n, w) && !k.emptied(n, since) })) == 0 {
		return
	}
	// Over a slow link, dialling Redis again and sharing what was missed meanwhile takes about ten round trips.
	returning := k.had(Slow, everyClient, Redis, since.Lagged()) && !k.reaches(everyClient, Redis, since.Lagged())
	withoutRedis := !k.reaches(everyClient, Redis, since) || k.emptied(Redis, since) || returning
	repaired := slices.ContainsFunc(k.homes[:], func(n Node) bool { return k.behind(n, w.When.From) })
	k.judge(LastCopyStays, look, look.Held != [3]string{}, when(repaired && withoutRedis, NoCleanSource), "no tier holds: "+w.Value)
}

// checkCost is P1's price. A busy machine can slow any one call, so it looks at their share.
func (v *Verdict) checkCost(tl *Timeline, calls []*Call) []Violation {
	var later, slow []*Call
	views := make(map[string]*Timeline)
	for _, c := range calls {
		if c.Op != Get && (c.Op != Set || c.When.To == Forever || c.Batched) {
			continue
		}
		if views[c.Key] == nil {
			views[c.Key] = tl.of(c.Key)
		}
		tl, silent, failing := views[c.Key], false, false
		for _, n := range HomesOf(c.Key, tl.RingSize) {
			known := tl.out(c.Client, n, Span{c.When.From - 2*Timeout, c.When.From})
			silent = silent || known
			failing = failing || !known && tl.troubled(c.Client, n, c.When) || tl.had(Slow, c.Client, n, c.When.Lagged())
		}
		// A call in flight when another of its nodes fails may take a timeout.
		if silent && !failing {
			if later = append(later, c); c.When.To-c.When.From >= Timeout {
				slow = append(slow, c)
			}
		}
	}
	if len(later) >= 20 && len(slow) > len(later)/4 {
		return []Violation{{DeadIsFree, slow[0], fmt.Sprintf("%d of %d later calls took a timeout", len(slow), len(later))}}
	}
	v.tallies[DeadIsFree] = tally{held: v.tallies[DeadIsFree].held + len(later) - len(slow)}
	return nil
}
