package soak

import (
	"errors"
	"fmt"
	"time"

	"github.com/twinring/twinring/integration/internal/history"
)

// inflict keeps a fault in place while during runs, and records when it really was.
func (r *run) inflict(f fault, during func() error) error {
	var start, end func() error
	switch f.Kind {
	case history.Kill:
		start, end = r.servers[f.Node].Kill, r.servers[f.Node].Restart
	case history.Freeze:
		start, end = r.servers[f.Node].Freeze, r.servers[f.Node].Thaw
	case history.Cut:
		link := r.seats[f.Seat].links[f.Node]
		start, end = infallible(link.Cut), infallible(link.Heal)
	case history.Mute:
		link := r.seats[f.Seat].links[f.Node]
		start, end = infallible(link.DropReplies), infallible(link.Heal)
	case history.Slow:
		defer r.slowDown(f.Seat, f.Node, f.delay)()
		return during()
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
	r.history.Note(f.Fault)
	return err
}

// slowDown delays a seat's link to n, each way, until restore is called.
func (r *run) slowDown(seat int, n history.Node, delay time.Duration) (restore func()) {
	link, from := r.seats[seat].links[n], r.clock.now()
	link.SetDelay(delay)
	return func() {
		link.SetDelay(0)
		// What is on the link already keeps its delay.
		r.history.Note(history.Fault{Kind: history.Slow, Node: n, Seat: seat, When: history.Span{From: from, To: r.clock.now() + delay}})
	}
}

func (r *run) replaceClient(seat int, during func() error) error {
	victim := r.seats[seat].process
	if _ = victim.stop(0); victim.cmd.ProcessState.Exited() {
		return fmt.Errorf("client %d had exited: %v", victim.id, victim.cmd.ProcessState)
	}
	r.seats[seat].process, victim.life.To = nil, r.clock.now()
	r.history.SetLife(victim.id, victim.life)
	if err := errors.Join(during(), r.startClient(seat)); err != nil {
		return err
	}
	_, err := r.seats[seat].ask(r.traffic(seat))
	return err
}

func infallible(do func()) func() error {
	return func() error {
		do()
		return nil
	}
}
