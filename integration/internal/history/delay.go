package history

import (
	"fmt"
	"slices"
)

// The longest that one slow, flapping or dead server may hold up a call.
const (
	readsWithin  = 3 * Timeout
	writesWithin = 8 * Timeout
	// repairsWithin is how long a write may also wait for its process's repair of the same key.
	repairsWithin = 8 * Timeout
)

// checkDelay is P1's bound on delay. It needs virtual time, since a busy machine can slow any call.
func (k *checker) checkDelay(c *Call) {
	if !k.VirtualTime || c.When.To == Forever || c.Batched || k.closing(c) || k.had(Pause, c.Client, EveryNode, c.When.Lagged()) {
		return
	}
	faulty := k.homesWhere(func(n Node) bool {
		return !k.had(Absent, c.Client, n, c.When) && (!k.reaches(c.Client, n, c.When) || k.had(Slow, c.Client, n, c.When.Lagged()))
	})
	within := readsWithin
	if c.IsWrite() {
		within = writesWithin
		if len(k.homesWhere(func(n Node) bool { return k.behind(n, c.When.From) })) > 0 {
			within += repairsWithin
		}
	}
	// A process's writes to one key take turns.
	inLine := c.IsWrite() && slices.ContainsFunc(k.calls, func(other *Call) bool {
		return other != c && other.Client == c.Client && other.mayBeMissed() && k.working(other).Overlaps(c.When)
	})
	if took := c.When.To - c.When.From; len(faulty) == 1 && !inLine {
		k.judge(DelayIsBounded, c, took <= within, noLimit, fmt.Sprintf("it took %v, and only %v was at fault", took, faulty[0]))
	}
}
