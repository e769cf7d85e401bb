// Package soak runs client processes through random faults, records every call,
// and checks the history against the promises.
//
// SOAK_DURATION sets the length of the run. SOAK_SEED repeats an earlier run's
// faults and choices of call, though not its timing.
package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		exitOn(runChild())
		os.Exit(0)
	}
	os.Exit(rig.Main(m))
}

func TestSoak(t *testing.T) {
	// The epoch under way is finished, so the default is two of about 12 s.
	duration := rig.Setting(t, "SOAK_DURATION", 18*time.Second, time.ParseDuration)
	seed := rig.Setting(t, "SOAK_SEED", rand.Uint64N(1e9), func(s string) (uint64, error) { return strconv.ParseUint(s, 10, 64) })
	t.Logf("SOAK_SEED=%d", seed)

	r := newRun(t, seed)
	for r.epoch < 2 || r.clock.now() < duration {
		if r.runEpoch(); t.Failed() {
			break
		}
	}
	t.Logf("%d epochs in %v\n%v", r.epoch, r.clock.now().Round(time.Second), r.verdict)
	if t.Failed() {
		return
	}
	assert.Empty(t, r.verdict.OverCap(), "these limits excused more calls than their caps allow")
	assert.Equal(t, []history.Rule{history.DelayIsBounded, history.SelfHeals, history.MoveFailsNothing, history.MoveLosesNoIncrement}, r.verdict.Unexercised(), "every rule but those that need virtual time or a move must be put to the test")
	assert.Positive(t, r.collisions, "no token ever met another item with its cas id")
	assert.Positive(t, r.redisCopies, "no inspection ever found a Redis copy")
	for id, samples := range r.usage {
		assert.Empty(t, growth(samples), "client %d grew", id)
	}
}

// caps are in excuses to a million calls, and about four times what runs have shown.
func caps() history.Caps {
	return history.Caps{
		history.NoCleanSource: 2700, history.OneSecond: 2400, history.ForgottenMiss: 1800, history.WithoutRedis: 1800, history.Partition: 300,
		// These are rare, so a short run says little about them.
		history.AwaitingRepair: 100, history.UnseenRestart: 100, history.SlowAndRaced: 100,
		history.UnknownMiss: 100, history.CopyRacesDelete: 100, history.WriterDies: 100,
	}
}

type run struct {
	t     *testing.T
	seed  uint64
	rng   *rand.Rand
	clock clock

	servers    []*testcluster.Server // by node
	redis      *redis.Client
	seats      [seats]seat
	lastClient atomic.Int64

	epoch   int
	began   history.Moment
	plan    []fault
	history *history.Recorder
	verdict *history.Verdict
	usage   map[int][]usage // by client

	collisions, redisCopies int
}

func newRun(t *testing.T, seed uint64) *run {
	cluster := rig.New(t, testcluster.Options{Masters: ringSize, Backups: ringSize, Redis: true})
	r := &run{
		t: t, seed: seed, rng: rand.New(rand.NewPCG(seed, 0)), clock: clock(time.Now().UnixNano()),
		servers: cluster.Servers(), redis: cluster.PlainRedis(),
		history: history.NewRecorder(ringSize), verdict: history.NewVerdict(caps()), usage: make(map[int][]usage),
	}

	// The links run in this process, so its stalls are everyone's.
	ctx, stop := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() { r.clock.watchStalls(ctx, history.EverySeat, r.history.Note) })
	t.Cleanup(func() {
		for _, s := range r.seats {
			if s.process != nil {
				assert.NoError(t, s.stop(patience), "client %d", s.id)
			}
		}
		stop()
		watching.Wait()
	})
	for i := range r.seats {
		for n, server := range r.servers {
			link, err := server.Link()
			require.NoError(t, err)
			r.seats[i].links[n] = link
		}
		require.NoError(t, r.startClient(i))
	}
	return r
}

func (r *run) startClient(seat int) (err error) {
	b := briefing{ID: int(r.lastClient.Add(1)), Seat: seat, Seed: r.seed, Clock: r.clock}
	for _, link := range r.seats[seat].links {
		b.Addrs = append(b.Addrs, link.Addr())
	}
	r.seats[seat].process, err = startProcess(b, r.history)
	return err
}

