package sim

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/fake"
)

// A refreshRun is one seed of refreshes that race with writes, over slow links and one fault at a time. A row's
// writer changes the origin and then the cache, as a service does. Its life is so short that it is nearly always due.
type refreshRun struct {
	*pool
	rows    [4]row
	stopped atomic.Bool
}

type row struct {
	mu sync.Mutex
	// replaced has, for each earlier version, when the write of the next was acknowledged.
	replaced []time.Duration
}

func (r *row) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func TestSeedsOfRefreshesThatRaceWrites(t *testing.T) {
	first, count := rig.Setting(t, "SIM_SEED", 1, strconv.Atoi), rig.Setting(t, "SIM_SEEDS", 100, strconv.Atoi)
	scripts, refreshes := fake.NewScripts(), uint64(0)
	for seed := first; seed < first+(count+9)/10 && !t.Failed(); seed++ {
		synctest.Test(t, func(t *testing.T) {
			r := &refreshRun{pool: newPool(t, uint64(seed), shape{ringSize: 1}, scripts)}
			if refreshes += r.run(newDice(uint64(seed), 0)); t.Failed() {
				t.Logf("SIM_SEED=%d", seed)
			}
		})
	}
	assert.Positive(t, refreshes)
}

func (r *refreshRun) run(d dice) (refreshes uint64) {
	policy := oneOf(d, client.Policy{}, client.Policy{Shared: true}, client.Policy{NoRedis: true})
	policy.RefreshAhead = 0.9
	var traffic sync.WaitGroup
	for range 3 {
		c, own := r.addSeat().start(func(cfg *client.Config) { cfg.Policies = []client.Policy{policy} }), newDice(d.Uint64(), 1)
		for _, n := range r.nodes() {
			c.link(n).SetDelay(d.between(0, oneOf(d, time.Millisecond, timeout/4)))
		}
		traffic.Go(func() { r.fetch(c, own) })
	}
	for i := range r.rows {
		c, own := oneOf(d, r.seats...).client(), newDice(d.Uint64(), 1)
		traffic.Go(func() { r.write(c, i, own) })
	}
	for range 3 {
		time.Sleep(d.between(3*bound, 4*bound))
		r.inflict(d)
	}
	r.stopped.Store(true)
	traffic.Wait()
	together(len(r.seats), func(i int) { r.seats[i].client().close() })
	time.Sleep(2 * bound) // for the loaders that Close has left behind
	for _, s := range r.seats {
		refreshes += s.client().Cache.Stats().Policies["default"].Refreshes
	}
	return refreshes
}

func (r *refreshRun) inflict(d dice) {
	switch n := oneOf(d, master, backup); d.IntN(3) {
	case 0:
		link := oneOf(d, r.seats...).link(n)
		link.Cut()
		time.Sleep(d.between(timeout, 2*bound))
		link.Heal()
	case 1:
		r.hosts[n].Restart()
	default:
		r.memcached[n].Evict(name("k", d.IntN(len(r.rows))))
	}
}

func (r *refreshRun) write(c *process, i int, d dice) {
	for row, key := &r.rows[i], name("k", i); !r.stopped.Load(); time.Sleep(d.between(bound, 4*bound)) {
		var version int
		row.locked(func() { row.replaced = append(row.replaced, history.Forever); version = len(row.replaced) })
		var err error
		if d.oneIn(2) {
			err = c.Cache.Delete(context.Background(), key)
		} else {
			err = c.Cache.Set(context.Background(), &memcache.Item{Key: key, Value: []byte(strconv.Itoa(version)), Expiration: 6})
		}
		if err == nil || errors.Is(err, memcache.ErrCacheMiss) {
			row.locked(func() { row.replaced[version-1] = r.net.Now() })
		}
	}
}

// fetch allows P2's second, in which a client may not know what a server has missed.
func (r *refreshRun) fetch(c *process, d dice) {
	for ; !r.stopped.Load(); time.Sleep(d.between(0, timeout/2)) {
		i, takes, began := d.IntN(len(r.rows)), d.between(0, oneOf(d, timeout, 2*bound)), r.net.Now()
		row, key := &r.rows[i], name("k", i)
		got, err := c.Cache.Fetch(context.Background(), key, 6*time.Second, func(context.Context) (value []byte, _ error) {
			row.locked(func() { value = []byte(strconv.Itoa(len(row.replaced))) })
			time.Sleep(takes)
			return value, nil
		})
		if version, _ := strconv.Atoi(string(got.Value)); assert.NoError(r.t, err) {
			row.locked(func() {
				if version < len(row.replaced) && row.replaced[version] < began-bound && !r.t.Failed() {
					r.t.Errorf("at %v client %d got version %d from %v, which was replaced at %v:\n%s", began, c.ID, version, got.Source, row.replaced[version], r.net.Trace(key))
				}
			})
		}
	}
}
