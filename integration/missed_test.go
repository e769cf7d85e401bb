package integration

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

// observer makes a client that leaves the repairs to others.
func observer(cfg *client.Config) { cfg.Observer = true }

// prime and change are the writes before and during a fault.
func (c *caller) prime() {
	c.setAll([]string{"set", "deleted", "touched", "kept"}, "old")
	c.awaitCalm()
}

func (c *caller) change() {
	c.setFor("set", "new", 600)
	c.remove("deleted")
	c.set("created", "new")
	assert.NoError(c.t, c.Touch(c.t.Context(), "touched", 600))
}

// seesChanges reads until all repairs are over, and must never see the past.
func (c *caller) seesChanges() {
	c.t.Helper()
	require.True(c.t, waitFor(func() bool {
		calm := c.calm()
		for key, want := range map[string]string{"set": "new", "deleted": miss, "created": "new", "kept": "old"} {
			require.Equal(c.t, want, c.value(key), "%s while %+v", key, c.Stats().Nodes)
		}
		return calm
	}))
}

func (p *pool) awaitChangesEverywhere() {
	p.t.Helper()
	p.awaitEverywhere("set", "new")
	p.awaitEverywhere("deleted", miss)
	p.awaitEverywhere("created", "new")
	for _, s := range []*server{p.M, p.B} {
		for _, key := range []string{"set", "touched"} {
			assert.True(p.t, waitFor(func() bool { return p.inspect(s, key)[0].ttl > 0 }), "%s never expires", key)
			assert.InDelta(p.t, 570, p.inspect(s, key)[0].ttl, 32, key)
		}
	}
}

func TestAReturningServerIsRepairedAndNeverServesThePast(t *testing.T) {
	eachTier(t, func(t *testing.T, name string) {
		p := single(t)
		c, s := p.linked(), p.named(name)
		c.prime()
		c.cut(s)
		c.change()
		require.Equal(t, "old", p.holds(s, "deleted"))
		c.heal(s)
		c.seesChanges()
		p.awaitChangesEverywhere()
		p.killBefore(s)
		assert.Equal(t, "new from "+c.node(name).Tier.String(), c.read("set"))
		assert.Equal(t, miss, c.read("deleted"))
	})
}

func TestAServerThatReturnsAsTheOthersDieStillServesNoDeletedValue(t *testing.T) {
	eachTier(t, func(t *testing.T, name string) {
		simulated(t, func(t *testing.T, p *pool) {
			c, s := p.linked(), p.named(name)
			c.prime()
			c.cut(s)
			c.change()
			for _, other := range p.Servers() {
				if other != s {
					p.kill(other)
				}
			}
			c.heal(s)
			require.True(t, waitFor(func() bool {
				repaired := c.node(name).State == client.Up
				require.Contains(t, []string{miss, "unavailable"}, c.read("deleted"))
				require.Contains(t, []string{miss, "unavailable"}, c.read("set"))
				return repaired
			}))
			assert.Equal(t, miss, p.holds(s, "deleted"))
			assert.Equal(t, "old", c.value("kept"))
		})
	})
}

func TestALateReaderRepairsWhatAWriterLeftBehind(t *testing.T) {
	for name, exit := range map[string]func(*pool, *caller){
		"closed":  func(p *pool, a *caller) { assert.NoError(p.t, a.Close()) },
		"crashed": func(p *pool, a *caller) { a.cut(p.Servers()...) },
	} {
		t.Run(name, func(t *testing.T) {
			simulated(t, func(t *testing.T, p *pool) {
				a := p.linked()
				a.prime()
				a.cut(p.M)
				a.change()
				exit(p, a)
				require.Equal(t, "old", p.holds(p.M, "set"))
				z := p.client()
				z.seesChanges()
				assert.Equal(t, "new from master", z.read("set"))
				p.awaitChangesEverywhere()
			})
		})
	}
}

func TestAReaderThatWasIdleThroughTheOutageCatchesUpWithinTheBound(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		a, z := p.linked(), p.linked()
		a.prime()
		a.cut(p.M)
		z.cut(p.M)
		a.change()
		a.cut(p.Servers()...)
		z.heal(p.M)
		// A survey can fall between the writes, so wait for the last that a read shows.
		assert.Less(t, took(func() { awaitEqual(t, "new", func() string { return z.value("created") }) }), bound)
		z.seesChanges()
		p.awaitChangesEverywhere()
	})
}

