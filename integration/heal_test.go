package integration

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
)

func noAutoSweep(cfg *client.Config) { cfg.NoAutoSweep = true }

func (p *pool) count(s *server, keys []string) map[string]int {
	counts := make(map[string]int)
	for _, held := range p.inspect(s, keys...) {
		counts[held.value]++
	}
	return counts
}

func (p *pool) awaitCounts(s *server, keys []string, want map[string]int) {
	p.t.Helper()
	awaitEqual(p.t, want, func() map[string]int { return p.count(s, keys) })
}

func (c *caller) awaitWhole() {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*patience)
	defer cancel()
	var last client.Waiting
	require.NoError(c.t, c.Admin().Wait(ctx, func(w client.Waiting) { last = w }), "%+v", &last)
}

func TestARestartedServerIsRefilledThoughNobodyReads(t *testing.T) {
	eachTier(t, func(t *testing.T, name string) {
		p, keys := single(t), names(300)
		c := p.client(func(cfg *client.Config) { cfg.WarmFor = timeout })
		c.setAll(keys, "v")
		c.setFor("brief", "v", 600)
		c.awaitCalm()
		p.restart(p.named(name))
		_ = c.Ping(t.Context())
		p.awaitCounts(p.named(name), keys, map[string]int{"v": len(keys)})
		c.await(name, client.Up)
		assert.InDelta(t, 580, p.inspect(p.named(name), "brief")[0].ttl, 21)
		assert.Equal(t, map[string]int{"v from master": len(keys)}, c.tally(keys, (*caller).read))
	})
}

func TestBothRingsAreRefilledFromRedis(t *testing.T) {
	p, keys := single(t), names(300)
	c := p.client()
	c.setAll(keys, "v")
	c.setFor("expired", "v", 1)
	c.set("deleted", "v")
	c.remove("deleted")
	c.awaitCalm()
	time.Sleep(time.Second)
	p.restart(p.M)
	p.restart(p.B)
	_ = c.Ping(t.Context())
	for _, s := range []*server{p.M, p.B} {
		p.awaitCounts(s, append(keys, "expired", "deleted"), map[string]int{"v": len(keys), miss: 2})
	}
}

func TestARefillFromRedisWaitsForAWriterThatIsCutOffFromIt(t *testing.T) {
	p := single(t)
	link, err := p.Redis.Link()
	require.NoError(t, err)
	c, cutOff := p.client(), p.client(func(cfg *client.Config) { cfg.RedisURL = link.Addr() })
	c.setAll([]string{"kept", "deleted"}, "v")
	c.awaitCalm()
	link.Cut()
	cutOff.remove("deleted")
	p.restart(p.M)
	p.restart(p.B)
	_, _ = c.Ping(t.Context()), cutOff.Ping(t.Context())
	time.Sleep(10 * timeout) // a sweep starts after five
	assert.Equal(t, map[string]int{miss: 1}, p.count(p.M, []string{"deleted"}))
	link.Heal()
	for _, s := range []*server{p.M, p.B} {
		p.awaitCounts(s, []string{"kept", "deleted"}, map[string]int{"v": 1, miss: 1})
	}
}

func TestAnOverflowEndsWithASweepAndNoFlush(t *testing.T) {
	eachTier(t, func(t *testing.T, name string) {
		p, keys := single(t), names(90)
		s, kept, rewritten, deleted := p.named(name), keys[:30], keys[30:60], keys[60:]
		c := p.linked(func(cfg *client.Config) { cfg.JournalLimit = 10 }, withPolicy(client.Policy{Prefix: "alone:", NoBackup: true, NoRedis: true}))
		c.setAll(keys, "old")
		c.set("alone:k", "v")
		c.awaitCalm()
		before := p.rdb.Get(t.Context(), recordPrefix+kept[0]).Val()
		c.lose(s, name)
		c.setAll(rewritten, "new")
		c.set("added", "new")
		forEach(deleted, c.remove)
		require.Positive(t, c.node(name).Overflows)
		c.heal(s)
		c.readsOnly(rewritten[0], "new")

		assert.Equal(t, map[string]int{"old": 30}, p.count(s, kept))
		assert.Equal(t, map[string]int{"new": 31}, p.count(s, append(rewritten[:30:30], "added")))
		assert.Equal(t, map[string]int{miss: 30}, p.count(s, deleted))
		assert.Equal(t, "v from master", c.read("alone:k"))
		assert.Zero(t, p.stats(p.M)["cmd_flush"]+p.stats(p.B)["cmd_flush"])
		assert.Equal(t, before, p.rdb.Get(t.Context(), recordPrefix+kept[0]).Val(), "a record that was right is left as it was")
	})
}

func TestWithAutoSweepOffOnlyWaitSweeps(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(noAutoSweep)
		c.set("k", "v")
		c.awaitCalm()
		p.restart(p.B)
		_ = c.Ping(t.Context())
		time.Sleep(10 * time.Minute)
		assert.Equal(t, []string{"v", miss, "v"}, p.copies("k"))
		c.awaitWhole()
		assert.Equal(t, []string{"v", "v", "v"}, p.copies("k"))
	})
}

func TestWaitFinishesWhatShortJobsLeave(t *testing.T) {
	p := single(t)
	job := func(work func(c *caller)) {
		c := p.client()
		work(c)
		require.NoError(t, c.Close())
	}
	job(func(c *caller) { c.set("missed", "old"); c.set("lost", "v") })
	p.freeze(p.M)
	job(func(c *caller) { c.set("missed", "new") })
	p.thaw(p.M)
	p.restart(p.B)
	job(func(c *caller) { c.set("missed", "newer") })

	p.client(operator).awaitWhole()
	assert.Equal(t, []string{"newer", "newer", "newer"}, p.copies("missed"))
	assert.Equal(t, []string{"v", "v", "v"}, p.copies("lost"))
}

