package sim

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twinring/twinring/integration/internal/history"
)

const (
	// trafficFor is how long the clients make calls. Faults start within stormFor.
	trafficFor = 5 * time.Second
	stormFor   = 3500 * time.Millisecond
	// moveEvery is how often a seed moves a ring. Its clients then go on until that has ended.
	moveEvery = 3
)

// A plan is everything that a seed decides before the run starts.
type plan struct {
	shape
	clients int
	busyFor time.Duration
	group   int
	// flushes allows FlushAll, which leaves little else to check.
	flushes bool
	hedge   time.Duration
	events  []event
	move    *move // nil if the lists are fixed
}

// An event is a fault, or an operator's command.
type event struct {
	history.Fault
	// seed picks the details when the event comes.
	seed uint64
	// queued makes a slow link's queue long.
	queued bool
	// phase, if not empty, is the phase of a move that its times count from.
	phase string
}

type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func (d dice) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.Int64N(int64(most-least)))
}

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// newPlan gives each seed only some of the kinds of fault. The checker has to excuse
// much when everything goes wrong at once, and is strictest when little does.
func newPlan(seed uint64) plan {
	d := newDice(seed, 0)
	p := plan{
		shape:   shape{ringSize: oneOf(d, 1, 1, 1, 2), noRedis: d.oneIn(8)},
		clients: oneOf(d, 3, 3, 4),
		busyFor: d.between(300*time.Millisecond, 2*time.Second),
		group:   1 + d.IntN(4),
		flushes: d.oneIn(20),
		hedge:   oneOf(d, 0, 0, 0, timeout/20),
	}
	kinds := []history.Kind{history.Slow}
	for range 1 + d.IntN(4) {
		kinds = append(kinds, oneOf(d,
			history.Slow, history.Cut, history.Cut, history.Kill, history.Kill, history.Freeze, history.Mute, history.Reset,
			history.Flap, history.Late, history.Pause, history.Pause, history.Evict, history.Crash, history.Leave, history.Sync))
	}
	for range 2 + d.IntN(8) {
		p.add(d, oneOf(d, kinds...))
	}
	if seed%moveEvery == 0 && !p.noRedis {
		p.addMove(d)
	}
	return p
}

// add leaves out an event that would end another early.
func (p *plan) add(d dice, kind history.Kind) {
	from := d.between(100*time.Millisecond, stormFor)
	if n := len(p.events); n > 0 && d.oneIn(3) { // close behind the last, where the two can meet
		from = min(p.events[n-1].When.From+d.between(0, bound), stormFor)
	}
	e := event{seed: d.Uint64(), Fault: history.Fault{
		Kind: kind, Node: oneOf(d, p.nodes()...), Seat: d.IntN(p.clients),
		When: history.Span{From: from, To: from + d.between(0, oneOf(d, 2*timeout, bound, 2*bound))},
	}}
	switch kind {
	case history.Kill, history.Freeze, history.Evict:
		e.Seat = history.EverySeat
	case history.Pause, history.Crash, history.Leave:
		e.Node = history.EveryNode
	case history.Flap:
		e.When.To = from + d.between(bound, 3*bound)
	case history.Slow:
		e.When.To, e.queued = from+d.between(bound, 3*bound), d.oneIn(4)
	default:
	}
	// Many faults matter only when a second tier has one at the same time.
	twin := e
	twin.Node, twin.seed, twin.When.To = oneOf(d, p.nodes()...), d.Uint64(), e.When.To+d.between(0, bound)
	events := []event{e}
	switch {
	case e.queued && e.Node != history.Redis && !d.oneIn(4):
		// While another client misses the other ring, replays run beside the queued writes.
		twin.Kind, twin.Seat = history.Cut, (e.Seat+1)%p.clients
		twin.Node, twin.When = (e.Node+history.Backup0)%history.Redis, history.Span{From: max(from-2*timeout, 0), To: from + bound}
		events = append(events, twin)
	case e.Node != history.EveryNode && d.oneIn(4):
		twin.queued = false
		events = append(events, twin)
	}
	for _, e := range events {
		if !slices.ContainsFunc(p.events, e.clashesWith) {
			p.events = append(p.events, e)
		}
	}
}

func (e event) clashesWith(other event) bool {
	replaces := func(e event) bool { return e.Kind == history.Crash || e.Kind == history.Leave }
	switch {
	case e.Seat != other.Seat:
		return false
	case replaces(e) && replaces(other):
		return true
	}
	return e.Node == other.Node && (e.Kind == history.Slow) == (other.Kind == history.Slow) && (e.When.Overlaps(other.When) || e.phase != other.phase)
}