func TestOneSidedCutsMoveNoKeyAndNoReaderGoesBack(t *testing.T) {
	p := start(t, testcluster.Options{Masters: 2, Backups: 1, Redis: true})
	a, z := p.linked(), p.client()
	a.set("k", "0")
	home, other, name := p.Master[0], p.Master[1], "master-0"
	if p.holds(home, "k") == miss {
		home, other, name = other, home, "master-1"
	}
	for round := 1; round <= 11; round++ {
		want := strconv.Itoa(round)
		if round%2 == 0 { // a third cut would have the node held out for flapping
			a = p.linked()
		}
		a.cut(home)
		a.set("k", want)
		assert.Less(t, took(func() { awaitEqual(t, want, func() string { return z.value("k") }) }), bound)
		a.heal(home)
		require.True(t, waitFor(func() bool {
			require.Equal(t, want, z.value("k"))
			require.Equal(t, want, a.value("k"))
			return a.node(name).State != client.Down
		}))
	}
	a.readsOnly("k", "11")
	z.readsOnly("k", "11")
	assert.Equal(t, "11", p.holds(home, "k"))
	assert.Zero(t, p.stats(other)["cmd_set"])
}

func TestWritesThatRunWhenAServerThawsDoNotReplaceLaterOnes(t *testing.T) {
	eachTier(t, func(t *testing.T, name string) {
		p := single(t)
		c, s, keys := p.client(), p.named(name), names(8)
		c.setAll(keys, "old")
		p.freeze(s)
		c.setAll(keys, "late")
		c.setAll(keys[:4], "new")
		c.remove("k4")
		p.thaw(s)
		c.await(name, client.Repairing, client.Up)
		c.set("k5", "new")
		c.remove("k6")
		for key, want := range map[string]string{"k0": "new", "k3": "new", "k4": miss, "k5": "new", "k6": miss, "k7": "late"} {
			c.readsOnly(key, want)
			p.awaitEverywhere(key, want)
		}
	})
}

func TestAWriteThatLandsAfterAGoodProbeAndANewerWriteIsUndone(t *testing.T) {
	for _, newer := range []string{"new", miss} {
		t.Run(newer, func(t *testing.T) {
			simulated(t, func(t *testing.T, p *pool) {
				tp := newTap(t)
				a := p.client(tp.install)
				late := tp.swallow(p.M, "ms k")
				a.set("k", "late")
				a.await("master-0", client.Repairing)
				a.write("k", newer)
				require.Regexp(t, "^HD ", p.raw(p.M, <-late))
				z := p.client()
				defer inBackground(t, 1, func(int, int) { assert.Equal(t, newer, z.value("k")) })()
				a.readsOnly("k", newer)
				p.awaitEverywhere("k", newer)
			})
		})
	}
}

func TestALateAddDoesNotUndoALaterDelete(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		tp := newTap(t)
		c := p.client(tp.install)
		late := tp.swallow(p.M, "add k")
		require.ErrorIs(t, c.add("k", "late", 0), client.ErrOutcomeUnknown)
		c.await("master-0", client.Repairing, client.Up)
		c.remove("k")
		time.Sleep(bound / 2) // later than an ordinary write is settled
		require.Equal(t, "STORED\r\n", p.raw(p.M, <-late))
		// The add may count as the later of the two, so long as every tier says so.
		c.awaitCalm()
		p.awaitEverywhere("k", c.value("k"))
	})
}

func TestOverlappingFaultsLeaveNoOldValueInAnyTier(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.linked()
		c.setAll([]string{"both", "master", "backup"}, "1")
		c.cut(p.M)
		c.set("master", "2")
		c.set("both", "2")
		c.cut(p.B)
		c.set("both", "3")
		c.set("backup", "2")
		assert.Equal(t, "3 from redis", c.read("both"))

		c.heal(p.M)
		require.True(t, waitFor(func() bool {
			repaired := c.node("master-0").State == client.Up
			require.Contains(t, []string{"3", miss}, c.value("both"))
			require.Contains(t, []string{"2", miss}, c.value("master"))
			return repaired
		}))
		c.heal(p.B)
		c.readsOnly("both", "3", miss)
		p.kill(p.M)
		for key, latest := range map[string]string{"both": "3", "master": "2", "backup": "2"} {
			assert.Contains(t, []string{latest, miss}, c.value(key), key)
		}
	})
}

