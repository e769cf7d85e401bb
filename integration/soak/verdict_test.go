package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// A rule is one thing that the checker holds the client to.
type rule string

const (
	writesSucceed  rule = "P1 sets and deletes succeed while a tier answers"
	readsSucceed   rule = "P1 reads succeed while a tier answers"
	heldIsFound    rule = "P1 a value that a tier holds is not a miss"
	deadIsFree     rule = "P1 a silent node costs later calls nothing"
	noGoingBack    rule = "P2 a node does not serve what a write it missed replaced"
	writesAreSeen  rule = "P2 nor what any other write replaced"
	tokenOfDead    rule = "P3 a token dies with its node"
	tokenOfOld     rule = "P3 a token dies with its item"
	oneLoader      rule = "P4 one caller loads"
	loadsLose      rule = "P4 a load does not undo a later write"
	copiesAgree    rule = "P5 copies agree"
	outageIsError  rule = "P6 an outage is an error"
	expiredIsStale rule = "P6 an expired value is flagged"
	answerIsTrue   rule = "P6 a read names a live tier and a written value"
	lockIsHeld     rule = "a held lock is not granted again"
	counterIsExact rule = "a counter loses no increment"
	errorIsKnown   rule = "every error is a documented one"
)

func allRules() []rule {
	return []rule{
		writesSucceed, readsSucceed, heldIsFound, deadIsFree, noGoingBack, writesAreSeen, tokenOfDead, tokenOfOld, oneLoader,
		loadsLose, copiesAgree, outageIsError, expiredIsStale, answerIsTrue, lockIsHeld, counterIsExact, errorIsKnown,
	}
}

// A limit is a stated exception to a promise.
type limit string

const (
	noLimit       limit = ""
	withinBound   limit = "another client, within 1 s of the write or the return"
	withoutRedis  limit = "no Redis, and the writer has yet to reach the node"
	forgotten     limit = "both the writer and Redis lost the missed write"
	unseenSource  limit = "the master was copied from a backup whose miss only the writer knew of"
	racingRefill  limit = "a refill raced a delete, within 1 s"
	awaitsRepair  limit = "the tiers that answer may have missed a write"
	noCleanSource limit = "with no clean source, repair deletes"
	looksEvicted  limit = "a miss from a master not known to have restarted"
	partition     limit = "clients may have disagreed about which node was up"
	diedRacing    limit = "a writer or the master died within 1 s"
)

type violation struct {
	rule rule
	call *call
	why  string
}

// A tally counts the checks of one rule. A case that a limit covers is never
// among those held, even if the client kept the promise anyway.
type tally struct {
	held, covered int
	excused       map[limit]int // the covered cases in which it did not
}

// A verdict gathers the outcome of every epoch.
type verdict struct {
	tallies    map[rule]*tally
	violations []violation
	// The longest that another client saw a replaced value, from the write's
	// acknowledgement, by the limit that allowed it.
	staleness map[limit]time.Duration
}

func newVerdict() *verdict {
	v := &verdict{tallies: make(map[rule]*tally), staleness: make(map[limit]time.Duration)}
	for _, r := range allRules() {
		v.tallies[r] = &tally{excused: make(map[limit]int)}
	}
	return v
}

func (v *verdict) judge(r rule, c *call, kept bool, excuse limit, why string) {
	switch t := v.tallies[r]; {
	case excuse != noLimit:
		if t.covered++; !kept {
			t.excused[excuse]++
		}
	case kept:
		t.held++
	default:
		v.violations = append(v.violations, violation{r, c, why})
	}
}

func (v *verdict) unexercised() []rule {
	return slices.DeleteFunc(allRules(), func(r rule) bool { return v.tallies[r].held > 0 })
}

func (v *verdict) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%9s %9s %8s\n", "checked", "in limit", "excused")
	for _, r := range allRules() {
		t, excused, reasons := v.tallies[r], 0, ""
		for _, l := range slices.Sorted(maps.Keys(t.excused)) {
			excused += t.excused[l]
			reasons += fmt.Sprintf("%28d    - %s\n", t.excused[l], l)
		}
		fmt.Fprintf(&b, "%9d %9d %8d  %s\n%s", t.held, t.covered, excused, r, reasons)
	}
	b.WriteString("longest staleness that another client saw, from the write's acknowledgement:")
	for _, l := range []limit{withinBound, racingRefill, withoutRedis, forgotten, unseenSource} {
		fmt.Fprintf(&b, "\n%9v  %s", v.staleness[l].Round(time.Millisecond), l)
	}
	return b.String()
}
