package soak

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twinring/twinring/client"
)

const (
	// repairTime is how long a writer needs a node for, to have reached it: a probe,
	// the wait for its unanswered writes to land, and the repair itself.
	repairTime = 3 * bound
	// clockGrain is how far memcached's clock, and a copy made by it, can move an expiry.
	clockGrain = 2 * time.Second
)

// A checker judges the calls on one key. Each epoch has keys of its own, so
// nothing is carried from one to the next.
type checker struct {
	*verdict
	*timeline
	homes  [3]node
	calls  []*call // by start
	writes []*call // those that may have had an effect
	makers map[string]*call
}

func (v *verdict) check(tl *timeline, calls []*call) {
	slices.SortFunc(calls, func(a, b *call) int { return cmp.Compare(a.When.From, b.When.From) })
	byKey := make(map[string][]*call)
	for _, c := range calls {
		byKey[c.Key] = append(byKey[c.Key], c)
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		k := &checker{verdict: v, timeline: tl, homes: homesOf(key), calls: byKey[key], makers: make(map[string]*call)}
		for _, c := range k.calls {
			if c.mayHaveWritten() {
				k.writes = append(k.writes, c)
			}
			if c.Op == opLoad || c.mayHaveWritten() && c.Value != "" {
				k.makers[c.Value] = c
			}
		}
		for _, c := range k.calls {
			k.checkCall(c)
		}
	}
	v.checkCost(tl, calls)
}

func (k *checker) checkCall(c *call) {
	k.judge(errorIsKnown, c, c.Outcome != broken, noLimit, c.Err)
	switch c.Op {
	case opSet, opDelete:
		if c.When.To != forever && len(k.answering(c)) > 0 {
			k.judge(writesSucceed, c, c.acknowledged(), noLimit, "a tier was answering")
		}
	case opGet, opGetMulti, opFetch:
		k.checkAvailable(c)
		k.checkHonest(c)
		k.checkFresh(c)
	case opCAS:
		k.checkToken(c)
	case opLoad:
		k.checkLoader(c)
	case opInspect:
		k.checkCopies(c)
	case opAdd:
		k.checkLock(c)
	case opIncrement:
		k.checkCounter(c)
	}
}

func (k *checker) master() node { return k.homes[0] }
func (k *checker) backup() node { return k.homes[1] }

func (k *checker) answering(c *call) []node {
	return slices.DeleteFunc(slices.Clone(k.homes[:]), func(n node) bool { return !k.reaches(c.Client, n, c.When) })
}

// behind reports whether n may have missed anything that began before then.
func (k *checker) behind(n node, then moment) bool {
	return slices.ContainsFunc(k.calls, func(c *call) bool {
		return c.When.From < then && (c.Op == opLoad || c.mayHaveWritten()) && (k.mayHaveMissed(n, c) || k.missedSettling(n, c, then))
	})
}

// latest returns the writes that may be the last to precede c.
func (k *checker) latest(c *call) []*call {
	return slices.DeleteFunc(slices.Clone(k.writes), func(w *call) bool {
		return w.When.From > c.When.To || slices.ContainsFunc(k.writes, func(later *call) bool {
			return later.When.To < c.When.From && later.replaces(w)
		})
	})
}

// checkAvailable is P1 for a read.
func (k *checker) checkAvailable(r *call) {
	answering := k.answering(r)
	if len(answering) == 0 {
		return
	}
	clean := slices.DeleteFunc(answering, func(n node) bool { return k.behind(n, r.When.To) })
	k.judge(readsSucceed, r, r.Outcome == ok || r.Outcome == miss, when(len(clean) == 0, awaitsRepair), "a tier that had missed nothing was answering")

	latest := k.latest(r)
	certain := slices.ContainsFunc(latest, func(w *call) bool { return w.acknowledged() && w.When.To < r.When.From })
	if !certain || r.Op == opFetch || slices.ContainsFunc(latest, func(w *call) bool { return w.Op == opDelete || w.TTL != 0 }) {
		return
	}
	since := span{latest[0].When.From, r.When.To}
	if !slices.ContainsFunc(clean, func(n node) bool { return !k.emptied(n, since) }) {
		return
	}
	excuse := noLimit
	born := k.lives[r.Client].From
	switch {
	case k.out(r.Client, k.master(), r.When):
		excuse = when(slices.ContainsFunc(latest, k.settlesAway), noCleanSource)
	case k.behind(k.master(), r.When.To):
		excuse = noCleanSource
	case k.emptied(k.master(), since) && k.troubled(r.Client, k.master(), span{born - bound, born + bound}),
		k.emptied(k.master(), span{since.From, born}):
		excuse = when(k.troubled(r.Client, redisNode, span{0, r.When.To}), looksEvicted)
	}
	k.judge(heldIsFound, r, r.Outcome != miss, excuse, "a tier that held the value was answering")
}

