package soak

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// Faults start within a stretch of this length, after a calm one.
	stormFrom, stormFor = time.Second, 4 * time.Second
	longestFault        = 2 * time.Second
	faultsPerStorm      = 6
)

// planStorm returns faults, timed from the epoch's start, that may overlap unless
// they have the same target. The first always has a master return with old data.
func planStorm(rng *rand.Rand) []outage {
	upTo := func(d time.Duration) time.Duration { return time.Duration(rng.Int64N(int64(d))) }
	plan := []outage{{Kind: freeze, Node: node(rng.IntN(ringSize)), Seat: everySeat, When: span{stormFrom, stormFrom + bound}}}
	for len(plan) < faultsPerStorm {
		from := stormFrom + upTo(stormFor)
		f := outage{Node: node(rng.IntN(nodeCount)), Seat: everySeat, When: span{from, from + upTo(longestFault)}}
		f.Kind = []faultKind{kill, kill, freeze, cut, cut, cut, mute, crash}[rng.IntN(8)]
		if len(plan) == 1 {
			f.Kind = crash
		}
		switch f.Kind {
		case cut, mute:
			f.Seat = rng.IntN(seats)
		case crash:
			f.Node, f.Seat = everyNode, 1+rng.IntN(seats-1) // the first seat's client lives throughout
		case kill:
			if rng.IntN(3) == 0 {
				f.When.To = from // a restart so quick that no client may notice
			}
		default:
		}
		if !slices.ContainsFunc(plan, func(o outage) bool {
			return o.Node == f.Node && o.Seat == f.Seat && (f.Kind == crash || o.When.lagged().overlaps(f.When.lagged()))
		}) {
			plan = append(plan, f)
		}
	}
	return plan
}

// inflict keeps a fault in place while during runs, and records when it really was.
func (r *run) inflict(f outage, during func() error) error {
	var start, end func() error
	switch f.Kind {
	case kill:
		start, end = r.servers[f.Node].Kill, r.servers[f.Node].Restart
	case freeze:
		start, end = r.servers[f.Node].Freeze, r.servers[f.Node].Thaw
	case cut:
		link := r.seats[f.Seat].links[f.Node]
		start, end = infallible(link.Cut), infallible(link.Heal)
	case mute:
		link := r.seats[f.Seat].links[f.Node]
		start, end = infallible(link.DropReplies), infallible(link.Heal)
	default:
		return r.replaceClient(f.Seat, during)
	}
	f.When.From = r.clock.now()
	if err := start(); err != nil {
		return err
	}
	f.Sure.From = r.clock.now()
	err := during()
	f.Sure.To = r.clock.now()
	err = errors.Join(err, end())
	f.When.To = r.clock.now()
	r.history.note(f)
	return err
}

func (r *run) replaceClient(seat int, during func() error) error {
	victim := r.seats[seat].process
	if _ = victim.stop(0); victim.cmd.ProcessState.Exited() {
		return fmt.Errorf("client %d had exited: %v", victim.id, victim.cmd.ProcessState)
	}
	r.seats[seat].process, victim.life.To = nil, r.clock.now()
	r.history.setLife(victim.id, victim.life)
	if err := errors.Join(during(), r.startClient(seat)); err != nil {
		return err
	}
	_, err := r.seats[seat].ask(order{Traffic: r.epoch, Began: r.began})
	return err
}

func infallible(do func()) func() error {
	return func() error {
		do()
		return nil
	}
}
