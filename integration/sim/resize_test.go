package sim

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/integration/internal/workload"
	"github.com/twinring/twinring/internal/simnet"
)

// replacingMaster is scripted for a pool whose members want the joiner in the master's place. The move starts two seconds after the first does.
func replacingMaster(t *testing.T, test func(t *testing.T, p *pool)) {
	t.Helper()
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		p.share([]history.Node{master}, []history.Node{joiner})
		test(t, p)
	})
}

func inEachPhase(t *testing.T, test func(t *testing.T, p *pool, phase string)) {
	t.Helper()
	for _, phase := range movePhases() {
		t.Run(phase, func(t *testing.T) { replacingMaster(t, func(t *testing.T, p *pool) { test(t, p, phase) }) })
	}
}

func (p *pool) member(options ...func(*client.Config)) *process {
	return p.client(append(options, p.mover.wanting(p.mover.to, 2*bound))...)
}

func (p *pool) reach(phase string) {
	p.t.Helper()
	for began := time.Now(); !p.mover.hasSeen(phase); time.Sleep(timeout / 100) {
		require.Less(p.t, time.Since(began), patience, "the move never came to "+phase)
	}
}

func (p *pool) awaitMove() {
	p.t.Helper()
	p.awaitThat(func() bool { return p.mover.isAt(p.mover.to) })
}

type stopAt struct {
	slog.Handler
	phase   string
	arrive  func()
	release <-chan struct{}
}

func (s stopAt) Handle(ctx context.Context, r slog.Record) error {
	err := s.Handler.Handle(ctx, r)
	if workload.AttrsOf(r)["phase"] == s.phase {
		s.arrive()
		<-s.release
	}
	return err
}

// memberStoppingAt returns one that takes up a phase, and does not check in again until it is released. Its calls go on.
func (p *pool) memberStoppingAt(phase string) (c *process, arrived <-chan struct{}, release func()) {
	stopped, released := make(chan struct{}), make(chan struct{})
	c = p.client(p.mover.wanting(p.mover.to, 2*bound), func(cfg *client.Config) {
		cfg.Logger = slog.New(stopAt{cfg.Logger.Handler(), phase, sync.OnceFunc(func() { close(stopped) }), released})
	})
	release = sync.OnceFunc(func() { close(released) })
	p.t.Cleanup(release)
	return c, stopped, release
}

// pauseAt stops c's whole process just before its next request that contains text.
func (c *process) pauseAt(n history.Node, text string) {
	c.link(n).Trap(simnet.Trap{Text: text, Before: c.Pause})
}

func (c *process) increment() uint64 {
	c.pool.t.Helper()
	n, err := c.Cache.Increment(c.pool.t.Context(), key, 1)
	assert.NoError(c.pool.t, err)
	return n
}

func (c *process) lock() error {
	return c.Cache.Add(c.pool.t.Context(), &memcache.Item{Key: key, Value: []byte("held")})
}

func (p *pool) valueOn(n history.Node, key string) string {
	value, _, _ := p.memcached[n].Peek(key)
	return string(value)
}

func TestAMoveCorrectsWhatAJoinerHeldAndPurgesWhatANodeHasLost(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		to := []history.Node{master, joiner}
		p.share([]history.Node{master}, to)
		for i := range 40 {
			p.memcached[joiner].Connect().Step([]byte("set "+name("k", i)+" 0 0 3\r\nold\r\n"), nil)
		}
		a := p.member()
		a.putMany(20, "new")
		p.awaitMove()
		for i := range 40 {
			k, want := name("k", i), map[history.Node]string{master: "", joiner: ""}
			if i < 20 {
				want[history.HomeIn(to, k)] = "new"
			}
			assert.Equal(t, want, map[history.Node]string{master: p.valueOn(master, k), joiner: p.valueOn(joiner, k)}, k)
		}
	})
}

