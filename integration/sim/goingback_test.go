package sim

import (
	"context"
	"errors"
	"slices"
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
	"github.com/twinring/twinring/internal/simnet"
)

// A rollback is one seed of the faults after which a whole server is in doubt: Redis loads a snapshot, the master's name
// moves between two live processes, or a list overflows. They come one at a time, but without waiting for the sweeps.
// Each key has one writer, so its versions say at once whether a read went back.
type rollback struct {
	*pool
	d       dice
	spare   *simnet.Host
	other   *fake.Memcached // the master's process that its name does not lead to
	onSpare [3]atomic.Bool  // by seat
	faults  []string
	stopped atomic.Bool

	mu     sync.Mutex
	writes map[string][]version
}

type version struct {
	acknowledged time.Duration
	deleted      bool
}

const rollbackKeys = 18

func TestSeedsOfServersThatGoBack(t *testing.T) {
	first, count := rig.Setting(t, "SIM_SEED", 1, strconv.Atoi), rig.Setting(t, "SIM_SEEDS", 100, strconv.Atoi)
	scripts := fake.NewScripts()
	for seed := first; seed < first+(count+9)/10 && !t.Failed(); seed++ {
		synctest.Test(t, func(t *testing.T) {
			r := &rollback{pool: newPool(t, uint64(seed), shape{ringSize: 1}, scripts), d: newDice(uint64(seed), 0), other: fake.NewMemcached(), writes: make(map[string][]version)}
			if r.run(); t.Failed() {
				t.Logf("SIM_SEED=%d: %v", seed, r.faults)
			}
		})
	}
}

func (r *rollback) run() {
	r.spare = r.net.AddHost("spare", "127.0.0.1:2000", r.other)
	var traffic sync.WaitGroup
	for seat := range r.onSpare {
		c := r.addSeat().start(r.redirect(master, r.spare, &r.onSpare[seat]), func(cfg *client.Config) { cfg.JournalLimit = 5 })
		d := newDice(r.d.Uint64(), 1)
		traffic.Go(func() { r.use(c, d) })
	}
	for range 1 + r.d.IntN(4) {
		load := r.redis.Snapshot()
		time.Sleep(r.d.between(timeout, 4*bound))
		r.inflict(load)
	}
	time.Sleep(r.d.between(0, 3*bound))
	r.stopped.Store(true)
	traffic.Wait()
	r.checkHealed()
	together(len(r.seats), func(i int) { r.seats[i].client().close() })
}

func (r *rollback) inflict(loadSnapshot func()) {
	fault, n := oneOf(r.d, "snapshot", "move", "move", "overflow", "restart"), oneOf(r.d, r.nodes()...)
	r.faults = append(r.faults, r.net.Now().String()+" "+fault+" "+n.String())
	switch fault {
	case "snapshot":
		r.hosts[redis].Restart()
		loadSnapshot()
	case "move": // each client in its own time, as with DNS
		r.memcached[master], r.other = r.other, r.memcached[master]
		for i, s := range r.seats {
			r.onSpare[i].Store(!r.onSpare[i].Load())
			s.link(master).Reset()
			s.machine.Link(r.spare).Reset()
			time.Sleep(r.d.between(0, oneOf(r.d, time.Millisecond, bound)))
		}
	case "overflow":
		link := oneOf(r.d, r.seats...).link(oneOf(r.d, backup, redis))
		link.Cut()
		time.Sleep(r.d.between(bound, 2*bound))
		link.Heal()
		time.Sleep(2 * bound) // until its writer has told the others
	default:
		if n == master && r.onSpare[0].Load() {
			r.spare.Restart()
		} else {
			r.hosts[n].Restart()
		}
	}
}

func (r *rollback) use(c *process, d dice) {
	for ctx := context.Background(); !r.stopped.Load(); time.Sleep(d.between(0, timeout/2)) {
		r.read(c, name("k", d.IntN(rollbackKeys)))
		key := name("k", d.IntN(1+d.IntN(rollbackKeys/len(r.onSpare)))*len(r.onSpare)+c.number)
		r.mu.Lock()
		number, deletes := len(r.writes[key]), d.oneIn(3)
		r.writes[key] = append(r.writes[key], version{history.Forever, deletes})
		r.mu.Unlock()
		var err error
		if deletes {
			err = c.Cache.Delete(ctx, key)
		} else {
			err = c.Cache.Set(ctx, &memcache.Item{Key: key, Value: []byte(strconv.Itoa(number))})
		}
		if !errors.Is(err, memcache.ErrCacheMiss) {
			assert.NoError(r.t, err)
		}
		r.mu.Lock()
		r.writes[key][number].acknowledged = r.net.Now()
		r.mu.Unlock()
	}
}

// read allows a second for a write, and another for the clients to find that they use different processes.
func (r *rollback) read(c *process, key string) {
	began := r.net.Now()
	got, err := c.Cache.Get(context.Background(), key)
	if err != nil || got.Stale {
		return
	}
	number, _ := strconv.Atoi(string(got.Value))
	r.mu.Lock()
	defer r.mu.Unlock()
	if later := r.writes[key][number+1:]; len(later) > 0 && later[0].acknowledged < began-2*bound && !r.t.Failed() {
		r.t.Errorf("at %v client %d read version %d from %v, which was replaced at %v:\n%s", began, c.ID, number, got.Source, later[0].acknowledged, r.net.Trace(key))
	}
}

func (r *rollback) checkHealed() {
	var clients []*process
	for _, s := range r.seats {
		clients = append(clients, s.client())
		_ = s.client().Cache.Ping(context.Background())
	}
	time.Sleep(2 * bound)
	for end := r.net.Now() + history.HealsWithin; r.net.Now() < end && slices.ContainsFunc(clients, (*process).isHealing); {
		time.Sleep(bound)
	}
	for _, c := range clients {
		assert.False(r.t, c.isHealing(), "%+v", c.Cache.Stats().Nodes)
	}
	for key, versions := range r.writes {
		last, held := strconv.Itoa(len(versions)-1), r.held(key)
		if versions[len(versions)-1].deleted || len(r.faults) > 1 && held[0] == "" { // several faults together can lose a key
			last = ""
		}
		if !r.t.Failed() {
			assert.Equal(r.t, [3]string{last, last, last}, held, r.net.Trace(key))
		}
	}
}
