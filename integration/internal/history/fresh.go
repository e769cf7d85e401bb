package history

import (
	"cmp"
	"slices"
	"time"

	"github.com/twinring/twinring/client"
)

// checkFresh is P2, and P4's promise that a load loses to a later write. It holds
// a read against each write acknowledged before it, and keeps the gravest outcome.
func (k *checker) checkFresh(r *Call) {
	if r.Outcome != OK {
		return
	}
	maker := k.makerOf(r.Value)
	if maker == nil {
		return
	}
	var last, excused *Call
	for _, w := range k.writes {
		if !w.acknowledged() || w.When.To >= r.When.From {
			continue
		}
		if last = w; !w.replaces(maker) {
			continue
		}
		if k.stalenessLimit(r, w, maker) == noLimit {
			k.judge(k.freshnessRule(r, w), r, false, noLimit, "it was replaced by: "+w.String())
			return
		}
		excused = cmp.Or(excused, w)
	}
	if last = cmp.Or(excused, last); last == nil {
		return
	}
	excuse := k.stalenessLimit(r, last, maker)
	k.judge(k.freshnessRule(r, last), r, excused == nil, excuse, "")
	if excused != nil && excused.Client != r.Client {
		k.verdict.staleness[excuse] = max(k.verdict.staleness[excuse], r.When.From-excused.When.To)
	}
}

func (k *checker) freshnessRule(r, w *Call) Rule {
	duringLoad := slices.ContainsFunc(k.calls, func(l *Call) bool { return l.Op == Load && w.replaces(l) && w.When.From < l.When.To })
	switch {
	case duringLoad && k.missedBy(r, w) == nil || r.Source == client.Origin:
		return LoadsLose
	case k.missedBy(r, w) != nil:
		return NoGoingBack
	}
	return WritesAreSeen
}

