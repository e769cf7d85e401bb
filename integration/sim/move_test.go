package sim

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/integration/internal/workload"
)

const (
	joiner = history.Joiner
	// memberLife is how long a pool waits for a client that has gone silent.
	memberLife = 50 * timeout
	// movesWithin is how long a run's moves may take, whatever holds them up.
	movesWithin = 3 * time.Minute
)

// A move is the part of a plan that changes one ring's list.
type move struct {
	from, to []history.Node
	after    time.Duration
	// laggard is a seat that wants the old list until its client is replaced, or -1.
	laggard int
	// rollBackAt is the phase at which the clients are replaced by ones that want the old list, if any.
	rollBackAt string
	// dead is a node of the old list that dies for good, or EveryNode for none.
	dead history.Node
}

func movePhases() []string { return client.MovePhases()[1:] }

// addMove ties most of the plan's events to the phases of a move, since each fault holds that up.
func (p *plan) addMove(d dice) {
	from := p.ring(oneOf(d, history.Master0, history.Master0, history.Backup0))
	lists := [][]history.Node{{joiner}, {from[0], joiner}, {joiner, from[0]}}
	if len(from) == 2 {
		lists = [][]history.Node{{from[0], from[1], joiner}, {from[1]}, {from[1], from[0]}, {from[0], joiner}}
	}
	m := &move{from: from, to: oneOf(d, lists...), after: d.between(2*timeout, 2*bound), laggard: oneOf(d, -1, -1, 0), dead: history.EveryNode}
	switch leaving := slices.IndexFunc(from, func(n history.Node) bool { return !slices.Contains(m.to, n) }); {
	case leaving >= 0 && d.oneIn(8):
		m.dead = from[leaving]
	case d.oneIn(8):
		m.rollBackAt = oneOf(d, movePhases()...)
	}
	events := p.events[:d.IntN(len(p.events))+1]
	p.move, p.events = m, nil
	for _, e := range events {
		if slices.Contains(from, e.Node) && slices.Contains(m.to, joiner) && d.oneIn(2) {
			e.Node = joiner
		}
		if length := e.When.To - e.When.From; !d.oneIn(4) {
			e.phase, e.When.From = oneOf(d, movePhases()...), d.between(0, oneOf(d, timeout/20, timeout, 2*timeout))
			if e.Kind == history.Pause && d.oneIn(6) {
				length += memberLife + bound
			}
			e.When.To = e.When.From + length
		}
		if (e.Node != m.dead || m.dead == history.EveryNode) && !slices.ContainsFunc(p.events, e.clashesWith) {
			p.events = append(p.events, e)
		}
	}
}

// A mover follows a pool's moves by what its clients log.
type mover struct {
	*pool
	from, to []history.Node

	mu      sync.Mutex
	step    int
	phase   string
	reading []history.Node
	changed history.Moment
	seen    map[string]bool
}

// share has the pool use shared lists, starting with its own, and then starts its clock again.
func (p *pool) share(from, to []history.Node) {
	p.addHost(joiner, p.newMemcached(joiner))
	p.mover = &mover{pool: p, from: from, to: to, step: 1, phase: "stable", reading: from, seen: make(map[string]bool)}
	cfg := p.config(p.net.AddMachine().Start("founder").Dial)
	cfg.Membership, cfg.Logger = client.SharedMembership, slog.New(slog.DiscardHandler)
	founder, err := client.New(cfg)
	require.NoError(p.t, err)
	require.NoError(p.t, founder.Close())
	time.Sleep(memberLife) // nothing moves in a Redis that may just have lost its clients
	p.net.ResetClock()
	p.history.Place(history.Placing{From: -history.Forever, Read: [][]history.Node{from}, Written: [][]history.Node{from}})
}

// wanting is for a client that wants that list for the ring that moves.
func (m *mover) wanting(list []history.Node, after time.Duration) func(*client.Config) {
	return func(cfg *client.Config) {
		cfg.Membership, cfg.MoveAfter, cfg.Logger = client.SharedMembership, after, slog.New(phaseLog{cfg.Logger.Handler(), m})
		if m.from[0] == history.Master0 {
			cfg.Master = m.addrs(list)
		} else {
			cfg.Backup = m.addrs(list)
		}
	}
}

type phaseLog struct {
	slog.Handler
	mover *mover
}

func (l phaseLog) Handle(ctx context.Context, r slog.Record) error {
	attrs := workload.AttrsOf(r)
	if step, err := strconv.Atoi(attrs["step"]); err == nil {
		l.mover.note(step, attrs["phase"], attrs["reading"])
	}
	return l.Handler.Handle(ctx, r)
}