func TestAMoveOutlivesAClientInAnyPhaseAndFailsNoCall(t *testing.T) {
	inEachPhase(t, func(t *testing.T, p *pool, phase string) {
		a := p.member()
		doomed, arrived, release := p.memberStoppingAt(phase)
		a.set("0")
		var counted uint64
		counting := inBackground(func() {
			for ; !p.mover.isAt(p.mover.to) && p.net.Now() < patience; time.Sleep(timeout / 4) {
				began := time.Now()
				counted++
				assert.Equal(t, counted, a.increment())
				assert.Less(t, time.Since(began), bound)
			}
		})
		p.await(arrived)
		doomed.crash()
		release()
		p.awaitMove()
		p.await(counting)
	})
}

func TestAMoveOutlivesRedisInAnyPhase(t *testing.T) {
	for loss, prepare := range map[string]func(p *pool) (lose func()){
		"empty": func(p *pool) func() { return p.hosts[redis].Restart },
		"snapshot": func(p *pool) func() {
			load := p.redis.Snapshot()
			return func() { p.hosts[redis].Restart(); load() }
		},
	} {
		t.Run(loss, func(t *testing.T) {
			inEachPhase(t, func(t *testing.T, p *pool, phase string) {
				a, z := p.member(), p.member()
				a.set("old")
				lose := prepare(p)
				p.reach(phase)
				lose()
				z.set("new")
				p.awaitMove()
				assert.Equal(t, "new from master", p.member().read(), "a newcomer learns the lists")
				assert.Equal(t, "new", p.valueOn(joiner, key))
				assert.EqualValues(t, 2, a.Cache.Stats().Move.Epoch)
			})
		})
	}
}

// Redis forgets who is live, so a client that has yet to register again would be left behind.
func TestAMoveWaitsForClientsToRegisterWithARestartedRedis(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		p.member()
		_, arrived, _ := p.memberStoppingAt("join")
		p.await(arrived)
		p.hosts[redis].Restart()
		time.Sleep(memberLife - bound)
		assert.False(t, p.mover.hasSeen("copy"))
	})
}

func TestANewcomerToAnEmptyRedisTakesTheListsOfRunningClients(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		p.client(p.mover.wanting(p.mover.from, bound)).set("v")
		p.hosts[redis].Restart()
		assert.Equal(t, "v from master", p.member().read())
	})
}

func TestALoadThatSpansAMoveIsTheOnlyOneAndFillsTheNewHome(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a, z := p.member(), p.member()
		var loads atomic.Int64
		fetch := func(c *process) {
			_, err := c.Cache.Fetch(t.Context(), key, time.Hour, func(context.Context) ([]byte, error) {
				loads.Add(1)
				time.Sleep(7 * bound)
				return []byte("v"), nil
			})
			assert.NoError(t, err)
		}
		loaded := inBackground(func() { fetch(a) })
		time.Sleep(6 * bound)
		fetch(z)
		p.await(loaded)
		p.awaitMove()
		assert.EqualValues(t, 1, loads.Load())
		p.assertEverywhere("v")
	})
}

// The race on undoFill.
func TestAFillThatIsUndoneAfterAMoveHasCopiedItLeavesTheCopiesAlike(t *testing.T) {
	pausedFill := func(t *testing.T, p *pool, a *process, meanwhile func()) {
		t.Helper()
		a.pauseAt(backup, "cas "+key)
		fetched := inBackground(func() {
			_, err := a.Cache.Fetch(t.Context(), key, time.Hour, func(context.Context) ([]byte, error) { return []byte("v"), nil })
			assert.NoError(t, err)
		})
		meanwhile()
		require.Equal(t, "v", p.valueOn(joiner, key))
		a.Resume()
		p.await(fetched)
		p.awaitMove()
		p.awaitCalm()
		p.assertEverywhere(p.valueOn(joiner, key))
	}
	t.Run("paused in the copy", func(t *testing.T) {
		replacingMaster(t, func(t *testing.T, p *pool) {
			members, sweeper := []*process{p.member(), p.member()}, make(chan int, 2)
			for i, c := range members {
				c.link(master).Trap(simnet.Trap{Text: "metadump", Before: func() { c.Pause(); sweeper <- i }})
			}
			i := <-sweeper
			a, z := members[1-i], members[i]
			pausedFill(t, p, a, func() {
				time.Sleep(failover.ReservationLife)
				z.Resume()
				time.Sleep(2 * bound)
			})
		})
	})
	t.Run("paused throughout", func(t *testing.T) {
		replacingMaster(t, func(t *testing.T, p *pool) {
			a := p.member()
			p.member()
			pausedFill(t, p, a, p.awaitMove)
		})
	})
}