// missedBy lists the nodes behind r's answer that may have missed w.
func (k *checker) missedBy(r, w *Call) (nodes []Node) {
	for _, n := range k.servers(r) {
		if k.mayHaveMissed(n, w) {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// stalenessLimit returns the limit of P2, if any, that lets r see maker's value, which w replaced.
func (k *checker) stalenessLimit(r, w, maker *Call) Limit {
	// The node either missed w, or took the older write late, after it had timed out.
	for _, missed := range []*Call{w, maker} {
		for _, n := range k.missedBy(r, missed) {
			if l := k.missedWriteLimit(r, missed, n); l != noLimit {
				return l
			}
		}
	}
	return cmp.Or(when(k.copyRacedDelete(r, w), CopyRacesDelete), when(k.copiedUnknowingly(r, w) || k.copiedUnknowingly(r, maker), UnknownMiss))
}

func (k *checker) missedWriteLimit(r, w *Call, n Node) Limit {
	between, lastSecond := Span{w.When.To, r.When.From}, r.When.Lagged()
	switch {
	case r.Client == w.Client || k.reachedFor(repairTime, w.Client, between, n):
		return noLimit
	case k.lost(w, r.When.To):
		return ForgottenMiss
	case k.cannotSurvey(r.Client, lastSecond), !k.shared(w, r.When.To) && k.troubled(w.Client, Redis, lastSecond):
		return WithoutRedis
	}
	return when(w.When.To > lastSecond.From || k.cutOff(r.Client, n, lastSecond), OneSecond)
}

// cutOff is troubled, but for a pause: a client that resumes must catch up before it answers.
func (k *checker) cutOff(who int, n Node, s Span) bool {
	return k.any(who, n, func(f *Fault) bool { return f.When.Overlaps(s) && f.separates() && f.Kind != Pause })
}

func (k *checker) cannotSurvey(who int, s Span) bool { return k.cutOff(who, Redis, s) }

// copyRacedDelete reports whether r may have seen a copy that was added to a node from which w,
// or a later delete, expiry or eviction, had just removed the key, before the copy's maker looked again.
func (k *checker) copyRacedDelete(r, w *Call) bool {
	raced := func(deleting Span, writer int) bool {
		return deleting.To >= w.When.From && deleting.From <= r.When.To && k.mayHaveCopiedDuring(deleting, writer, r)
	}
	return slices.ContainsFunc(k.writes, func(d *Call) bool {
		deleting := k.working(d)
		if d.TTL != 0 { // memcached counts whole seconds, so an item can expire one early
			deleting = Span{deleting.From + d.TTL - time.Second, deleting.To + d.TTL}
		}
		return (d.removes() || d.TTL != 0) && raced(deleting, d.Client)
	}) || slices.ContainsFunc(k.homes[:2], func(n Node) bool {
		return k.any(everyClient, n, func(f *Fault) bool { return f.Kind == Evict && f.Key == k.key && raced(f.When, w.Client) })
	})
}

// mayHaveCopiedDuring reports whether a client other than the writer may have had a copy on its way then, and not have looked again by r.
func (k *checker) mayHaveCopiedDuring(deleting Span, writer int, r *Call) bool {
	// Unasked, only a node that was emptied or left behind is given a copy, or a mirror that is checked after a fill was undone.
	copying := k.had(Sync, everyClient, EveryNode, Span{0, r.When.To}) || k.mayHaveUndoneFill(deleting.From) ||
		len(k.homesWhere(func(n Node) bool { return k.behind(n, deleting.To) || k.emptied(n, Span{0, deleting.To}) })) > 0
	for maker, life := range k.Lives {
		// A client's own copies and deletes take turns. One that ends before it has looked never does.
		// One that settles a delete of its own also copies, since deletes all look alike.
		settling := slices.ContainsFunc(k.writes, func(own *Call) bool {
			return own.Client == maker && own.Op == Delete && own.When.Overlaps(deleting.Lagged())
		})
		if (copying || settling) && maker != writer && life.Overlaps(deleting) && !k.reachedFor(Bound, maker, Span{deleting.To, r.When.From}, k.homes[:2]...) {
			return true
		}
	}
	return false
}

// mayHaveUndoneFill reports whether a load that ended before then had raced with a write.
func (k *checker) mayHaveUndoneFill(before time.Duration) bool {
	return slices.ContainsFunc(k.calls, func(l *Call) bool {
		return l.Op == Load && l.When.To < before && slices.ContainsFunc(k.calls, func(w *Call) bool { return w.IsWrite() && w.When.Overlaps(l.When) })
	})
}

// copiedUnknowingly reports whether a tier may have missed w without a client that
// copied from it being able to know.
func (k *checker) copiedUnknowingly(r, w *Call) bool {
	since := Span{w.When.From, r.When.To}
	sources := k.homes[:2]
	// A conditional write copies from Redis for want of a healthy master, and a sweep only if both rings were emptied.
	sofar := Span{0, r.When.To}
	if (!k.reaches(everyClient, k.master(), since) || k.behind(k.master(), r.When.To) || k.emptied(k.master(), sofar)) &&
		slices.ContainsFunc(k.calls, func(c *Call) bool { return c.heedsRedis() && c.When.Overlaps(since) }) ||
		k.emptied(k.master(), sofar) && k.emptied(k.backup(), sofar) {
		sources = k.homes[:]
	}
	return slices.ContainsFunc(sources, func(n Node) bool {
		// The node that missed w keeps the old value only if that has been to the other ring and back.
		return k.mayHaveMissed(n, w) && !k.had(Absent, everyClient, n, since) && (!slices.Equal(k.servers(r), []Node{n}) || k.mayHaveSpread(n, w, since))
	}) && (!k.shared(w, r.When.To) || k.troubled(everyClient, Redis, since))
}

// mayHaveSpread reports whether anyone had a reason to copy from n, which missed w, to the other ring.
func (k *checker) mayHaveSpread(n Node, w *Call, since Span) bool {
	other := k.master()
	if n == other {
		other = k.backup()
	}
	return k.behind(other, since.To) || k.emptied(other, Span{0, since.To}) || k.had(Sync, everyClient, EveryNode, since) ||
		n == k.master() && k.mayHaveLeftEntry(w) ||
		slices.ContainsFunc(k.calls, func(c *Call) bool { return c != w && c.mayBeMissed() && (c.removes() || k.working(c).Overlaps(since)) })
}

// mayHaveLeftEntry reports whether a write before w may have left a repair or a check in the
// journal, because its writer could not reach a tier while it wrote or settled.
func (k *checker) mayHaveLeftEntry(w *Call) bool {
	return slices.ContainsFunc(k.calls, func(c *Call) bool {
		untilSettled := Span{c.When.From, k.working(c).To + Bound}
		return c.When.From < w.When.From && c.mayBeMissed() && len(k.homesWhere(func(n Node) bool { return !k.reaches(c.Client, n, untilSettled) })) > 0
	})
}
