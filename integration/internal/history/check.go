package history

import (
	"maps"
	"slices"
	"strings"
)

// A checker judges the calls on one key, which had no value before them.
type checker struct {
	*Timeline
	verdict    *Verdict
	violations []Violation

	key    string
	homes  [3]Node
	calls  []*Call // by start
	writes []*Call // those that may have had an effect
	makers map[string]*Call
}

// Check judges calls, which are in order of their start, and counts them in v.
func (v *Verdict) Check(tl *Timeline, calls []*Call) (violations []Violation) {
	byKey := make(map[string][]*Call)
	var flushes []*Call
	for _, c := range calls {
		if c.Op != Inspect {
			v.calls++
		}
		switch {
		case c.Op == Flush:
			flushes = append(flushes, c)
			for key := range byKey {
				byKey[key] = append(byKey[key], c)
			}
		case byKey[c.Key] == nil:
			byKey[c.Key] = append(slices.Clone(flushes), c)
		default:
			byKey[c.Key] = append(byKey[c.Key], c)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		k := &checker{Timeline: tl.of(key), verdict: v, key: key, homes: HomesOf(key, tl.RingSize), calls: byKey[key], makers: make(map[string]*Call)}
		for _, c := range k.calls {
			if c.mayHaveWritten() {
				k.writes = append(k.writes, c)
			}
			if c.Op == Load || c.mayHaveWritten() && c.HasValue() {
				k.makers[c.Value] = c
			}
		}
		for _, c := range k.calls {
			k.checkCall(c)
		}
		violations = append(violations, k.violations...)
	}
	return append(violations, v.checkCost(tl, calls)...)
}

func (k *checker) checkCall(c *Call) {
	k.judge(ErrorIsKnown, c, c.Outcome != Broken, noLimit, c.Err)
	if c.Op == Get || c.Op == Set || c.Op == Delete {
		k.checkDelay(c)
	}
	if c.mayBeDecided() {
		k.checkDecided(c)
	}
	switch c.Op {
	case Set, Delete:
		k.checkWriteSucceeds(c)
	case Get, GetMulti, GetAndTouch, Fetch:
		k.checkAvailable(c)
		k.checkHonest(c)
		k.checkFresh(c)
	case CAS:
		k.checkToken(c)
	case Load:
		k.checkLoader(c)
	case Inspect:
		k.checkCopies(c)
		k.checkLastCopy(c)
		k.checkHealed(c)
	case Add:
		k.checkLock(c)
	case Increment, Decrement:
		if strings.HasPrefix(k.key, TallyPrefix) {
			k.checkTally(c)
		} else {
			k.checkCounter(c)
		}
	default:
	}
}

func (k *checker) judge(r Rule, c *Call, kept bool, excuse Limit, why string) {
	t := k.verdict.tallies[r]
	switch {
	case excuse != noLimit:
		if t.covered++; !kept {
			k.verdict.excused[excuse]++
		}
	case kept:
		t.held++
	default:
		k.violations = append(k.violations, Violation{r, c, why})
	}
	k.verdict.tallies[r] = t
}

func (k *checker) master() Node { return k.homes[0] }
func (k *checker) backup() Node { return k.homes[1] }

// homesWhere lists the key's homes that pass test.
func (k *checker) homesWhere(test func(Node) bool) []Node {
	return slices.DeleteFunc(slices.Clone(k.homes[:]), func(n Node) bool { return !test(n) })
}

// makerOf returns the call that gave a value its last part, or nil if some part was never written.
func (k *checker) makerOf(value string) (last *Call) {
	for part := range strings.SplitSeq(value, Joint) {
		switch w := k.makers[part]; {
		case w == nil:
			return nil
		case last == nil, w.Outcome == Unknown, last.Outcome != Unknown && w.When.To > last.When.To:
			last = w
		}
	}
	return last
}

// latest returns the writes that may be the last to precede c.
func (k *checker) latest(c *Call) []*Call {
	return slices.DeleteFunc(slices.Clone(k.writes), func(w *Call) bool {
		return w.When.From > c.When.To || slices.ContainsFunc(k.writes, func(later *Call) bool {
			return later.When.To < c.When.From && later.replaces(w)
		})
	})
}

// behind reports whether n may have missed anything that began before then.
func (k *checker) behind(n Node, then Moment) bool {
	return slices.ContainsFunc(k.calls, func(c *Call) bool { return c.When.From < then && c.mayBeMissed() && k.mayHaveMissed(n, c) })
}

// evicted reports whether n may have dropped the key in s, without a restart.
func (k *checker) evicted(n Node, s Span) bool {
	return k.any(everyClient, n, func(f *Fault) bool { return f.Kind == Evict && f.Key == k.key && f.When.Overlaps(s) }) ||
		slices.ContainsFunc(k.writes, func(w *Call) bool {
			// A node that missed a flush is emptied when it returns.
			return w.Op == Flush && w.When.From <= s.To && (w.When.To >= s.From || k.mayHaveMissed(n, w))
		})
}

// emptied reports whether n may have lost the key in s.
func (k *checker) emptied(n Node, s Span) bool { return k.restarted(n, s) || k.evicted(n, s) }

// shared reports whether Redis certainly learnt of w's misses at once, and still knew by then.
func (k *checker) shared(w *Call, then Moment) bool {
	return !k.mayHaveMissed(Redis, w) && !k.restarted(Redis, Span{w.When.From, then})
}

// lost reports whether, by then, w's writer was gone and Redis may not have known of w.
func (k *checker) lost(w *Call, then Moment) bool {
	return k.Lives[w.Client].To < then && !k.shared(w, then)
}