// growSoThatKeyMoves adds a master, in the place that makes it key's home.
func (p *pool) growSoThatKeyMoves() {
	to := []history.Node{master, joiner}
	if history.HomeIn(to, key) == master {
		to[0], to[1] = joiner, master
	}
	p.share([]history.Node{master}, to)
}

func TestAReadThatIsSlowerThanAMoveDoesNotMiss(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		p.growSoThatKeyMoves()
		a := p.member()
		a.set("v")
		time.Sleep(bound)
		asking, ask := a.hold(master, "gets "+key)
		read := inBackground(func() { assert.Equal(t, "v from master", a.read()) })
		p.await(asking)
		p.awaitMove()
		ask()
		p.await(read)
	})
}

// The race on onlyStandbyHas.
func TestAValueThatOnlyTheNewHomeKeptReachesTheMirrorsAfterTheSwitch(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a := p.member()
		_, ready, release := p.memberStoppingAt("ready")
		a.set("v")
		p.await(ready)
		time.Sleep(bound)
		p.redis.Evict(recordPrefix + key)
		p.restart(master)
		p.restart(backup)
		p.awaitThat(func() bool { return a.status(master).State == client.Up && a.status(backup).State == client.Up })
		time.Sleep(bound)
		release()
		p.awaitMove()
		time.Sleep(5 * bound)
		p.assertEverywhere("v")
	})
}

func TestAWriteThatOnlyTheNewHomeTookIsNotAcknowledged(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a, ready, release := p.memberStoppingAt("ready")
		a.set("old")
		p.await(ready)
		a.lose(master, backup, redis)
		assert.ErrorIs(t, a.trySet("new"), client.ErrOutcomeUnknown)
		for _, n := range p.nodes() {
			a.link(n).Heal()
		}
		release()
		p.awaitMove()
		p.assertEverywhere("old")
	})
}

func TestAClientThatCannotReachANewNodeHoldsTheMoveUpAndSaysSo(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a, z := p.member(), p.member(withoutSweeps)
		p.reach("join")
		z.link(joiner).Cut()
		time.Sleep(patience / 2)
		lists, err := a.Cache.Admin().SharedLists(t.Context())
		require.NoError(t, err)
		assert.Equal(t, "ready", lists.Phase)
		require.Len(t, lists.WaitingFor, 1)
		assert.Contains(t, lists.WaitingFor[0], "has not acknowledged this phase: master-1 is down")
		z.link(joiner).Heal()
		p.awaitMove()
	})
}

func TestAFixedClientThatStartsDuringTheCopyCallsTheMoveOff(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a := p.member()
		_, ready, release := p.memberStoppingAt("ready")
		a.set("old")
		p.await(ready)
		fixed := p.client()
		fixed.set("new")
		fixed.close()
		release()
		time.Sleep(2*time.Minute - bound)
		assert.False(t, p.mover.hasSeen("switch"))
		p.awaitMove()
		assert.Equal(t, "new from master", a.read())
	})
}

func TestANodeThatHasLeftIsForgotten(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a := p.member()
		p.kill(master)
		a.putMany(10, "v")
		p.awaitMove()
		p.awaitCalm()
		assert.NotContains(t, p.askRedis("keys", "*")+p.askRedis("hkeys", "twinring:j1:{twinring}:summary"), "master-0")
		assert.Equal(t, "master-1", a.Cache.Stats().Nodes[0].Name)
		assert.Equal(t, "v", p.valueOn(joiner, name("k", 9)))
	})
}

func TestAnIdleMemberCostsRedisLittle(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		var traffic atomic.Int64
		p.client(countingRedis(&traffic), p.mover.wanting(p.mover.from, bound))
		time.Sleep(idleAfter)
		traffic.Store(0)
		time.Sleep(time.Minute)
		assert.Less(t, traffic.Load(), int64(60_000))
	})
}

