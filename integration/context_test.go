package integration

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
)

func hurried(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

// longTimeout leaves a busy machine room between a caller's deadline and a server's.
func longTimeout(cfg *client.Config) { cfg.Timeout = 4 * timeout }

func TestACallWhoseContextHasEndedDoesNothing(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client()
		c.set("k", "1")
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for _, err := range []error{c.Set(ctx, item("k", "2", 0)), c.Delete(ctx, "k"), errorOf(c.Increment(ctx, "k", 1)), c.FlushAll(ctx)} {
			require.ErrorIs(t, err, context.Canceled)
			require.ErrorIs(t, err, client.ErrUnavailable)
		}
		require.ErrorIs(t, errorOf(c.Get(ctx, "k")), context.Canceled)
		require.ErrorIs(t, errorOf(c.GetMulti(ctx, []string{"k"})), context.Canceled)
		require.ErrorIs(t, errorOf(c.Update(ctx, "k", 0, replaceWith("2"))), context.Canceled)
		assert.Equal(t, []string{"1", "1", "1"}, p.copies("k"))
	})
}

func TestADeadlineEndsTheWaitButNotTheWriteAndBlamesNoNode(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		var log logbook
		c := p.client(longTimeout, log.install)
		c.set("gone", "v")
		p.freeze(p.M)
		it := item("k", "v", 0)
		for _, err := range []error{c.Set(hurried(t), it), c.Delete(hurried(t), "gone")} {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.ErrorIs(t, err, client.ErrOutcomeUnknown)
		}
		it.Value[0] = '!' // the caller has its bytes back
		require.ErrorIs(t, errorOf(c.Get(hurried(t), "k")), context.DeadlineExceeded)
		p.thaw(p.M)
		p.awaitEverywhere("k", "v")
		p.awaitEverywhere("gone", miss)
		assert.Empty(t, log.String())
	})
}

func TestAFrozenRedisBehindADefaultGoRedisClientKeepsDeadlines(t *testing.T) {
	p := single(t)
	borrowed := redis.NewClient(&redis.Options{Addr: p.Redis.Addr()})
	t.Cleanup(func() { _ = borrowed.Close() })
	c := p.client(longTimeout, func(cfg *client.Config) { cfg.RedisURL, cfg.Redis = "", borrowed })
	p.kill(p.M) // so that a miss goes on to Redis
	p.freeze(p.Redis)
	assert.Less(t, took(func() {
		require.ErrorIs(t, c.Set(hurried(t), item("k", "v", 0)), context.DeadlineExceeded)
		require.ErrorIs(t, errorOf(c.Get(hurried(t), "absent")), context.DeadlineExceeded)
	}), 3*timeout)

	c.await("redis", client.Down)
	assert.Less(t, took(func() {
		c.set("later", "v")
		assert.Equal(t, miss, c.read("absent"))
	}), 3*timeout)

	p.thaw(p.Redis)
	require.NoError(t, c.Close())
	require.NoError(t, borrowed.Ping(t.Context()).Err(), "it is the caller's to close")
}

func TestCloseFinishesWritesReleasesSocketsAndRefusesLaterCalls(t *testing.T) {
	p := single(t)
	tp := newTap(t)
	c := p.client(tp.install)
	mc := c.Memcache()
	require.NoError(t, mc.Close())
	require.NoError(t, mc.Set(item("k", "old", 0)), "closing the drop-in leaves the client open")

	ctx, leave := context.WithCancel(t.Context())
	tp.before(p.B, "ms k", func() { leave(); time.Sleep(timeout / 4) })
	require.ErrorIs(t, c.Set(ctx, item("k", "v", 0)), client.ErrOutcomeUnknown)
	together(3, func(int) { assert.NoError(t, c.Close()) })
	assert.Equal(t, []string{"v", "v", "v"}, p.copies("k"))
	assert.Zero(t, c.Stats().Unsettled)

	for verb, write := range c.writes() {
		require.ErrorIs(t, write(item("k", "late", 0)), client.ErrUnavailable, verb)
	}
	assert.Equal(t, "unavailable", c.read("k"))
	require.ErrorIs(t, errorOf(mc.Get("k")), client.ErrUnavailable)
	require.ErrorIs(t, c.FlushAll(t.Context()), client.ErrUnavailable)
	connected, _ := tp.connections()
	assert.Zero(t, connected)
}

func TestCloseReturnsUnderTrafficWithEveryServerFrozen(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client()
		inBackground(t, 16, func(i, _ int) {
			_ = c.Set(t.Context(), item(string(rune('a'+i)), "v", 0))
			c.read("a")
		})
		require.True(t, waitFor(func() bool { return c.Stats().Unsettled > 0 }))
		p.freeze(p.Servers()...)
		assert.Less(t, took(func() { assert.NoError(t, c.Close()) }), 3*bound)
	})
}
