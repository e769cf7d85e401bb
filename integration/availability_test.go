package integration

import (
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/testcluster"
	"github.com/twinring/twinring/internal/tier"
)

func TestLosingAnyOneNodeFailsNoCallOf64Callers(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*server) error{"killed": (*server).Kill, "frozen": (*server).Freeze} {
		t.Run(name, func(t *testing.T) {
			p := start(t, testcluster.Standard()).busy()
			c := p.client()
			var rounds atomic.Int64
			stop := inBackground(t, 64, func(i, round int) {
				key, value := fmt.Sprint("k", i, ":", round%4), strconv.Itoa(round)
				c.set(key, value)
				assert.Equal(t, value, c.value(key))
				if round%3 == 0 {
					assert.NoError(t, c.Delete(t.Context(), key))
					assert.Equal(t, miss, c.value(key))
				}
				rounds.Add(1)
			})
			carryOn := func() {
				goal := rounds.Load() + 200
				require.True(t, waitFor(func() bool { return rounds.Load() > goal || t.Failed() }))
			}
			for i, node := range c.Stats().Nodes {
				s := p.Servers()[i]
				carryOn()
				require.NoError(t, fault(s))
				c.await(node.Name, client.Down)
				carryOn()
				if p.thaw(s); name == "killed" {
					p.restart(s)
				}
				c.await(node.Name, client.Up, client.Warming)
			}
			stop()
		})
	}
}

func TestEachTierAnswersInTurnAndThenAnOutageIsNotAMiss(t *testing.T) {
	p := single(t)
	c := p.client()
	c.set("k", "v")
	for i, want := range []string{"v from master", "v from backup", "v from redis"} {
		assert.Equal(t, want, c.read("k"))
		assert.Equal(t, miss, c.read("absent"))
		require.NoError(t, c.Ping(t.Context()))
		p.kill(p.Servers()[i])
	}
	assert.Equal(t, "unavailable", c.read("k"))
	assert.Equal(t, "unavailable", c.read("absent"))
	require.ErrorIs(t, errorOf(c.GetMulti(t.Context(), []string{"k"})), client.ErrUnavailable)
	require.ErrorIs(t, c.Ping(t.Context()), client.ErrUnavailable)
}

func TestAHealthyMastersMissIsFinal(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client()
		require.NoError(t, p.Plain(p.B).Set(item("k", "v", 0)))
		assert.Equal(t, miss, c.read("k"))
		p.kill(p.M)
		assert.Equal(t, "v from backup", c.read("k"))
	})
}

func TestWritesSucceedUnderEveryCombinationThatLeavesThemATier(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		together(8, func(down int) {
			c, key, ctx := p.linked(), fmt.Sprint("k", down), t.Context()
			c.set(key, "old")
			assert.True(t, waitFor(c.calm))
			before := c.Stats().Nodes
			for i, s := range p.Servers() {
				if down>>i&1 == 1 {
					c.cut(s)
				}
			}
			_ = c.Ping(ctx)
			unless := func(impossible bool, err error) {
				if impossible {
					assert.ErrorIs(t, err, client.ErrUnavailable, "down: %03b", down)
					return
				}
				assert.NoError(t, err, "down: %03b", down)
			}
			unless(down == 7, c.Set(ctx, item(key, "new", 0)))
			for i, node := range c.Stats().Nodes {
				missed := down>>i&1 == 1
				assert.Equal(t, missed && down != 7, node.MissedWrites > before[i].MissedWrites, "%s, down: %03b", node.Name, down)
				assert.Equal(t, missed, p.holds(p.Servers()[i], key) != "new", "%s, down: %03b", node.Name, down)
			}
			unless(down&3 == 3, c.Touch(ctx, key, 600))
			unless(down == 7, c.Delete(ctx, key))
		})
	})
}