func TestAMoveWaitsForClientsToRegisterAfterAnOutageOfRedis(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a, z := p.member(), p.member()
		p.reach("join")
		a.lose(redis)
		z.lose(redis)
		time.Sleep(memberLife + 2*bound)
		a.link(redis).Heal()
		time.Sleep(memberLife - 2*bound)
		assert.False(t, p.mover.hasSeen("hold"))
	})
}

func TestANewcomerTakesTheListsOfIdleClientsThoughRedisLostThemUnnoticed(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		p.client(p.mover.wanting(p.mover.from, bound)).set("v")
		time.Sleep(timeout)
		p.askRedis("del", membersKey)
		assert.Equal(t, "v from master", p.member().read())
	})
}

func TestSteadyWorkDoesNotStarveAMove(t *testing.T) {
	steadily := func(p *pool, every time.Duration, work func(i int)) {
		var running sync.WaitGroup
		for i := 0; !p.mover.isAt(p.mover.to) && p.net.Now() < movesWithin; i++ {
			running.Go(func() { work(i) })
			time.Sleep(every)
		}
		running.Wait()
		lists, err := p.seats[0].client().Cache.Admin().SharedLists(p.t.Context())
		assert.True(p.t, p.mover.isAt(p.mover.to), "%+v, %v", lists, err)
	}
	t.Run("slow loads", func(t *testing.T) {
		replacingMaster(t, func(t *testing.T, p *pool) {
			a := p.member()
			steadily(p, timeout/2, func(i int) {
				_, err := a.Cache.Fetch(t.Context(), name("k", i), time.Hour, func(context.Context) ([]byte, error) {
					time.Sleep(3 * timeout)
					return nil, nil
				})
				assert.NoError(t, err)
			})
		})
	})
	t.Run("writes that a dead node misses", func(t *testing.T) {
		replacingMaster(t, func(t *testing.T, p *pool) {
			a := p.member()
			p.kill(master)
			a.link(redis).SetDelay(timeout / 10)
			steadily(p, timeout/10, func(i int) { assert.NoError(t, a.put(name("k", i%50), nil)) })
		})
	})
	t.Run("writes that the old home keeps missing", func(t *testing.T) {
		replacingMaster(t, func(t *testing.T, p *pool) {
			p.member()
			z := p.member(withoutSweeps)
			z.lose(master)
			steadily(p, timeout/4, func(i int) { assert.NoError(t, z.put(name("k", i), nil)) })
		})
	})
}

func TestNoHoldStartsWhileAClientThatWasReadyIsSilent(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		doomed := p.member()
		_, ready, release := p.memberStoppingAt("ready")
		p.await(ready)
		time.Sleep(bound)
		doomed.crash()
		time.Sleep(bound)
		release()
		time.Sleep(memberLife / 2)
		assert.False(t, p.mover.hasSeen("hold"))
		p.awaitMove()
	})
}

func TestANewHomeThatTookAWriteAnswersThoughItsWriterCannotSettle(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a, z := p.member(), p.member()
		_, ready, release := p.memberStoppingAt("ready")
		p.await(ready)
		time.Sleep(bound)
		a.set("a")
		z.set("z")
		a.lose(backup)
		time.Sleep(2 * timeout)
		assert.Zero(t, a.Cache.Stats().Nodes[1].Pending, "the joiner has missed nothing")
		release()
		p.awaitMove()
		assert.Equal(t, "z from master", a.read())
	})
}

func TestASlowWriteLeavesACopyInTheNewHomeToARepair(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a := p.member()
		_, ready, _ := p.memberStoppingAt("ready")
		a.set("old")
		p.await(ready)
		time.Sleep(bound)
		a.link(backup).Trap(simnet.Trap{Text: "ms " + key, LateReply: timeout * 9 / 10})
		a.link(redis).Trap(simnet.Trap{Text: key, Before: func() {
			time.Sleep(timeout / 10)
			p.memcached[joiner].Connect().Step([]byte("set "+key+" 0 0 3\r\nold\r\n"), nil) // as the copy did, whose notice is still there
		}})
		a.stall(master, "ms "+key)
		a.set("new")
		assert.Equal(t, 1, a.Cache.Stats().Nodes[1].Pending)
		p.awaitThat(func() bool { return p.valueOn(joiner, key) == "new" })
	})
}
