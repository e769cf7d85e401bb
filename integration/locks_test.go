package integration

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/marker"
)

func TestAHeldLockIsRefusedToEveryoneAfterTheMasterRestarts(t *testing.T) {
	p := single(t)
	a, z := p.client(), p.client()
	require.NoError(t, a.add("lock", "holder", 600))
	a.awaitCalm()
	p.restart(p.M)
	clients := []*caller{a, z, p.client()}
	together(50, func(i int) { assert.ErrorIs(t, clients[i%3].add("lock", "thief", 0), memcache.ErrNotStored) })
	assert.Equal(t, []string{"holder", "holder", "holder"}, p.copies("lock"))
	assert.InDelta(t, 540, p.inspect(p.M, "lock")[0].ttl, 62, "a container can take long to restart")
}

func TestALockAndACounterSurviveInRedisAlone(t *testing.T) {
	p := single(t)
	c := p.client()
	require.NoError(t, c.add("lock", "holder", 600))
	require.NoError(t, c.add("n", "41", 600))
	c.awaitCalm()
	p.restart(p.M)
	p.restart(p.B)
	require.ErrorIs(t, c.add("lock", "thief", 0), memcache.ErrNotStored)
	require.NoError(t, errorOf(c.Increment(t.Context(), "n", 1)))
	assert.Equal(t, []string{"42", "42", "42"}, p.copies("n"))
	assert.InDelta(t, 540, p.inspect(p.M, "n")[0].ttl, 62, "a container can take long to restart")
}

func TestOneClientHandsLocksAndCountersOverExactly(t *testing.T) {
	for name, faults := range map[string]struct{ begin, end func(*pool, *caller) }{
		"killed": {func(p *pool, _ *caller) { p.kill(p.M) }, func(p *pool, _ *caller) { p.restart(p.M) }},
		"frozen": {func(p *pool, _ *caller) { p.freeze(p.M) }, func(p *pool, _ *caller) { p.thaw(p.M) }},
		"cut":    {func(p *pool, c *caller) { c.cut(p.M) }, func(p *pool, c *caller) { c.heal(p.M) }},
	} {
		t.Run(name, func(t *testing.T) {
			simulated(t, func(t *testing.T, p *pool) {
				c := p.linked()
				c.set("n", "0")
				var (
					acknowledged, unknown, locks atomic.Int64
					numbers, granted             sync.Map
				)
				stop := inBackground(t, 50, func(i, round int) {
					switch n, err := c.Increment(t.Context(), "n", 1); {
					case errors.Is(err, client.ErrOutcomeUnknown):
						unknown.Add(1)
					case assert.NoError(t, err):
						_, again := numbers.LoadOrStore(n, true)
						assert.False(t, again, "%d was returned twice", n)
						acknowledged.Add(1)
					}
					// Callers try the newest lock, and older ones from before each fault.
					lock := "lock" + strconv.FormatInt(locks.Load()*int64(1+(i+round)%4)/4, 10)
					if c.add(lock, "held", 0) == nil {
						_, again := granted.LoadOrStore(lock, true)
						assert.False(t, again, "%s was granted twice", lock)
					}
					if i == 0 {
						locks.Add(1)
					}
				})
				carryOn := func() {
					goal := acknowledged.Load() + 400
					require.True(t, waitFor(func() bool { return acknowledged.Load() > goal || t.Failed() }))
				}
				for range 2 {
					carryOn()
					faults.begin(p, c)
					c.await("master-0", client.Down)
					carryOn()
					faults.end(p, c)
					c.await("master-0", client.Up, client.Warming)
				}
				carryOn()
				stop()
				total, err := strconv.ParseInt(c.value("n"), 10, 64)
				require.NoError(t, err)
				assert.GreaterOrEqual(t, total, acknowledged.Load())
				assert.LessOrEqual(t, total, acknowledged.Load()+unknown.Load())
				p.awaitEverywhere("n", c.value("n"))
			})
		})
	}
}