func TestAFrozenNodeCostsEachCallerOneTimeoutAndFewSockets(t *testing.T) {
	p := start(t, testcluster.Standard()).busy()
	tp := newTap(t)
	c, keys := p.client(tp.install), names(200)
	c.setAll(keys, "v")
	onFrozen := p.inspect(p.M, keys...)
	p.freeze(p.M)

	var slowOnFrozen, slowElsewhere atomic.Int64
	stop := inBackground(t, len(keys), func(i, _ int) {
		if took(func() { assert.Equal(t, "v", c.value(keys[i])) }) < timeout*9/10 {
			return
		}
		if onFrozen[i].value == miss {
			slowElsewhere.Add(1)
		} else {
			slowOnFrozen.Add(1)
		}
	})
	c.await("master-0", client.Down)
	// Its port still accepts connections, which must not pass for recovery.
	throughout(2*bound, func() { require.Equal(t, client.Down, c.node("master-0").State) })
	p.thaw(p.M)
	c.await("master-0", client.Up)
	stop()

	// A stall of this machine slows the callers of both nodes alike.
	assert.LessOrEqual(t, slowOnFrozen.Load()-slowElsewhere.Load(), int64(len(keys)*3/4))
	// A busy machine makes every server look far away, and a far one gets a connection for each batch in flight.
	_, most := tp.connections()
	assert.LessOrEqual(t, most, batch.MaxBatches+tier.DialPatience, "the batches, and the probes' dials")
	assert.Equal(t, map[string]int{"v from master": len(keys)}, c.tally(keys, (*caller).read))
}

// Each verb has a client of its own, so that one restart serves them all. A second
// could kill the node while a client is still dialling it, which is a real fault.
func TestDeadIdleConnectionsCauseNoErrorAndNoFailover(t *testing.T) {
	p := single(t).busy()
	var log logbook
	callers, items := make(map[string]*caller), make(map[string]*memcache.Item)
	for verb := range p.client().writes() {
		callers[verb], items[verb] = p.linked(log.install), item(verb, "2", 0)
		callers[verb].setAll(names(100), "1") // opens several connections
	}
	for _, c := range callers {
		c.awaitCalm()
	}
	for verb, c := range callers {
		if verb != "add" {
			c.set(verb, "1")
			items[verb].CasID = c.get(verb).CasID
		}
	}
	p.restart(p.B)
	for verb, c := range callers {
		require.NoError(t, c.writes()[verb](items[verb]), verb)
		assert.Equal(t, c.value(verb) == miss, verb == "delete")
	}

	for _, c := range callers {
		c.awaitCalm()
	}
	p.restart(p.M)
	n, err := callers["incr"].Increment(t.Context(), "incr", 1)
	require.NoError(t, err)
	assert.EqualValues(t, 3, n)
	assert.Zero(t, log.count(`is down" node=master`)+log.count(`is down" node=backup`), log.String())
}

func TestGetMultiFallsThroughInBatchesForTheUnansweredKeysOnly(t *testing.T) {
	p := start(t, testcluster.Options{Masters: 2, Backups: 1, Redis: true})
	keys := names(200)
	writer := p.client()
	writer.setAll(keys, "v")
	require.NoError(t, writer.Close())
	lost := p.stats(p.M)["curr_items"]
	tp := newTap(t)
	c := p.client(tp.install)
	sources := func() (map[client.Source]int, error) {
		results, err := c.GetMulti(t.Context(), keys)
		counts := make(map[client.Source]int)
		for _, r := range results {
			assert.Equal(t, "v", string(r.Value))
			counts[r.Source]++
		}
		return counts, err
	}

	p.kill(p.M)
	before, sentBefore := p.stats(p.B)["cmd_get"], tp.sent(p.B, "gets")
	got, err := sources()
	require.NoError(t, err)
	assert.Equal(t, map[client.Source]int{client.Master: len(keys) - lost, client.Backup: lost}, got)
	assert.Equal(t, lost, p.stats(p.B)["cmd_get"]-before)
	assert.Equal(t, 1, tp.sent(p.B, "gets")-sentBefore)

	p.kill(p.B)
	got, err = sources()
	require.NoError(t, err)
	assert.Equal(t, map[client.Source]int{client.Master: len(keys) - lost, client.Redis: lost}, got)

	p.kill(p.Redis)
	got, err = sources()
	require.ErrorIs(t, err, client.ErrUnavailable)
	assert.Equal(t, map[client.Source]int{client.Master: len(keys) - lost}, got)
}