// note takes in the first client's word of a step. The others may still be at the one before.
func (m *mover) note(step int, phase, layout string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if step <= m.step {
		return
	}
	now, reading := m.net.Now(), m.from
	if strings.Contains(layout+" ", "="+strings.Join(m.addrs(m.to), ",")+" ") {
		reading = m.to
	}
	placing := history.Placing{From: now, Read: [][]history.Node{m.reading, reading}, Written: [][]history.Node{m.from, m.to}}
	if phase == "purge" || phase == "stable" {
		placing.Written = placing.Read
	}
	if m.history.Place(placing); m.phase == "copy" {
		m.history.Note(history.Fault{Kind: history.Sync, Node: history.EveryNode, Seat: history.EverySeat, When: history.Span{From: m.changed, To: now}})
	}
	m.step, m.phase, m.reading, m.changed, m.seen[phase] = step, phase, reading, now, true
}

func (m *mover) state() (phase string, reading []history.Node, changed history.Moment) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.phase, m.reading, m.changed
}

func (m *mover) hasSeen(phase string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.seen[phase]
}

// isAt reports whether the pool has come to rest with that list.
func (m *mover) isAt(list []history.Node) bool {
	phase, reading, _ := m.state()
	return phase == "stable" && slices.Equal(reading, list)
}

// awaitPhase reports false if the pool comes to rest without it.
func (r *run) awaitPhase(phase string) bool {
	for !r.mover.hasSeen(phase) && !r.hasMoved() {
		time.Sleep(timeout / 40)
	}
	return r.mover.hasSeen(phase)
}

// hasMoved is also true once the time for that is up.
func (r *run) hasMoved() bool {
	return r.mover == nil || r.mover.hasSeen("join") && r.mover.isAt(*r.wanted.Load()) || r.net.Now() > movesWithin
}

// isLively is false while a move is held up, when more calls would only take time.
func (r *run) isLively() bool {
	if r.mover == nil || r.net.Now() < trafficFor {
		return true
	}
	_, _, changed := r.mover.state()
	return r.net.Now()-changed < 2*bound
}

// deploy does what the operator and the dead node do.
func (r *run) deploy() {
	m, d := r.plan.move, newDice(r.seed, 2)
	replace := func(seat int) {
		now := r.net.Now()
		r.replace(event{Fault: history.Fault{Kind: history.Leave, Seat: seat, When: history.Span{From: now, To: now + d.between(0, timeout)}}})
	}
	if time.Sleep(d.between(0, bound)); m.dead != history.EveryNode {
		r.kill(m.dead)
	}
	if m.laggard >= 0 {
		time.Sleep(m.after + bound)
		if c := r.seats[m.laggard].client(); r.mover.hasSeen("join") && c.ID == 1 && !c.leaving.Load() {
			r.complain("a move has started that one client does not want")
		}
		replace(m.laggard)
	}
	if m.rollBackAt != "" && r.awaitPhase(m.rollBackAt) {
		r.wanted.Store(&m.from)
		for seat := range r.seats {
			replace(seat)
		}
		r.noteLostJoin()
	}
}

// noteLostJoin is for a Redis that restarts when only one client has heard of a move. If
// that client leaves, the others put back the lists from before, and none logs the move's end.
func (r *run) noteLostJoin() {
	for ; !r.hasMoved(); time.Sleep(bound) {
		atStart := r.askRedis("hexists", membersKey, "state") == ":1\r\n" && !slices.ContainsFunc(r.seats, func(s *seat) bool {
			return s.client().Cache.Stats().Move.Phase != "stable"
		})
		if r.mover.mu.Lock(); atStart && r.mover.phase == "join" {
			r.mover.phase = "stable"
		}
		r.mover.mu.Unlock()
	}
}

// startRegistered leaves out what P9 does not cover: a client that starts without Redis, or before a running one has put the lists back there.
func (r *run) startRegistered(s *seat) *process {
	for ; ; time.Sleep(timeout) {
		if r.askRedis("hexists", membersKey, "state") != ":1\r\n" && r.net.Now() < movesWithin {
			continue
		}
		c := s.start(r.configure, r.mover.wanting(*r.wanted.Load(), r.plan.move.after))
		if c.Cache.Stats().Move.Epoch > 0 || r.net.Now() > movesWithin {
			return c
		}
		r.close(c)
	}
}

const membersKey = "twinring:j1:{twinring}:members1"

// tally increments a counter that all clients share. It takes a new one after a while, since one fault of the master's excuses the rest of a counter's life.
func (r *run) tally(w *workload.Worker) {
	key := name(history.TallyPrefix, int(r.net.Now()/(3*bound)))
	if w.Perform(history.Call{Op: history.Increment, Key: key}).Outcome == history.Miss {
		w.Perform(history.Call{Op: history.Add, Key: key, Value: "0"})
	}
}
