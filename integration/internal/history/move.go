package history

import (
	"fmt"
	"hash/crc32"
	"slices"
)

// Joiner is a node that only a move brings in, to either ring.
const Joiner = Redis + 1

// TallyPrefix starts the keys of counters that every client increments.
const TallyPrefix = "tally:"

// A Placing says which lists a ring had from some moment on, while it moved.
type Placing struct {
	From Moment
	// Read has the lists that some client may have been reading, and Written those that it may have been writing.
	Read, Written [][]Node
}

// HomeIn returns key's node in a list.
func HomeIn(list []Node, key string) Node {
	return list[crc32.ChecksumIEEE([]byte(key))%uint32(len(list))]
}

// of returns the timeline as one key saw it. A key's successive homes in a ring that moves count as one node, named
// after the first. That has the faults of each while it was written, and is surely out only while the one that was read is.
func (tl *Timeline) of(key string) *Timeline {
	if len(tl.Placings) == 0 {
		return tl
	}
	first, seen := tl.Placings[0].Read[0], *tl
	seen.Faults = nil
	for _, f := range tl.Faults {
		if f.Node != Joiner && !slices.Contains(first, f.Node) {
			seen.Faults = append(seen.Faults, f)
			continue
		}
		isHome := func(list []Node) bool { return HomeIn(list, key) == f.Node }
		onlyRead := tl.spansWhere(func(p Placing) bool {
			return !slices.ContainsFunc(p.Read, func(list []Node) bool { return !isHome(list) })
		})
		for _, written := range tl.spansWhere(func(p Placing) bool { return slices.ContainsFunc(p.Written, isHome) }) {
			if written = written.Lagged(); !written.Overlaps(f.When) {
				continue
			}
			part := f
			part.Node, part.When, part.Sure = HomeIn(first, key), f.When.within(written), Span{}
			if i := slices.IndexFunc(onlyRead, f.Sure.within(written).Overlaps); i >= 0 && f.Sure != (Span{}) && f.Sure.Overlaps(written) {
				part.Sure = f.Sure.within(onlyRead[i])
			}
			seen.Faults = append(seen.Faults, part)
		}
	}
	return &seen
}

func (tl *Timeline) spansWhere(holds func(Placing) bool) (spans []Span) {
	for i, p := range tl.Placings {
		switch held := i > 0 && holds(tl.Placings[i-1]); {
		case holds(p) && !held:
			spans = append(spans, Span{p.From, Forever})
		case !holds(p) && held:
			spans[len(spans)-1].To = p.From
		}
	}
	return spans
}

// checkDecided is P9's promise of no failed call, for the conditional writes that P1 says nothing of.
func (k *checker) checkDecided(c *Call) {
	if len(k.Placings) == 0 || c.When.To == Forever || k.closing(c) || slices.ContainsFunc(k.homes[:2], func(n Node) bool {
		return !k.reaches(c.Client, n, c.When) || k.had(Slow, c.Client, n, c.When.Lagged()) || k.behind(n, c.When.To) || k.emptied(n, Span{0, c.When.To})
	}) {
		return
	}
	withoutRedis := !k.reaches(c.Client, Redis, c.When) || k.had(Slow, c.Client, Redis, c.When.Lagged()) ||
		k.restarted(Redis, Span{c.When.From - memberLife - 2*Bound, c.When.To})
	k.judge(MoveFailsNothing, c, c.Outcome != Failed && c.Outcome != Unknown, when(withoutRedis, UnconfirmedSwitch), "both rings were answering")
}

// checkTally is P9's promise that no increment is lost, of which two with one result are the sign.
func (k *checker) checkTally(change *Call) {
	life := Span{k.calls[0].When.From, change.When.To}
	if change.Outcome != OK || k.evicted(k.master(), life) {
		return
	}
	why := ""
	for _, w := range k.writes {
		if w != change && w.Op == Increment && w.Outcome == OK && w.Number == change.Number && w.When.To <= change.When.To {
			why = fmt.Sprint("it has the same result as: ", w)
		}
	}
	k.judge(MoveLosesNoIncrement, change, why == "", k.splitLimit(life), why)
}