func TestTheBackupAndRedisAreEachOptional(t *testing.T) {
	for want, opts := range map[string]testcluster.Options{
		"v from backup": {Masters: 1, Backups: 1},
		"v from redis":  {Masters: 1, Redis: true},
		"unavailable":   {Masters: 1},
	} {
		t.Run(want, func(t *testing.T) {
			simulatedWith(t, opts, func(t *testing.T, p *pool) {
				c := p.linked()
				c.set("k", "v")
				c.set("changed", "old")
				assert.Equal(t, "v from master", c.read("k"))
				c.cut(p.M)
				assert.Equal(t, want, c.read("k"))
				err := c.Set(t.Context(), item("changed", "new", 0))
				c.heal(p.M)
				if want == "unavailable" {
					require.ErrorIs(t, err, client.ErrUnavailable)
					c.awaitCalm()
				} else {
					require.NoError(t, err)
					c.readsOnly("changed", "new", miss) // Redis never refills a ring
				}
				assert.Equal(t, "v from master", c.read("k"))
			})
		})
	}
}

func TestAClientStartsWithEveryServerDownAndFindsThemLater(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		p.kill(p.M, p.Redis)
		p.freeze(p.B)
		var c *caller
		assert.Less(t, took(func() { c = p.client() }), bound)
		assert.Equal(t, "unavailable", c.read("k"))
		require.ErrorIs(t, c.Set(t.Context(), item("k", "v", 0)), client.ErrUnavailable)
		p.restart(p.M)
		p.restart(p.Redis)
		p.thaw(p.B)
		c.awaitCalm()
		c.set("k", "v")
		assert.Equal(t, []string{"v", "v", "v"}, p.copies("k"))
	})
}

func TestDeleteReportsAMissExactlyWhenGetWould(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c, other := p.client(), p.client(func(cfg *client.Config) { cfg.Observer = true })
		const situations = 3
		// A key's bits say which tiers hold it.
		for held := range 8 * situations {
			other.set(strconv.Itoa(held), "v")
		}
		require.NoError(t, other.Close())
		for held := range 8 * situations {
			key := strconv.Itoa(held)
			for i, s := range []*server{p.M, p.B} {
				if held>>i&1 == 0 {
					require.NoError(t, p.Plain(s).Delete(key))
				}
			}
			if held&4 == 0 {
				require.NoError(t, p.rdb.Del(t.Context(), recordPrefix+key).Err())
			}
		}
		for situation, readable := range [situations]int{0b001, 0b110, 0b100} {
			for held := range 8 {
				key := strconv.Itoa(8*situation + held)
				missing := held&readable == 0
				assert.Equal(t, missing, c.read(key) == miss, "situation %d, held %03b", situation, held)
				err := c.Delete(t.Context(), key)
				assert.Equal(t, missing, errors.Is(err, memcache.ErrCacheMiss), "situation %d, held %03b", situation, held)
				assert.Equal(t, missing, err != nil)
				assert.Equal(t, miss, c.read(key))
			}
			p.kill(p.Servers()[situation])
		}
	})
}

func TestAPausedClientTakesNoHealthyNodeOut(t *testing.T) {
	p := single(t)
	var log logbook
	tp := newTap(t)
	c := p.client(tp.install, log.install)
	pause := func() { time.Sleep(2 * timeout) } // as a process does that gets no CPU
	c.set("k", "v")
	c.awaitCalm()
	tp.before(p.M, "gets k", pause)
	assert.Equal(t, "v from master", c.read("k"))
	for _, s := range p.Servers() {
		tp.before(s, "paused", pause)
		c.set("k", "paused")
		assert.Equal(t, "paused from master", c.read("k"))
	}
	assert.Zero(t, log.count("is down"), log.String())
}

// This runs on virtual time, since its megabytes would starve the tests beside it.
func TestAnOverloadedClientQueuesAndTakesNoNodeOut(t *testing.T) {
	simulated(t, overload)
}

func overload(t *testing.T, p *pool) {
	var log logbook
	c := p.linked(log.install)
	// Slow links make the wait in the queues many times the timeout.
	for _, link := range c.links {
		link.SetDelay(timeout / 5)
	}
	value, began := string(make([]byte, 33<<10)), time.Now()
	together(200, func(i int) { c.set(strconv.Itoa(i), value) })
	assert.Greater(t, time.Since(began), 2*timeout)
	assert.Zero(t, log.count("is down"), log.String())
}
