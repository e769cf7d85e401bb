package history

import (
	"cmp"
	"maps"
	"slices"
	"sync"
)

// A Recorder gathers a run's calls and faults. It is safe for concurrent use.
type Recorder struct {
	mu       sync.Mutex
	calls    map[[2]int]*Call // by client and id
	timeline Timeline
}

// NewRecorder is for a pool with that many nodes in each ring.
func NewRecorder(ringSize int) *Recorder {
	return &Recorder{calls: make(map[[2]int]*Call), timeline: Timeline{RingSize: ringSize, Lives: make(map[int]Life)}}
}

// Record adds a call, or replaces what was known of it.
func (r *Recorder) Record(c Call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls[[2]int{c.Client, c.ID}] = &c
}

// Note adds a fault. Timeouts or backlogs that follow each other become one, and a hold is noted again when it ends.
func (r *Recorder) Note(f Fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range r.timeline.Faults {
		switch p := &r.timeline.Faults[i]; {
		case p.Kind != f.Kind || p.Node != f.Node || p.Seat != f.Seat:
		case f.Kind == Held && p.When.From == f.When.From:
			p.When = f.When
			return
		case (f.Kind == Silence || f.Kind == Backlog) && p.When.Overlaps(f.When):
			p.When = Span{min(p.When.From, f.When.From), max(p.When.To, f.When.To)}
			return
		}
	}
	r.timeline.Faults = append(r.timeline.Faults, f)
}

// Place adds a change to the lists of the ring that moves.
func (r *Recorder) Place(p Placing) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timeline.Placings = append(r.timeline.Placings, p)
}

// LastTrouble is when the latest fault that has an end ended.
func (r *Recorder) LastTrouble() (last Moment) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range r.timeline.Faults {
		if f.When.To != Forever {
			last = max(last, f.When.To)
		}
	}
	return last
}

// SetLife says where and when a client ran.
func (r *Recorder) SetLife(client int, l Life) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timeline.Lives[client] = l
	for i := range r.timeline.Faults {
		if f := &r.timeline.Faults[i]; f.Kind == Held && f.Seat == l.Seat && l.Overlaps(Span{f.When.From, f.When.From}) {
			f.When.To = min(f.When.To, l.To)
		}
	}
}

// Take hands over the history so far, with its calls in order of their start. It
// keeps only what can bear on later calls, which must use other keys.
func (r *Recorder) Take(now Moment) (*Timeline, []*Call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	tl := &Timeline{RingSize: r.timeline.RingSize, Faults: slices.Clone(r.timeline.Faults), Lives: maps.Clone(r.timeline.Lives), Placings: r.timeline.Placings}
	calls := slices.SortedFunc(maps.Values(r.calls), func(a, b *Call) int {
		return cmp.Or(cmp.Compare(a.When.From, b.When.From), cmp.Compare(a.Client, b.Client), cmp.Compare(a.ID, b.ID))
	})
	clear(r.calls)
	// A restarted node warms for minutes, so each one's latest restart stays.
	r.timeline.Faults = slices.DeleteFunc(r.timeline.Faults, func(f Fault) bool {
		return f.When.To < now-Bound && (f.Kind != Kill || tl.restarted(f.Node, Span{f.When.To + 1, now}))
	})
	maps.DeleteFunc(r.timeline.Lives, func(_ int, l Life) bool { return l.To != Forever })
	return tl, calls
}
