package sim

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/integration/internal/workload"
	"github.com/twinring/twinring/internal/fake"
)

const (
	// rest is a worker's mean pause between calls.
	rest = 200 * time.Millisecond
	// minCalls is the least that a seed makes. Clients held up by faults go on for longer.
	minCalls = 200
	// closeWithin is the bound that Client.Close states.
	closeWithin = 30 * timeout
	// fillerSize is just below the size from which a value travels alone.
	fillerSize = 22 << 10
)

// A run is one seed's traffic and faults.
type run struct {
	*pool
	seed   uint64
	plan   plan
	keys   keys
	filler []byte

	workers  sync.WaitGroup
	steps    atomic.Int64
	looks    int
	wanted   atomic.Pointer[[]history.Node] // by the clients that start from now on
	faulting atomic.Bool

	mu       sync.Mutex
	problems []string // those that are not about one key
}

// An outcome is what the checker made of a run.
type outcome struct {
	verdict *history.Verdict
	broken  []history.Rule
	// report is empty if the run kept every promise.
	report string
}

// simulate must be called in a bubble.
func simulate(t *testing.T, seed uint64, scripts *fake.Scripts) outcome {
	plan := newPlan(seed)
	r := &run{pool: newPool(t, seed, plan.shape, scripts), seed: seed, plan: plan, filler: make([]byte, fillerSize)}
	r.keys = keys{now: r.net.Now, busyFor: plan.busyFor, group: plan.group}
	r.startClients()
	for _, s := range r.seats {
		r.startTraffic(s.client())
	}
	var faults, watcher sync.WaitGroup
	for _, e := range plan.events {
		faults.Go(func() { r.inflict(e) })
	}
	if plan.move != nil {
		r.faulting.Store(true)
		faults.Go(r.deploy)
	}
	watcher.Go(func() {
		for r.net.Now() < trafficFor+bound || !r.hasMoved() {
			if time.Sleep(bound / 2); r.isLively() {
				r.inspect(false)
			}
		}
	})
	faults.Wait()
	r.faulting.Store(false)
	r.workers.Wait()
	for _, s := range r.seats {
		for n := range r.hosts {
			s.link(n).Disarm()
		}
	}
	watcher.Wait()
	r.finish()
	return r.judge()
}

func (r *run) startClients() {
	m := r.plan.move
	if m != nil {
		r.share(m.from, m.to)
		r.wanted.Store(&m.to)
	}
	for seat := range r.plan.clients {
		switch {
		case m == nil:
			r.addSeat().start(r.configure)
		case seat == m.laggard:
			r.addSeat().start(r.configure, r.mover.wanting(m.from, m.after))
		default:
			r.addSeat().start(r.configure, r.mover.wanting(m.to, m.after))
		}
	}
}

func (r *run) configure(cfg *client.Config) {
	cfg.Policies = []client.Policy{{Hedge: r.plan.hedge}, {Prefix: "to-backup:", NoRedis: true}}
	if slices.ContainsFunc(r.plan.events, func(e event) bool { return e.queued }) { // these keep masters from being held out
		cfg.Policies = append(cfg.Policies, client.Policy{Prefix: "to-master:", NoBackup: true, NoRedis: true}, client.Policy{Prefix: "to-redis:", NoBackup: true})
	}
}

func (r *run) sleepUntil(m history.Moment) { time.Sleep(m - r.net.Now()) }

func (r *run) complain(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.problems = append(r.problems, fmt.Sprintf(format, args...))
}

func (r *run) startTraffic(c *process) {
	useValue := (*workload.Worker).UseValue
	steps := []func(*workload.Worker){useValue, useValue, useValue, r.useOthers}
	if r.mover != nil {
		steps[2] = r.tally
	}
	for i, step := range steps {
		d := newDice(r.seed, uint64(c.ID<<8|i))
		w := &workload.Worker{Caller: c.Caller, Rand: d.Rand, Keys: r.keys}
		r.workers.Go(func() {
			for {
				time.Sleep(d.between(0, 2*rest))
				if c.AwaitResume(); c.leaving.Load() || r.net.Now() > trafficFor && r.steps.Load() >= minCalls && r.hasMoved() && !r.faulting.Load() {
					return
				}
				if r.isLively() || r.net.Now() < time.Duration(c.resumes.Load())+bound || d.oneIn(10) {
					step(w)
					r.steps.Add(1)
				}
			}
		})
	}
}

func (r *run) useOthers(w *workload.Worker) {
	switch dice := w.Rand.IntN(100); {
	case dice < 3 && r.plan.flushes:
		w.Perform(history.Call{Op: history.Flush})
	case dice < 50:
		w.UseRow()
	case dice < 85:
		w.LockAndCount()
	case r.net.Now() < bound:
		w.Perform(history.Call{Op: history.Set, Key: shortLived(w.Rand.IntN(2)), TTL: time.Second})
	default:
		w.Perform(history.Call{Op: history.Get, Key: shortLived(w.Rand.IntN(2))})
	}
}