func (r *run) runEpoch() {
	r.epoch++
	defer r.judgeEpoch() // also if the clients never calm down, since the history may say why
	r.awaitCalm()
	r.storm()
	r.awaitCalm()

	keys := slices.Concat(r.race(), r.valueKeys())
	time.Sleep(r.history.LastTrouble() + bound - r.clock.now()) // the copies have that long to agree
	r.inspect(keys)
	r.measure()
	r.collide()
	r.blackout()
}

// storm runs traffic through one plan of faults, and for a while after.
func (r *run) storm() {
	r.began, r.plan = r.clock.now(), planStorm(r.rng)
	sleepUntil := func(m history.Moment) { time.Sleep(r.began + m - r.clock.now()) }
	r.askEach(r.traffic)
	var faults errgroup.Group
	for _, f := range r.plan {
		faults.Go(func() error {
			sleepUntil(f.When.From)
			return r.inflict(f, infallible(func() { sleepUntil(f.When.To) }))
		})
	}
	require.NoError(r.t, faults.Wait())

	// The blackout needs this to have expired, and no restart of Redis to have lost it.
	r.call(0, history.Call{Op: history.Set, Key: r.shortLivedKey(), TTL: time.Second})
	expired := r.clock.now() + time.Second + history.ClockGrain
	_, err := r.seats[0].ask(r.traffic(0))
	require.NoError(r.t, err)
	time.Sleep(expired - bound - r.clock.now()) // the quiet spell makes up the rest
}

// traffic is the order that starts a seat's share of the storm.
func (r *run) traffic(seat int) order {
	o := order{Traffic: r.epoch, Began: r.began}
	for _, f := range r.plan {
		if f.Seat == seat && f.burstSets > 0 {
			o.Bursts = append(o.Bursts, burst{At: r.began + f.When.From, Node: f.Node, Sets: f.burstSets})
		}
	}
	return o
}

// awaitCalm stops the traffic, and waits until every client finds every node up and repaired.
func (r *run) awaitCalm() {
	for deadline := r.clock.now() + patience; ; time.Sleep(timeout / 4) {
		var unwell []client.NodeStatus
		for _, report := range r.askEach(func(int) order { return order{} }) {
			unwell = append(unwell, slices.DeleteFunc(report.Nodes, func(n client.NodeStatus) bool {
				return n.State == client.Up || n.State == client.Warming
			})...)
		}
		if len(unwell) == 0 {
			return
		}
		require.Less(r.t, r.clock.now(), deadline, "with no fault left, these are not repaired: %+v", unwell)
	}
}

func (r *run) askEach(orderFor func(seat int) order) []report {
	reports := make([]report, seats)
	var asking errgroup.Group
	for i, s := range r.seats {
		asking.Go(func() (err error) {
			reports[i], err = s.ask(orderFor(i))
			return err
		})
	}
	require.NoError(r.t, asking.Wait())
	return reports
}

func (r *run) call(seat int, c history.Call) history.Call {
	report, err := r.seats[seat].ask(order{Calls: []history.Call{c}})
	require.NoError(r.t, err)
	return report.Calls[0]
}

func (r *run) measure() {
	line := fmt.Sprintf("%5.0fs", r.clock.now().Seconds())
	for i, report := range r.askEach(func(int) order { return order{Measure: true} }) {
		id := r.seats[i].id
		r.usage[id] = append(r.usage[id], report.Usage)
		line += fmt.Sprintf(" | client %d: %v", id, report.Usage)
	}
	r.t.Log(line)
}

// judgeEpoch checks the history, shows the first violation of each rule, and forgets the rest.
func (r *run) judgeEpoch() {
	tl, calls := r.history.Take(r.clock.now())
	violations := r.verdict.Check(tl, calls)
	if len(violations) == 0 && !r.t.Failed() {
		return
	}
	r.t.Errorf("SOAK_SEED=%d, epoch %d: %d violations in %d calls. The faults, in seconds:\n%v", r.seed, r.epoch, len(violations), len(calls), tl)
	shown := make(map[history.Rule]bool)
	for _, v := range violations {
		if !shown[v.Rule] {
			shown[v.Rule] = true
			r.t.Errorf("%s\nThe key's homes: %v", v.Describe(calls), history.HomesOf(v.Call.Key, ringSize))
		}
	}
}
