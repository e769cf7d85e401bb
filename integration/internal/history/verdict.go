package history

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// A Violation is a call that broke a rule, with no limit to excuse it.
type Violation struct {
	Rule Rule
	Call *Call
	Why  string
}

// Describe names the promise, and marks the call among the others on its key.
func (v Violation) Describe(calls []*Call) string {
	lines := []string{fmt.Sprintf("violated: %s\n%s: %s", v.Rule, v.Call.Key, v.Why)}
	for _, c := range calls {
		if c == v.Call {
			lines = append(lines, "> "+c.String())
		} else if c.Key == v.Call.Key && c.Op != Inspect || c.Op == Flush {
			lines = append(lines, "  "+c.String())
		}
	}
	return strings.Join(lines, "\n")
}

// A tally counts the checks of one rule. A case that a limit covers is never
// among those held, even if the client kept the promise anyway.
type tally struct{ held, covered int }

// Caps say how often each limit may excuse a call, in a million. One that is left
// out may excuse none. They keep a regression from hiding behind a limit.
type Caps map[Limit]int

// A Verdict gathers the outcome of any number of histories.
type Verdict struct {
	caps    Caps
	calls   int
	tallies map[Rule]tally
	excused map[Limit]int
	// staleness is the longest that another client saw a replaced value, from the
	// write's acknowledgement, by the limit that allowed it.
	staleness map[Limit]time.Duration
}

// NewVerdict has checked nothing yet.
func NewVerdict(caps Caps) *Verdict {
	return &Verdict{caps: caps, tallies: make(map[Rule]tally), excused: make(map[Limit]int), staleness: make(map[Limit]time.Duration)}
}

// Merge adds the counts of another verdict.
func (v *Verdict) Merge(other *Verdict) {
	v.calls += other.calls
	for r, t := range other.tallies {
		v.tallies[r] = tally{v.tallies[r].held + t.held, v.tallies[r].covered + t.covered}
	}
	for l, n := range other.excused {
		v.excused[l] += n
		v.staleness[l] = max(v.staleness[l], other.staleness[l])
	}
}

// Unexercised lists the rules that no call has put to the test.
func (v *Verdict) Unexercised() []Rule {
	return slices.DeleteFunc(allRules(), func(r Rule) bool { return v.tallies[r].held > 0 })
}

// OverCap lists the limits that have excused too many calls.
func (v *Verdict) OverCap() []Limit {
	return slices.DeleteFunc(allLimits(), func(l Limit) bool { return v.excused[l] <= v.allowed(l) })
}

// allowed counts a short run as one of minCalls, since excuses come in bunches.
func (v *Verdict) allowed(l Limit) int {
	const minCalls = 200_000
	return v.caps[l] * max(v.calls, minCalls) / 1_000_000
}

func (v *Verdict) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d calls\n%9s %9s  rule\n", v.calls, "checked", "in limit")
	for _, r := range allRules() {
		fmt.Fprintf(&b, "%9d %9d  %s\n", v.tallies[r].held, v.tallies[r].covered, r)
	}
	fmt.Fprintf(&b, "%9s %9s  limit in docs/promises.md", "excused", "cap")
	for _, l := range allLimits() {
		fmt.Fprintf(&b, "\n%9d %9d  %s", v.excused[l], v.allowed(l), l)
		if longest := v.staleness[l]; longest > 0 {
			fmt.Fprintf(&b, " (an old value was seen up to %v after the write)", longest.Round(time.Millisecond))
		}
	}
	return b.String()
}
