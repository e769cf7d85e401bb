package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
)

func smallJournal(cfg *client.Config) { cfg.JournalLimit = 20 }

// overflow has the named server miss more deletes than a small journal holds.
func (p *pool) overflow(a *caller, name string) (deleted []string) {
	deleted = names(100)
	a.setAll(deleted, "old")
	a.set("kept", "v")
	a.awaitCalm()
	a.lose(p.named(name), name)
	forEach(deleted, a.remove)
	assert.Positive(p.t, a.node(name).Overflows)
	a.heal(p.named(name))
	return deleted
}

func (c *caller) missesAll(keys []string) {
	c.t.Helper()
	assert.Equal(c.t, map[string]int{miss: len(keys)}, c.tally(keys, (*caller).read))
}

func TestAnOverflowedNodeStaysOutUntilItIsEmptied(t *testing.T) {
	t.Parallel()
	for name, empty := range map[string]func(*pool){
		"restart": func(p *pool) { p.restart(p.M) },
		"readmit": func(p *pool) { require.NoError(p.t, p.client(observer).Admin().Readmit(p.t.Context(), "master-0")) },
	} {
		t.Run(name, func(t *testing.T) {
			p := single(t)
			var log logbook
			a := p.linked(smallJournal, log.install)
			deleted := p.overflow(a, "master-0")
			clients := []*caller{a, p.client(smallJournal)}
			for _, c := range clients {
				c.await("master-0", client.Overflowed)
				throughout(bound/2, func() { require.Equal(t, "v from backup", c.read("kept")) })
				c.missesAll(deleted)
			}
			assert.Equal(t, 1, log.count(`ERROR msg="twinring: node is overflowed"`))
			assert.Equal(t, "v", p.holds(p.M, "kept"), "it was flushed unasked")

			empty(p)
			for _, c := range clients {
				c.readsOnly("kept", "v")
				assert.Equal(t, "v from master", c.read("kept"))
				c.missesAll(deleted)
			}
		})
	}
}

func TestFlushOnOverflowEmptiesTheServerUnasked(t *testing.T) {
	eachTier(t, func(t *testing.T, name string) {
		simulated(t, func(t *testing.T, p *pool) {
			// Redis needs no permission.
			a := p.linked(smallJournal, func(cfg *client.Config) { cfg.FlushOnOverflow = name != "redis" })
			deleted := p.overflow(a, name)
			a.readsOnly("kept", "v")
			p.killBefore(p.named(name))
			a.missesAll(deleted)
		})
	})
}

func TestAnOverflowedBackupIsNotReadEvenWhenTheMasterDies(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		a := p.linked(smallJournal)
		deleted := p.overflow(a, "backup-0")
		require.NoError(t, a.Close())
		p.restart(p.M)
		z := p.client()
		z.missesAll(deleted)
		assert.Zero(t, p.stats(p.M)["curr_items"], "a deleted value was copied back")
		p.kill(p.M)
		z.missesAll(deleted)
		assert.Equal(t, "v from redis", z.read("kept"))
	})
}

func TestAnOverflowIsNotExcusedByAnEarlierRestart(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		a, keys := p.linked(smallJournal), names(100)
		a.lose(p.M, "master-0")
		p.restart(p.M)
		z := p.client()
		z.setAll(keys, "old")
		require.NoError(t, z.Close())
		forEach(keys, a.remove)
		late := p.client()
		throughout(bound, func() { require.Equal(t, map[string]int{miss: len(keys)}, late.tally(keys, (*caller).read)) })
	})
}