func TestFaultsThatFollowEachOtherLoseNoWrite(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.linked()
		for round, s := range []*server{p.M, p.B, p.Redis, p.M} {
			value := fmt.Sprint("v", round)
			c.cut(s)
			c.set("k", value)
			c.heal(s)
			c.readsOnly("k", value)
			assert.Equal(t, []string{value, value, value}, p.copies("k"))
		}
	})
}

func TestTwoClientsCutFromDifferentRingsLeaveNoOldValue(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		a, z := p.linked(), p.linked()
		a.set("k", "old")
		a.lose(p.M, "master-0")
		z.lose(p.B, "backup-0")
		a.set("k", "a")
		z.set("k", "z")
		a.heal(p.M)
		z.heal(p.B)
		z.readsOnly("k", "z", miss)
		a.readsOnly("k", "z", miss)
		assert.Subset(t, []string{"z", miss}, p.copies("k"))
	})
}

func TestAClientWithoutRedisLeavesOthersMissedWritesAlone(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		a, z := p.linked(), p.linked()
		a.set("k", "old")
		a.awaitCalm()
		const lock = "twinring:j1:{twinring}:lock:backup-0" // so that the entry is there for long enough
		require.NoError(t, p.PlainRedis().Set(t.Context(), lock, "another", 0).Err())
		z.lose(p.M, "master-0")
		a.lose(p.M, "master-0")
		a.lose(p.B, "backup-0")
		a.set("k", "new")

		// z learns that the backup missed the write, but not that the master did.
		awaitEqual(t, 1, func() int { return z.node("backup-0").Pending })
		throughout(2*timeout, func() { require.Equal(t, "new from redis", z.read("k")) })
		z.lose(p.B, "backup-0")
		z.lose(p.Redis, "redis")
		require.NoError(t, p.Plain(p.B).Delete("k")) // as a repair with no clean source does
		z.heal(p.M)
		z.await("master-0", client.Up, client.Repairing)
		z.heal(p.B)
		z.await("backup-0", client.Up, client.Repairing)
		throughout(2*bound, func() { require.Equal(t, miss, p.holds(p.B, "k")) })

		require.NoError(t, p.PlainRedis().Del(t.Context(), lock).Err())
		z.heal(p.Redis)
		a.heal(p.M, p.B)
		a.readsOnly("k", "new", miss)
		z.awaitCalm()
		assert.Subset(t, []string{"new", miss}, p.copies("k"))
	})
}

func TestRepairWorkDoesNotMultiplyWithClients(t *testing.T) {
	p := single(t).busy()
	a, keys := p.linked(), names(1000)
	clients := make([]*caller, 8)
	for i := range clients {
		clients[i] = p.linked()
		clients[i].cut(p.M)
	}
	a.setAll(keys, "old")
	a.lose(p.M, "master-0")
	a.setAll(keys, "new")
	require.NoError(t, a.Close())
	before := p.stats(p.M)["cmd_get"]
	for _, c := range clients {
		awaitEqual(t, len(keys), func() int { return c.node("master-0").Pending })
	}
	for _, c := range clients {
		c.heal(p.M)
	}
	for _, c := range clients {
		c.awaitCalm()
	}
	stats := p.stats(p.M)
	assert.Equal(t, len(keys), stats["cas_hits"])
	assert.Less(t, stats["cmd_get"]-before, len(clients)*len(keys)/2, "each key was looked at by most clients")
	assert.Equal(t, map[string]int{"new from master": len(keys)}, clients[0].tally(keys, (*caller).read))
}

func TestABacklogTooLongToListServesNoOldValue(t *testing.T) {
	p := single(t).busy()
	a, keys := p.linked(), names(5000)
	a.setAll(keys, "old")
	a.lose(p.M, "master-0")
	a.setAll(keys, "new")
	require.NoError(t, a.Close())
	z := p.client()
	assert.Equal(t, map[string]int{"new": len(keys)}, z.tally(keys, (*caller).value))
	z.readsOnly("k4999", "new")
	assert.Equal(t, map[string]int{"new from master": len(keys)}, z.tally(keys, (*caller).read))
}

func TestCloseWarnsOfMissedWritesThatNobodyElseKnows(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		var log logbook
		c := p.linked(log.install)
		c.cut(p.B, p.Redis)
		c.remove("k")
		require.NoError(t, c.Close())
		assert.Contains(t, log.String(), `no other client knows of" node=backup-0 keys=1`)
		assert.Contains(t, log.String(), `no other client knows of" node=redis keys=1`)
	})
}
