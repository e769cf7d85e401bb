package sim

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
)

func (p *pool) restartBothRings() {
	p.hosts[backup].Restart()
	p.restart(master)
}

// assertDeleteLasts is for a client that has deleted the key while it was cut off from Redis.
func (c *process) assertDeleteLasts(inRedis string) {
	c.pool.t.Helper()
	assert.Equal(c.pool.t, []string{"", "", inRedis}, c.pool.copies())
	c.link(redis).Heal()
	time.Sleep(patience)
	c.pool.assertEverywhere("")
}

// The race on cutOffKey.
func TestASweepDoesNotBelieveRedisWhileAWriterIsCutOffFromIt(t *testing.T) {
	for name, write := range map[string]func(z *process){"a delete": (*process).remove, "a Set that the rings then lose": func(z *process) { z.set("new") }} {
		t.Run(name, func(t *testing.T) {
			scripted(t, shape{}, func(t *testing.T, p *pool) {
				a, z := p.client(), p.client(withoutSweeps)
				a.set("old")
				a.putMany(1, "v")
				p.awaitCalm()
				z.lose(redis)
				write(z)
				p.restartBothRings()
				time.Sleep(20 * bound)
				assert.NotContains(t, p.net.Trace(key), "add "+key)
				assert.Equal(t, client.Warming, a.status(master).State)

				z.link(redis).Heal()
				time.Sleep(patience)
				assert.NotContains(t, p.copies(), "old")
				assert.Equal(t, 1, p.holding(master, 1), "the other keys are refilled in the end")
				assert.Equal(t, client.Up, a.status(master).State)
			})
		})
	}
}

func TestWaitSaysThatAWriterIsCutOffFromRedis(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client(withoutSweeps)
		a.set("v")
		p.awaitCalm()
		z.lose(redis)
		require.NoError(t, z.put("other", nil))
		p.restartBothRings()

		ctx, cancel := context.WithTimeout(t.Context(), 10*bound)
		defer cancel()
		var last client.Waiting
		require.ErrorIs(t, a.Cache.Admin().Wait(ctx, func(w client.Waiting) { last = w }), context.DeadlineExceeded)
		assert.Contains(t, strings.Join(last.For, "\n"), "find the client that reports Redis down")

		z.link(redis).Heal()
		require.NoError(t, a.Cache.Admin().Wait(t.Context(), nil))
		p.assertEverywhere("v")
	})
}

// The race on takeBackIfCutOff.
func TestACopyFromRedisIsTakenBackIfAWriterWasJustBeingCutOff(t *testing.T) {
	for name, last := range map[string]string{"copied once": "old", "copied again, since Redis has changed": "newer"} {
		t.Run(name, func(t *testing.T) {
			scripted(t, shape{}, func(t *testing.T, p *pool) {
				a, z := p.client(), p.client(withoutSweeps)
				a.set("old")
				p.awaitCalm()
				adding, add := a.hold(master, "add "+key)
				p.restartBothRings()
				p.await(adding)
				if last != "old" {
					z.set(last)
				}
				z.link(redis).Cut()
				deleted := inBackground(z.remove)
				p.awaitThat(func() bool { return p.copies()[0] == "" })
				add()
				p.await(deleted)
				time.Sleep(bound)
				z.assertDeleteLasts(last)
			})
		})
	}
}

func TestARefillDoesNotGoToRedisForAKeyThatWasDeletedAfterItsListing(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client(withoutSweeps)
		a.set("old")
		p.awaitCalm()
		inspecting, inspect := a.hold(master, "mg "+key)
		p.restart(master)
		p.await(inspecting)
		z.lose(redis)
		z.remove()
		inspect()
		time.Sleep(2 * bound)
		z.assertDeleteLasts("old")
	})
}

func TestAWriterThatIsCutOffDoesNotHoldUpACorrection(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(func(cfg *client.Config) { cfg.JournalLimit = 2 }), p.client(withoutSweeps)
		a.set("v")
		p.awaitCalm()
		require.True(t, p.memcached[backup].Evict(key))
		z.lose(redis)
		require.NoError(t, z.put("other", nil))
		a.lose(master)
		a.putMany(5, "v")
		a.link(master).Heal()
		time.Sleep(10 * bound)
		assert.Equal(t, client.Warming, a.status(master).State)
		assert.Equal(t, 5, p.holding(master, 5))
		assert.Equal(t, "v from redis", a.read())

		z.link(redis).Heal()
		time.Sleep(patience)
		p.assertEverywhere("v")
	})
}

func TestALockThatIsTakenAgainDoesNotPassForTheCopyFromRedis(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		p.client() // which sweeps
		holder, z := p.client(withoutSweeps), p.client(withoutSweeps)
		lock := &memcache.Item{Key: key, Value: []byte("held")}
		require.NoError(t, holder.Cache.Add(t.Context(), lock))
		p.awaitCalm()
		z.lose(redis)
		p.restartBothRings()
		p.awaitThat(func() bool { return p.copies()[0] == "held" })
		time.Sleep(timeout / 10)
		holder.remove()
		require.NoError(t, holder.Cache.Add(t.Context(), lock))
		require.NoError(t, z.put("other", nil))
		time.Sleep(bound)
		p.assertEverywhere("held")
		z.link(redis).Heal()
	})
}
