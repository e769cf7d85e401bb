package integration

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
)

func TestEvictingMirrorsGetTheKeysThatAreRead(t *testing.T) {
	opts := rig.Single()
	opts.MemcachedArgs, opts.RedisArgs = []string{"-m", "4"}, []string{"--maxmemory", "5mb", "--maxmemory-policy", "volatile-lru"}
	p, value := start(t, opts), string(make([]byte, 10_000))
	c := p.client()
	c.set("hot", value)
	stop := inBackground(t, 1, func(_, round int) {
		if c.value("hot") == miss {
			_ = c.Set(t.Context(), item("hot", value, 0))
		}
		_ = c.Set(t.Context(), item("cold"+strconv.Itoa(round), value, 0)) // so small a memcached is at times out of memory
		time.Sleep(2 * time.Millisecond)
	})
	require.True(t, waitFor(func() bool { return c.node("backup-0").Bumps > 0 && c.node("redis").Bumps > 0 }))
	p.raw(p.B, "delete hot\r\n")
	p.rdb.Del(t.Context(), recordPrefix+"hot")
	p.awaitEverywhere("hot", value)
	stop()
}

func TestAHotKeyKeepsItsRedisCopy(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(func(cfg *client.Config) { cfg.RedisTTL = time.Minute })
		c.setAll([]string{"hot", "cold", "differs"}, "v")
		require.NoError(t, c.add("lock", "v", 100))
		c.awaitCalm()
		p.raw(p.M, "set differs 0 0 5\r\nplain\r\ntouch lock 0\r\n")
		written := p.rdb.Get(t.Context(), recordPrefix+"hot").Val()
		for second := range 110 {
			time.Sleep(time.Second)
			assert.Equal(t, "v from master", c.read("hot"))
			if second < 40 {
				c.read("differs")
				c.read("lock")
			}
			require.Equal(t, written, p.rdb.Get(t.Context(), recordPrefix+"hot").Val())
		}
		assert.Equal(t, map[string]int{miss: 3}, p.count(p.Redis, []string{"cold", "differs", "lock"}))
		assert.Less(t, c.node("redis").Bumps, uint64(10))
	})
}