// replace ends a seat's client, and starts another when the event is over.
func (r *run) replace(e event) {
	s := r.seats[e.Seat]
	s.replacing <- struct{}{}
	defer func() { <-s.replacing }()
	old := s.client()
	if e.Kind == history.Crash {
		old.crash()
	}
	r.workers.Go(func() { r.close(old) })
	r.sleepUntil(e.When.To)
	if r.mover != nil {
		r.startTraffic(r.startRegistered(s))
	} else {
		r.startTraffic(s.start(r.configure))
	}
}

func (r *run) close(c *process) {
	c.AwaitResume()
	if took := c.close(); min(took, r.net.Now()-time.Duration(c.resumes.Load())) > closeWithin {
		r.complain("client %d took %v to close", c.ID, took)
	}
}

// inspect records what the tiers hold. The checker knows whether they must agree yet.
func (r *run) inspect(healed bool) {
	now := r.net.Now()
	for _, key := range r.keys.all() {
		r.looks++
		r.history.Record(history.Call{ID: r.looks, Op: history.Inspect, Key: key, Outcome: history.OK, When: history.Span{From: now, To: now}, Held: r.held(key), Healed: healed})
	}
}

// finish lets the pool heal, and then looks at every key: directly, and through a
// client while one ring after the other dies.
func (r *run) finish() {
	var clients []*process
	for _, s := range r.seats {
		clients = append(clients, s.client())
	}
	if r.mover != nil { // a fault at the move's end may have met no call
		_ = clients[0].Cache.Ping(r.t.Context())
	}
	if r.net.Now() > movesWithin {
		lists, err := clients[0].Cache.Admin().SharedLists(r.t.Context())
		r.complain("the move has not ended: %+v, %v", lists, err)
	}
	if !awaitCalm(clients...) {
		r.complain("with no fault left, the pool is not repaired: %+v", clients[0].Cache.Stats().Nodes)
	}
	r.sleepUntil(r.history.LastTrouble() + 3*bound + 1)
	r.inspect(false)
	r.awaitHealing(clients)
	r.inspect(true)
	together(len(clients)-1, func(i int) { r.close(clients[i+1]) })
	reader := clients[0]
	for _, ring := range [][]history.Node{nil, r.ring(history.Master0), r.ring(history.Backup0)} {
		if r.mover != nil && slices.Equal(ring, r.mover.from) {
			_, ring, _ = r.mover.state()
		}
		for _, n := range ring {
			r.kill(n)
		}
		reader.GetMulti(append(r.keys.all(), shortLived(0), shortLived(1))...)
		time.Sleep(time.Millisecond)
	}
	r.close(reader)
}

// awaitHealing gives the pool all the time that P8 allows, unless it is whole sooner.
func (r *run) awaitHealing(clients []*process) {
	lacksCopy := func(key string) bool { return !history.Redundant(r.held(key), len(r.nodes())-2*r.ringSize+1) }
	for end := r.history.LastTrouble() + history.HealsWithin; r.net.Now() < end; time.Sleep(bound / 2) {
		if !slices.ContainsFunc(clients, (*process).isHealing) && !slices.ContainsFunc(r.keys.all(), lacksCopy) {
			return
		}
	}
	if i := slices.IndexFunc(clients, (*process).isHealing); i >= 0 {
		r.complain("a minute after its last fault, the pool is not whole: %+v", clients[i].Cache.Stats().Nodes)
	}
}

// unexplained keeps a client's own word from excusing it. It may go on without a node only while
// something is wrong with their link, and hold one out only after that.
func (r *run) unexplained(tl *history.Timeline) (problems []string) {
	for _, f := range tl.Faults {
		if f.Kind != history.Backlog && f.Kind != history.Held {
			continue
		}
		if !slices.ContainsFunc(tl.Faults, func(cause history.Fault) bool {
			return cause.Kind != history.Backlog && cause.Kind != history.Held && cause.When.Overlaps(history.Span{From: f.When.From - bound, To: f.When.From + bound}) &&
				(cause.Node == f.Node || cause.Node == history.EveryNode) && (cause.Seat == f.Seat || cause.Seat == history.EverySeat)
		}) {
			problems = append(problems, fmt.Sprintf("nothing explains the %s of %v for seat %d at %v", f.Kind, f.Node, f.Seat, f.When))
		}
	}
	return problems
}

func (r *run) judge() outcome {
	tl, calls := r.history.Take(r.net.Now())
	o := outcome{verdict: history.NewVerdict(nil)}
	tl.VirtualTime = true
	problems := append(r.problems, r.unexplained(tl)...)
	for _, v := range o.verdict.Check(tl, calls) {
		if !slices.Contains(o.broken, v.Rule) {
			o.broken = append(o.broken, v.Rule)
			problems = append(problems, fmt.Sprintf("%s\nIts commands (sent, run, connection):\n%s", v.Describe(calls), r.net.Trace(v.Call.Key, "flush_all")))
		}
	}
	for _, problem := range problems {
		o.report += fmt.Sprintf("SIM_SEED=%d: %s\nThe faults, in seconds:\n%v\n", r.seed, problem, tl)
	}
	return o
}
