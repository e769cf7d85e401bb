package integration

import (
	"context"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

// Slow servers, and what a client costs Redis. The bounds on time are in the simulator and the benchmark.

func withPolicy(p client.Policy) option {
	return func(cfg *client.Config) { cfg.Policies = []client.Policy{p} }
}

// calls is how often Redis has run a command.
func (p *pool) calls(command string) int {
	stats := p.rdb.InfoMap(p.t.Context(), "commandstats").Item("Commandstats", "cmdstat_"+command)
	count, _, _ := strings.Cut(strings.TrimPrefix(stats, "calls="), ",")
	n, _ := strconv.Atoi(count)
	return n
}

func TestAMirrorThatCannotKeepUpMissesWritesAndIsRepaired(t *testing.T) {
	p := single(t).busy()
	var log logbook
	c, keys, value := p.linked(log.install), names(30), strings.Repeat("x", 33<<10)
	c.links[p.B].SetDelay(timeout / 6)
	together(len(keys), func(i int) { c.set(keys[i], value) })
	assert.Positive(t, c.node("backup-0").Skipped)
	c.links[p.B].SetDelay(0)
	c.awaitCalm()
	for _, held := range p.inspect(p.B, keys...) {
		require.Len(t, held.value, len(value))
	}
	assert.Equal(t, 1, log.count(`cannot keep up, so calls go on without it" node=backup-0`))
	assert.Zero(t, log.count("is down"))
}

func TestConditionalWritesSucceedOnAServerThatTakesMostOfATimeout(t *testing.T) {
	eachTier(t, func(t *testing.T, name string) {
		p := single(t)
		var log logbook
		c := p.linked(log.install)
		c.links[p.named(name)].SetDelay(timeout * 3 / 10)
		require.NoError(t, c.add("n", "1", 0))
		sum, err := c.Increment(t.Context(), "n", 2)
		require.NoError(t, err)
		assert.EqualValues(t, 3, sum)
		assert.Zero(t, log.count("is down"), log.String())
	})
}

func TestAHedgedReadIsAnsweredWhileTheMasterHoldsItsReply(t *testing.T) {
	p, tp := single(t), newTap(t)
	c := p.client(tp.install, withPolicy(client.Policy{Hedge: timeout / 20}))
	c.set("k", "v")
	c.awaitCalm()
	held := tp.gate(t, p.M, "gets k")
	assert.Equal(t, "v from backup", c.read("k"))
	assert.Equal(t, client.Up, c.node("master-0").State)
	held.open()
}

func TestAFlappingNodeIsHeldOutAndThenRepaired(t *testing.T) {
	p := single(t)
	c := p.linked(func(cfg *client.Config) { cfg.Timeout = timeout / 2 })
	for round := range 3 {
		c.await("master-0", client.Up, client.Repairing)
		c.lose(p.M, "master-0")
		c.set("k", strconv.Itoa(round))
		c.heal(p.M)
	}
	require.True(t, waitFor(func() bool { return strings.Contains(c.node("master-0").Cause, "held out") }))
	c.readsOnly("k", "2")
	assert.Equal(t, "2", p.holds(p.M, "k"))
}

// A tricklingConn reads 2 MB in a timeout.
type tricklingConn struct{ net.Conn }

func (c tricklingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	time.Sleep(timeout * time.Duration(n) / (2 << 20))
	return n, err
}

func TestALargeReadFromRedisLeavesItUp(t *testing.T) {
	t.Parallel()
	trickling := func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return tricklingConn{conn}, err
	}
	for name, settings := range map[string]func(p *pool, cfg *client.Config){
		"by URL": func(_ *pool, cfg *client.Config) { cfg.Dial = trickling },
		"borrowed": func(p *pool, cfg *client.Config) {
			cfg.RedisURL, cfg.Redis = "", redis.NewClient(&redis.Options{Addr: p.Redis.Addr(), Dialer: trickling})
			p.t.Cleanup(func() { _ = cfg.Redis.Close() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			p, keys, value := single(t), names(200), strings.Repeat("x", 30_000)
			writer := p.client()
			for _, key := range keys {
				writer.set(key, value)
			}
			writer.set(keys[0], value+value)
			require.NoError(t, writer.Close())
			p.kill(p.M, p.B)

			var log logbook
			found, err := p.client(log.install, func(cfg *client.Config) { settings(p, cfg) }).GetMulti(t.Context(), keys)
			require.NoError(t, err, log.String())
			assert.Len(t, found, len(keys))
			assert.Len(t, found[keys[0]].Value, 2*len(value))
			assert.Zero(t, log.count(`is down" node=redis`), log.String())
		})
	}
}

func TestScriptsGoByHashAndAMasterOnlyKeyNeedsNoRedis(t *testing.T) {
	p := single(t)
	c := p.client(withPolicy(client.Policy{Prefix: "alone:", NoBackup: true, NoRedis: true}))
	count := func(key string) {
		_, err := c.Increment(t.Context(), key, 1)
		require.NoError(t, err)
	}
	require.NoError(t, c.add("alone:n", "0", 0))
	asked := p.calls("exists")
	for range 200 {
		count("alone:n")
	}
	assert.Less(t, p.calls("exists")-asked, 100, "only surveys may ask")
	assert.Zero(t, p.calls("getrange")+p.calls("set"))

	c.set("n", "0")
	for range 2 {
		require.NoError(t, p.rdb.ScriptFlush(t.Context()).Err())
		before := p.calls("eval")
		for range 20 {
			require.NoError(t, c.Touch(t.Context(), "n", 60))
		}
		assert.Less(t, p.calls("eval")-before, 4)
	}
	assert.Zero(t, c.node("redis").MissedWrites)
}

func TestACommandThatRedisRefusesFailsOnlyItsKey(t *testing.T) {
	p := single(t)
	var log logbook
	c := p.client(log.install)
	c.setAll([]string{"spoilt", "sound"}, "a")
	require.NoError(t, p.rdb.Del(t.Context(), recordPrefix+"spoilt").Err())
	require.NoError(t, p.rdb.HSet(t.Context(), recordPrefix+"spoilt", "field", "value").Err())
	require.NoError(t, c.Append(t.Context(), item("spoilt", "b", 0)))
	assert.Contains(t, c.node("redis").Degraded, "WRONGTYPE")
	c.awaitCalm()
	assert.Equal(t, "ab", p.holds(p.Redis, "spoilt"))

	require.NoError(t, p.rdb.HSet(t.Context(), recordPrefix+"foreign", "field", "value").Err())
	p.kill(p.M, p.B)
	found, err := c.GetMulti(t.Context(), []string{"foreign", "sound"})
	require.NoError(t, err)
	assert.Len(t, found, 1)
	assert.Zero(t, log.count(`is down" node=redis`))
}

func TestRedisKeepsACopyNoLongerThanItCanBeServed(t *testing.T) {
	p := single(t)
	for maxStale, want := range map[time.Duration]time.Duration{client.Never: time.Minute, time.Hour: 61 * time.Minute, 9 * time.Hour: 8 * time.Hour, client.Uncapped: 8 * time.Hour} {
		c := p.client(withPolicy(client.Policy{MaxStale: maxStale}))
		kept := func(key string) float64 { return p.rdb.PTTL(t.Context(), recordPrefix+key).Val().Seconds() }
		c.setFor("set", "v", 60)
		c.setFor("touched", "v", 30)
		c.set("lasting", "v")
		require.NoError(t, c.Touch(t.Context(), "touched", 60))
		require.NoError(t, c.Replace(t.Context(), item("set", "replaced", 60)))
		c.remove("fetched")
		_, err := c.Fetch(t.Context(), "fetched", time.Minute, func(context.Context) ([]byte, error) { return []byte("v"), nil })
		require.NoError(t, err)
		for _, key := range []string{"set", "touched", "fetched"} {
			assert.InDelta(t, want.Seconds(), kept(key), 10, "%s with max_stale %v", key, maxStale)
		}
		assert.InDelta(t, (8 * time.Hour).Seconds(), kept("lasting"), 10)
		require.NoError(t, c.Close())
	}
}

func TestTheJournalOfADeadRingLeavesRedisRoomForItsCopies(t *testing.T) {
	p := start(t, testcluster.Options{Masters: 4, Backups: 1, Redis: true}).busy()
	require.NoError(t, p.rdb.ConfigSet(t.Context(), "maxmemory", "8mb").Err())
	require.NoError(t, p.rdb.ConfigSet(t.Context(), "maxmemory-policy", "volatile-lru").Err())
	c := p.client(withPolicy(client.Policy{Prefix: "churn", NoRedis: true}))
	kept := names(100)
	c.setAll(kept, "v")
	p.kill(p.Master...)
	together(50, func(caller int) {
		for i := range 500 {
			c.set("churn"+strings.Repeat("-", 230)+strconv.Itoa(caller*500+i), "")
		}
	})
	assert.NotContains(t, p.inspect(p.Redis, kept...), stored{value: miss})
	bytes, err := p.rdb.HGet(t.Context(), journalPrefix+"summary", "bytes").Int()
	require.NoError(t, err)
	assert.Less(t, bytes, 2200<<10)
}
