package stock

import "sync"

// headroom is how many clicks the block rate lets through for each place. The
// page blocks at random, so one for one would often leave places empty.
const headroom = 4

// A Gate admits the first few candidates that reach one process, with no
// network call. It is safe for concurrent use.
type Gate struct {
	quota int

	mu       sync.Mutex
	admitted map[string]bool
}

// NewGate returns a gate with quota places; below 1, it admits nobody. With a
// quota equal to the stock, any one process can sell it all.
func NewGate(quota int) *Gate {
	return &Gate{quota: quota, admitted: map[string]bool{}}
}

// Admit gives the candidate a place, if one is free and it has none yet. So it
// is true once per candidate, and only then is there anything to tell Redis.
// A name that [Store.Enter] would refuse gets no place.
func (g *Gate) Admit(candidate string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.admitted) >= g.quota || g.admitted[candidate] || checkID("candidate", candidate) != nil {
		return false
	}
	g.admitted[candidate] = true
	return true
}

// Admitted reports whether the candidate has a place.
func (g *Gate) Admitted(candidate string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.admitted[candidate]
}

// Forget frees the candidate's place, as when [Store.Enter] has failed.
func (g *Gate) Forget(candidate string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.admitted, candidate)
}

// BlockRate returns the share of clicks, from 0 to 1, that the page should turn
// away at random without sending them. Of the clicks expected at this process
// it lets through four for each place, and none once the gate is full.
//
// It only sheds load: a client that ignores it still meets the gate.
func (g *Gate) BlockRate(expectedClicks int) float64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.admitted) >= g.quota {
		return 1
	}
	return max(0, 1-headroom*float64(g.quota)/float64(max(expectedClicks, 1)))
}