// checkCost is P1's price. A busy machine can slow any one call, so it looks at their share.
func (v *verdict) checkCost(tl *timeline, calls []*call) {
	var later, slow []*call
	for _, c := range calls {
		silent, failing := false, false
		for _, n := range homesOf(c.Key) {
			known := tl.out(c.Client, n, span{c.When.From - 2*timeout, c.When.From})
			silent, failing = silent || known, failing || !known && tl.troubled(c.Client, n, c.When)
		}
		// A call in flight when another of its nodes fails may take a timeout.
		if silent && !failing && (c.Op == opGet || c.Op == opSet && c.When.To != forever) {
			if later = append(later, c); c.When.To-c.When.From >= timeout {
				slow = append(slow, c)
			}
		}
	}
	if len(later) >= 20 && len(slow) > len(later)/4 {
		v.judge(deadIsFree, slow[0], false, noLimit, fmt.Sprintf("%d of %d later calls took a timeout", len(slow), len(later)))
		return
	}
	v.tallies[deadIsFree].held += len(later) - len(slow)
}

// checkHonest is P6.
func (k *checker) checkHonest(r *call) {
	if r.Op != opFetch && !slices.ContainsFunc(k.homes[:], func(n node) bool { return !k.out(r.Client, n, r.When) }) {
		k.judge(outageIsError, r, r.Outcome == failed, noLimit, "no tier could have answered")
	}
	if r.Outcome != ok {
		return
	}
	w, lie := k.makers[r.Value], ""
	switch servers := k.servers(r); {
	case w == nil || w.When.From > r.When.To:
		k.judge(answerIsTrue, r, false, noLimit, "nothing had written that value")
		return
	case len(servers) == 0 || len(servers) == 1 && k.out(r.Client, servers[0], r.When):
		lie = "that source could not have answered"
	case r.Stale && r.Op != opFetch && (w.TTL == 0 || r.Source != client.Redis):
		lie = "only an expired Redis copy is stale"
	}
	k.judge(answerIsTrue, r, lie == "", noLimit, lie)
	if w.TTL != 0 && w.acknowledged() && r.When.From > w.When.To+w.TTL+clockGrain {
		k.judge(expiredIsStale, r, r.Stale, noLimit, "the value had expired")
	}
}

// servers returns the nodes that a read's answer may rest on.
func (k *checker) servers(r *call) []node {
	switch {
	case r.Source >= client.Master && r.Source <= client.Redis:
		return k.homes[r.Source-client.Master:][:1]
	case r.Source == client.Origin && r.Op == opFetch: // any tier may hold the lease of a load that it joined
		return k.homes[:]
	}
	return nil
}

// checkFresh is P2, and P4's promise that a load loses to a later write. It holds
// a read against each write acknowledged before it, and keeps the gravest outcome.
func (k *checker) checkFresh(r *call) {
	maker := k.makers[r.Value]
	if r.Outcome != ok || maker == nil {
		return
	}
	var last, excused *call
	for _, w := range k.writes {
		if !w.acknowledged() || w.When.To >= r.When.From {
			continue
		}
		if last = w; !w.replaces(maker) {
			continue
		}
		if k.stalenessLimit(r, w) == noLimit {
			k.judge(k.freshnessRule(r, w), r, false, noLimit, "it was replaced by: "+w.String())
			return
		}
		excused = cmp.Or(excused, w)
	}
	if last = cmp.Or(excused, last); last == nil {
		return
	}
	excuse := k.stalenessLimit(r, last)
	k.judge(k.freshnessRule(r, last), r, excused == nil, excuse, "")
	if excused != nil && excused.Client != r.Client {
		k.staleness[excuse] = max(k.staleness[excuse], r.When.From-excused.When.To)
	}
}