func TestAWriterSharesItsEntriesAgainWhenRedisLosesThem(t *testing.T) {
	t.Parallel()
	evict := func(key string) func(*pool) {
		return func(p *pool) { require.EqualValues(p.t, 1, p.rdb.Del(p.t.Context(), journalPrefix+key).Val()) }
	}
	for name, lose := range map[string]func(*pool){
		"restarted":       func(p *pool) { p.restart(p.Redis) },
		"keys evicted":    evict("keys:master-0"),
		"summary evicted": evict("summary"),
	} {
		t.Run(name, func(t *testing.T) {
			p := single(t)
			a := p.linked()
			a.prime()
			a.lose(p.M, "master-0")
			a.change()
			lose(p)
			z := p.client()
			assert.Less(t, took(func() { awaitEqual(t, "new", func() string { return z.value("set") }) }), bound)
			z.seesChanges()
			assert.Equal(t, miss, p.holds(p.M, "deleted"))
		})
	}
}

func TestEntriesAreSharedAgainThoughAnotherWriterRestartedTheJournal(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		a, z := p.linked(), p.linked()
		a.set("k", "old")
		a.lose(p.M, "master-0")
		z.lose(p.M, "master-0")
		a.set("k", "new")
		require.NoError(t, z.Close())
		a.lose(p.Redis, "redis")
		p.restart(p.Redis)
		z = p.linked(observer)
		z.lose(p.M, "master-0")
		z.set("other", "v")
		a.heal(p.Redis)
		a.await("redis", client.Warming)
		require.NoError(t, a.Close())
		p.client().readsOnly("k", "new")
	})
}

func TestAnUnusableRedisFailsNoCallAndKeepsNoOldCopy(t *testing.T) {
	t.Parallel()
	for name, commands := range map[string][2][]any{
		"full": {{"config", "set", "maxmemory-policy", "noeviction", "maxmemory", "1"}, {"config", "set", "maxmemory", "0"}},
		// Its primary is itself, so it never syncs.
		"read-only": {{"replicaof", "127.0.0.1"}, {"replicaof", "no", "one"}},
	} {
		t.Run(name, func(t *testing.T) {
			p := single(t)
			c, ctx := p.client(), t.Context()
			c.prime()
			if name == "read-only" {
				commands[0] = append(commands[0], p.rdb.ConfigGet(ctx, "port").Val()["port"])
			}
			require.NoError(t, p.rdb.Do(ctx, commands[0]...).Err())
			require.Error(t, p.rdb.Set(ctx, "refused", "v", 0).Err())
			c.change()
			require.NoError(t, c.add("n", "1", 0))
			require.NoError(t, errorOf(c.Increment(ctx, "n", 1)))
			require.NoError(t, errorOf(c.Update(ctx, "n", 0, replaceWith("v"))))
			assert.Equal(t, "new from master", c.read("set"))

			require.NoError(t, p.rdb.Do(ctx, commands[1]...).Err())
			c.seesChanges()
			p.kill(p.M, p.B)
			assert.Contains(t, []string{"new", miss}, c.value("set"))
			assert.Equal(t, miss, c.read("deleted"))
			assert.Equal(t, "old from redis", c.read("kept"))
		})
	}
}

func TestAFullRedisStillCarriesTheJournal(t *testing.T) {
	p := single(t)
	a := p.linked()
	a.prime()
	require.NoError(t, p.rdb.Do(t.Context(), "config", "set", "maxmemory-policy", "noeviction", "maxmemory", "1").Err())
	a.cut(p.M)
	a.change()
	require.NoError(t, a.Close())
	p.client().seesChanges()
	assert.Equal(t, miss, p.holds(p.M, "deleted"))
}

func TestARestartedRedisFailsNoCallAndTakesWritesAgain(t *testing.T) {
	p := single(t)
	c := p.client()
	stop := inBackground(t, 8, func(i, round int) {
		key, value := strings.Repeat("k", i+1), strings.Repeat("v", round%50)
		c.set(key, value)
		assert.Equal(t, value, c.value(key))
	})
	for range 2 {
		require.True(t, waitFor(func() bool { return p.holds(p.Redis, "k") != miss }))
		p.restart(p.Redis)
	}
	stop()
	c.awaitCalm()
	c.set("k", "last")
	assert.Equal(t, []string{"last", "last", "last"}, p.copies("k"))
}
