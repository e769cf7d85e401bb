package history

import (
	"cmp"
	"slices"
)

// checkCopies is P5. It passes over an inspection that came before the copies had to agree.
func (k *checker) checkCopies(look *Call) {
	if look.Held[0] == "" || !k.hadTimeToAgree(look.When.From) {
		return
	}
	agree := !slices.ContainsFunc(look.Held[:], func(value string) bool { return value != "" && value != look.Held[0] })
	excuse := cmp.Or(k.goneWriterLimit(look), when(k.replayerDied(look.When.From), AwaitingRepair))
	k.judge(CopiesAgree, look, agree, excuse, "a tier differs from the master")
}

// goneWriterLimit applies if the copies may be apart because a writer went before it had seen to them.
func (k *checker) goneWriterLimit(look *Call) (excuse Limit) {
	suspects := k.latest(look)
	for _, value := range look.Held {
		if w := k.makerOf(value); w != nil {
			suspects = append(suspects, w)
		}
	}
	for _, w := range suspects {
		life, working := k.Lives[w.Client], k.working(w)
		settled := k.reachedFor(Bound, w.Client, Span{working.To, life.To}, k.homes[:]...)
		if w.Outcome == Unknown { // it is settled only once it can no longer land
			settled = k.reachedFor(repairTime, w.Client, Span{working.To, life.To}, k.homes[:]...)
		}
		handedOver := life.Closing != 0 && k.reaches(w.Client, Redis, Span{life.Closing, life.To}) && !k.restarted(Redis, Span{life.Closing, look.When.From})
		switch {
		case life.To > look.When.From:
		case !settled && !handedOver:
			excuse = WriterDies
		case k.lost(w, look.When.From) && len(k.homesWhere(func(n Node) bool { return k.mayHaveMissed(n, w) })) > 0:
			excuse = ForgottenMiss
		}
	}
	return excuse
}

// replayerDied reports whether a repair of the key may be waiting for a dead client's lock to run out.
func (k *checker) replayerDied(then Moment) bool {
	for _, life := range k.Lives {
		if life.Closing == 0 && life.To < then && then < life.To+replayLockLife+Bound {
			return len(k.homesWhere(func(n Node) bool { return k.behind(n, then) })) > 0
		}
	}
	return false
}

// hadTimeToAgree reports whether the key's writes had ended a second before then,
// with every tier in reach since, and any repair over.
func (k *checker) hadTimeToAgree(then Moment) bool {
	if slices.ContainsFunc(k.calls, func(c *Call) bool { return c.mayBeMissed() && c.When.From <= then && k.working(c).To+Bound > then }) {
		return false
	}
	return !slices.ContainsFunc(k.homes[:], func(n Node) bool {
		return k.any(everyClient, n, func(f *Fault) bool {
			if f.Kind == Slow {
				return f.When.Overlaps(Span{then - Bound, then})
			}
			return f.Kind != Absent && f.separates() && f.When.Overlaps(Span{then - repairTime, then})
		})
	})
}
