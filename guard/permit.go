package guard

import "sync"

// A Permit is one load that a [Gate] has let through. It is safe for concurrent
// use, and only the first call of each method counts.
type Permit struct {
	report             func(outcome error)
	slots              slots
	reported, released sync.Once
}

// Report tells the breaker whether the origin failed. Report a load that hangs
// when you give up on it: the breaker cannot open on failures it never hears of.
func (p *Permit) Report(failed bool) {
	var outcome error
	if failed {
		outcome = errLoadFailed
	}
	p.reported.Do(func() { p.report(outcome) })
}

// Release frees the load's concurrency slot. Call it after Report, once the load
// has really ended.
func (p *Permit) Release() { p.released.Do(p.slots.free) }