func (k *checker) freshnessRule(r, w *call) rule {
	duringLoad := slices.ContainsFunc(k.calls, func(l *call) bool { return l.Op == opLoad && w.replaces(l) && w.When.From < l.When.To })
	switch {
	case duringLoad && k.missedBy(r, w) == nil || r.Source == client.Origin:
		return loadsLose
	case k.missedBy(r, w) != nil:
		return noGoingBack
	}
	return writesAreSeen
}

func (k *checker) missedBy(r, w *call) (nodes []node) {
	for _, n := range k.servers(r) {
		if k.mayHaveMissed(n, w) {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// stalenessLimit returns the limit of P2, if any, that lets r see what w replaced.
func (k *checker) stalenessLimit(r, w *call) limit {
	for _, n := range k.missedBy(r, w) {
		if l := k.missedWriteLimit(r, w, n); l != noLimit {
			return l
		}
	}
	if w.Op != opDelete || r.When.From > w.When.To+bound {
		return when(k.copiedUnseen(r, w), unseenSource)
	}
	// Only a node that was emptied or left behind is given a copy.
	return when(slices.ContainsFunc(k.servers(r), func(n node) bool {
		return k.behind(n, w.When.From) || k.emptied(n, span{0, w.When.To})
	}), racingRefill)
}

// copiedUnseen reports whether the master may have had w, and got r's value back from a
// backup that missed w without Redis knowing.
func (k *checker) copiedUnseen(r, w *call) bool {
	return k.mayHaveMissed(k.backup(), w) && !k.shared(w, r.When) && !k.out(w.Client, k.master(), w.When) &&
		slices.ContainsFunc(k.calls, func(c *call) bool {
			return c.Source == client.Master && c.Value == r.Value && c.When.From > w.When.To
		})
}

func (k *checker) missedWriteLimit(r, w *call, n node) limit {
	between, lastSecond := span{w.When.To, r.When.From}, r.When.lagged()
	switch {
	case r.Client == w.Client || k.reachedFor(repairTime, w.Client, n, between):
		return noLimit
	case k.lost(w, r.When.To):
		return forgotten
	case k.troubled(r.Client, redisNode, lastSecond), !k.shared(w, r.When) && k.troubled(w.Client, redisNode, lastSecond):
		return withoutRedis
	}
	return when(w.When.To > lastSecond.From || k.troubled(r.Client, n, lastSecond), withinBound)
}

// shared reports whether Redis certainly learnt of w's misses at once, and still knew in s.
func (k *checker) shared(w *call, s span) bool {
	return !k.mayHaveMissed(redisNode, w) && !k.emptied(redisNode, span{w.When.From, s.To})
}

// lost reports whether, by then, w's writer was dead and Redis may not have known of w.
func (k *checker) lost(w *call, then moment) bool {
	return k.lives[w.Client].To < then && !k.shared(w, span{To: then})
}

// checkToken is P3.
func (k *checker) checkToken(cas *call) {
	i := slices.IndexFunc(k.calls, func(r *call) bool { return r.isRead() && r.Token == cas.Token && r.When.To <= cas.When.From })
	if i < 0 || cas.Outcome == unknown || cas.Outcome == failed {
		return
	}
	read := k.calls[i]
	issuers := k.homes[:1]
	if read.Source != client.Master { // a read that refills the master is given its token
		issuers = k.homes[:2]
	}
	held := span{read.When.To, cas.When.From}
	if !slices.ContainsFunc(issuers, func(n node) bool { return !k.killedWithin(n, held) }) {
		k.judge(tokenOfDead, cas, cas.Outcome != ok, noLimit, "its node had been killed since: "+read.String())
		return
	}
	for _, w := range k.writes {
		spent := w != cas && w.Op == opCAS && w.Token == cas.Token
		overwritten := held.covers(w.When) && !slices.ContainsFunc(issuers, func(n node) bool { return k.mayHaveMissed(n, w) })
		if w.acknowledged() && (spent || overwritten) {
			k.judge(tokenOfOld, cas, cas.Outcome != ok, noLimit, "its item was replaced by: "+w.String())
			return
		}
	}
}

// checkLoader is P4's single load: two may overlap only if a write ended the first one's lease.
func (k *checker) checkLoader(load *call) {
	contest, why := span{load.Asked, load.When.From}, ""
	for _, other := range k.calls {
		if other == load {
			break
		}
		both := span{min(load.Asked, other.Asked), load.When.From}
		if other.Op == opLoad && other.When.overlaps(load.When) && !slices.ContainsFunc(k.writes, func(w *call) bool {
			return w.When.overlaps(both) || w.Outcome == unknown && w.When.From < both.To
		}) {
			contest, why = both, "it overlaps: "+other.String()
		}
	}
	k.judge(oneLoader, load, why == "", k.splitLimit(contest), why)
}

// splitLimit applies unless the master decided for every client throughout s.
func (k *checker) splitLimit(s span) limit {
	return when(!k.reaches(everyClient, k.master(), s) || k.behind(k.master(), s.To), partition)
}

// checkCopies is P5. The harness inspects only once every server is back and repaired.
func (k *checker) checkCopies(look *call) {
	if look.Held[0] == "" || slices.ContainsFunc(k.writes, func(w *call) bool { return w.When.To != forever && w.When.To+bound > look.When.From }) {
		return
	}
	agree, suspects := true, k.latest(look)
	for _, value := range look.Held {
		agree = agree && (value == "" || value == look.Held[0])
		if w := k.makers[value]; w != nil {
			suspects = append(suspects, w)
		}
	}
	excuse := noLimit
	for _, w := range suspects {
		settling := span{w.When.From, min(w.When.To, k.lives[w.Client].To) + bound}
		switch {
		case k.lives[w.Client].To <= settling.To || k.emptied(k.master(), settling):
			excuse = diedRacing
		case k.lost(w, look.When.From) && slices.ContainsFunc(k.homes[:], func(n node) bool { return k.mayHaveMissed(n, w) }):
			excuse = forgotten
		}
	}
	k.judge(copiesAgree, look, agree, excuse, "a tier differs from the master")
}

// checkLock relies on the workload, whose locks are never released.
func (k *checker) checkLock(add *call) {
	i := slices.IndexFunc(k.writes, (*call).acknowledged)
	if i < 0 || k.writes[i] == add || add.Outcome != ok && add.Outcome != refused {
		return
	}
	winner := k.writes[i]
	held := span{min(winner.When.From, add.When.From), max(winner.When.To, add.When.To)}
	excuse := k.lossLimit(held)
	if winner.Client != add.Client {
		excuse = k.splitLimit(held)
	}
	k.judge(lockIsHeld, add, add.Outcome != ok, excuse, "it was held by: "+winner.String())
}

// checkCounter relies on the workload, in which one caller adds a counter and increments it by one.
func (k *checker) checkCounter(incr *call) {
	var least, most uint64 = 1, 1
	for _, w := range k.writes {
		if w.Op == opIncrement && w.When.From < incr.When.From {
			least, most = max(least, w.Number+1), most+1
		}
	}
	switch incr.Outcome {
	case ok:
		k.judge(counterIsExact, incr, least <= incr.Number && incr.Number <= most, noLimit, fmt.Sprintf("want %d to %d", least, most))
	case miss:
		k.judge(counterIsExact, incr, false, k.lossLimit(span{k.calls[0].When.From, incr.When.To}), "the counter is gone")
	default:
	}
}

// lossLimit applies if both rings were in trouble, since one alone leaves a clean source.
func (k *checker) lossLimit(s span) limit {
	return when(!k.reaches(everyClient, k.master(), s) && !k.reaches(everyClient, k.backup(), s), noCleanSource)
}

func when(applies bool, l limit) limit {
	if applies {
		return l
	}
	return noLimit
}