func TestWithoutRedisEachClientRefillsAndSoDoesWait(t *testing.T) {
	opts := rig.Single()
	opts.Redis = false
	simulatedWith(t, opts, func(t *testing.T, p *pool) {
		c := p.client()
		c.set("k", "v")
		c.awaitCalm()
		p.restart(p.M)
		_ = c.Ping(t.Context())
		p.awaitEverywhere("k", "v")
		require.NoError(t, c.Close())
		for _, s := range p.Servers() {
			time.Sleep(time.Minute)
			p.restart(s)
			p.client(operator).awaitWhole()
			assert.Equal(t, []string{"v", "v"}, p.copies("k"))
		}
	})
}

func TestANodeThatCannotListItsKeysWarmsForASetTime(t *testing.T) {
	opts := rig.Single()
	opts.Redis, opts.MemcachedArgs = false, []string{"-X"}
	p := start(t, opts)
	c := p.client(func(cfg *client.Config) { cfg.WarmFor = 4*time.Second + 3*bound })
	c.set("read", "v")
	c.set("unread", "v")
	c.awaitCalm()
	p.restart(p.M)
	assert.Equal(t, "v from backup", c.read("read"))
	time.Sleep(2 * bound)
	assert.Equal(t, client.Warming, c.node("master-0").State)
	c.await("master-0", client.Up)
	assert.Equal(t, []string{"v from master", miss}, []string{c.read("read"), c.read("unread")})
}

func TestSyncFillsARingFromRedis(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(noAutoSweep)
		c.set("k", "v")
		c.setFor("expired", "v", 1)
		time.Sleep(3 * time.Second)
		p.restart(p.M)
		p.restart(p.B)
		report, err := c.Admin().Sync(t.Context(), client.SyncOptions{From: client.Redis, To: client.Master})
		require.NoError(t, err)
		assert.Equal(t, client.SyncReport{Copied: 1, Skipped: 1}, report)
		assert.Equal(t, []string{"v", miss, "v"}, p.copies("k"))
	})
}

func TestOurOwnReadsLeaveNoTrace(t *testing.T) {
	p := single(t)
	c := p.client()
	p.raw(p.M, "set plain 0 0 1\r\nv\r\nset marked 0 0 1\r\nv\r\nmd marked I\r\n")
	p.raw(p.B, "set marked 0 0 3\r\nold\r\nmd marked I\r\n")
	report, err := c.Admin().Verify(t.Context(), client.VerifyOptions{Repair: true})
	require.NoError(t, err)
	require.Equal(t, 2, report.Compared+report.Changing)
	require.NoError(t, c.Close())
	assert.Contains(t, p.raw(p.M, "mg marked\r\n"), " W", "the right to recache is still to be had")
	assert.Equal(t, []string{"v", "v", "v"}, p.copies("marked"), "handing the right back changes the token, which must not stop a repair")
	assert.Contains(t, p.raw(p.B, "mg plain h\r\n"), "h0")
}

func operator(cfg *client.Config) { cfg.Operator = true }

func TestWaitRefillsAMasterThatRestartedWithRedisWhileNoClientRan(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client()
		c.set("k", "v")
		require.NoError(t, c.Close())
		time.Sleep(time.Minute)
		p.restart(p.M)
		p.restart(p.Redis)
		o := p.client(operator)
		_, err := o.Admin().Verify(t.Context(), client.VerifyOptions{Repair: true})
		require.ErrorContains(t, err, "master-0 has just restarted")
		o.awaitWhole()
		assert.Equal(t, []string{"v", "v", "v"}, p.copies("k"))
	})
}

func TestWithoutRedisWaitCopiesNothingBetweenOldNodes(t *testing.T) {
	opts := rig.Single()
	opts.Redis = false
	simulatedWith(t, opts, func(t *testing.T, p *pool) {
		p.raw(p.M, "set deleted 0 0 3\r\nold\r\n") // some writer has yet to repair this
		time.Sleep(10 * time.Minute)
		p.client(operator).awaitWhole()
		assert.Equal(t, miss, p.holds(p.B, "deleted"))
	})
}

func TestWaitDoesNotCallWholeWhatItCannotSee(t *testing.T) {
	t.Run("other rings", func(t *testing.T) {
		simulated(t, func(t *testing.T, p *pool) {
			p.client().awaitWhole()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			var last client.Waiting
			assert.Error(t, p.client(operator, func(cfg *client.Config) { cfg.Backup = nil }).Admin().Wait(ctx, func(w client.Waiting) { last = w }))
			assert.Contains(t, last.For, "live clients disagree with this one about the rings")
		})
	})
	t.Run("no listing", func(t *testing.T) {
		opts := rig.Single()
		opts.MemcachedArgs = []string{"-X"}
		assert.ErrorContains(t, start(t, opts).client(operator).Admin().Wait(t.Context(), nil), "may lack what master-0 holds")
	})
}

func TestARedisThatRefusesToScanHoldsUpNoNode(t *testing.T) {
	opts := rig.Single()
	opts.RedisArgs = []string{"--rename-command", "SCAN", ""}
	p := start(t, opts)
	c := p.linked(func(cfg *client.Config) { cfg.JournalLimit = 2 })
	c.setAll(names(5), "old")
	c.awaitCalm()
	c.lose(p.M, "master-0")
	c.setAll(names(5), "new")
	c.heal(p.M)
	c.await("master-0", client.Up)
	assert.Equal(t, "new from master", c.read("k0"))
}
