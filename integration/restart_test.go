package integration

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
)

func TestARestartedMasterCausesNoMissAndIsRefilledUnderWrites(t *testing.T) {
	p := single(t).busy()
	a, z, keys := p.client(), p.client(), names(10_000)
	a.setAll(keys, "old")
	a.awaitCalm()
	p.restart(p.M)
	rewritten := keys[:2000]
	together(2, func(i int) {
		if i == 0 {
			z.setAll(rewritten, "new")
			return
		}
		counts := a.tally(keys, (*caller).value)
		assert.Equal(t, len(keys), counts["old"]+counts["new"], counts)
	})
	a.awaitCalm()
	z.awaitCalm()
	p.kill(p.B, p.Redis)
	assert.Equal(t, map[string]int{"new from master": 2000}, a.tally(rewritten, (*caller).read))
	assert.Equal(t, map[string]int{"old from master": 8000}, a.tally(keys[2000:], (*caller).read))
}

func TestAClientThatStartsAfterARestartRefillsWithTheTimeLeft(t *testing.T) {
	p := single(t)
	a := p.client()
	a.set("forever", "v")
	a.setFor("timed", "v", 600)
	a.setFor("long", "v", int32(time.Now().Unix())+2*thirtyDays)
	require.NoError(t, a.Close())
	require.NoError(t, p.Plain(p.B).Touch("timed", 100)) // as if 500 s had passed
	p.restart(p.M)

	z := p.client()
	assert.Equal(t, client.Warming, z.node("master-0").State)
	results, err := z.GetMulti(t.Context(), []string{"forever", "timed", "long", "absent"})
	require.NoError(t, err)
	assert.Len(t, results, 3)
	items := p.inspect(p.M, "forever", "timed", "long")
	assert.Equal(t, stored{"v", 0, -1}, items[0])
	assert.InDelta(t, 55, items[1].ttl, 46)
	assert.InDelta(t, 2*thirtyDays, items[2].ttl, 60)
}

func TestRedisCoversTwoEmptyRingsButRefillsNeither(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client()
		c.set("k", "v")
		c.awaitCalm()
		p.restart(p.M)
		p.restart(p.B)
		assert.Equal(t, "v from redis", c.read("k"))
		c.awaitCalm()
		assert.Equal(t, []string{miss, miss, "v"}, p.copies("k"))
	})
}

func TestWithoutSweepsWarmingEndsAndMissesAreFinalAgain(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(func(cfg *client.Config) { cfg.WarmFor, cfg.NoAutoSweep = 8*time.Second, true })
		c.set("read", "v")
		c.set("unread", "v")
		c.awaitCalm()
		p.restart(p.M)
		assert.Equal(t, "v from backup", c.read("read"))
		c.await("master-0", client.Up)
		assert.Equal(t, "v from master", c.read("read"))
		assert.Equal(t, miss, c.read("unread"))
	})
}