func TestAConditionalWriteAsksTheJournalBeforeBelievingTheMaster(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		// With this timeout, z's next survey comes too late to tell it.
		a, z := p.linked(), p.client(func(cfg *client.Config) { cfg.Timeout *= 4; cfg.Observer = true })
		a.set("n", "1")
		a.lose(p.M, "master-0")
		require.NoError(t, a.add("lock", "a", 0))
		require.NoError(t, errorOf(a.Increment(t.Context(), "n", 10)))
		require.ErrorIs(t, z.add("lock", "z", 0), memcache.ErrNotStored)
		n, err := z.Increment(t.Context(), "n", 1)
		require.NoError(t, err)
		assert.EqualValues(t, 12, n)
	})
}

func TestAnUnansweredConditionalWriteIsNotRepeatedAndItsMirrorsFollow(t *testing.T) {
	p := single(t)
	outcomes := []struct{ verb, want string }{
		{"incr", "6"}, {"decr", "4"}, {"append", "57"}, {"prepend", "75"}, {"replace", "7"}, {"cas", "7"}, {"add", "7"},
	}
	together(len(outcomes), func(i int) {
		tp, verb := newTap(t), outcomes[i].verb
		c, it := p.linked(tp.install), item(verb, "7", 0)
		if verb != "add" {
			c.set(verb, "5")
			it.CasID = c.get(verb).CasID
		}
		link := c.links[p.M]
		tp.before(link, verb+" "+verb, link.DropReplies)
		assert.ErrorIs(t, c.writes()[verb](it), client.ErrOutcomeUnknown, verb)
		assert.Equal(t, map[bool]string{true: miss, false: "5"}[verb == "add"], p.holds(p.B, verb), "%s was sent elsewhere", verb)
		link.Heal()
		assert.True(t, waitFor(c.calm))
		assert.Equal(t, 1, tp.sent(link, verb), verb)
	})
	for _, o := range outcomes {
		p.awaitEverywhere(o.verb, o.want)
	}
}

func TestEveryOperationTakesAMarkerForAbsent(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client()
		for _, kind := range []marker.Kind{marker.Lease, marker.NoRow} {
			mark := func(key string) (uint64, string) {
				key += string(kind)
				for _, s := range []*server{p.M, p.B} {
					require.NoError(t, p.Plain(s).Set(&memcache.Item{Key: key, Value: marker.New(kind, 7), Flags: marker.Flags}))
				}
				return p.casID(p.M, key), key
			}
			for verb, write := range c.writes() {
				token, key := mark(verb)
				err := write(&memcache.Item{Key: key, Value: []byte("v"), CasID: token})
				switch {
				case verb == "set" || verb == "add":
					require.NoError(t, err, key)
					assert.Equal(t, []string{"v", "v", "v"}, p.copies(key))
					continue
				case verb == "replace" || strings.HasSuffix(verb, "pend"):
					require.ErrorIs(t, err, memcache.ErrNotStored, key)
				default:
					require.ErrorIs(t, err, memcache.ErrCacheMiss, key)
				}
				assert.Equal(t, miss, c.read(key))
			}
			_, key := mark("read")
			require.ErrorIs(t, errorOf(c.Memcache().Get(key)), memcache.ErrCacheMiss)
			results, err := c.GetMulti(t.Context(), []string{key})
			require.NoError(t, err)
			assert.Empty(t, results)
			require.NoError(t, errorOf(c.Update(t.Context(), key, 0, func(old []byte, found bool) ([]byte, error) {
				return strconv.AppendBool(old, found), nil
			})))
			assert.Equal(t, stored{"false", 0, -1}, p.inspect(p.M, key)[0])
		}
	})
}

// z holds a lease whenever a's write misses the master, so its next increment would go there unread.
func TestABusyCounterNeverCountsFromAValueThatTheMasterShouldHaveLost(t *testing.T) {
	p := single(t)
	a, z := p.linked(), p.client()
	a.set("k", "0")
	a.lose(p.M, "master-0")
	for i := uint64(1); i <= 3; i++ {
		awaitEqual(t, true, func() bool {
			for range 10 {
				_ = z.add("busy", "v", 0) // all but the first are refused
			}
			return p.rdb.Exists(t.Context(), "twinring:j1:{twinring}:empty1").Val() == 1
		})
		a.set("k", strconv.FormatUint(i*100, 10))
		sum, err := z.Increment(t.Context(), "k", 1)
		require.NoError(t, err)
		assert.Equal(t, i*100+1, sum)
	}
}
