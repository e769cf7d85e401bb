package sim

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/internal/simnet"
)

// holding counts how many of putMany's keys a node has.
func (p *pool) holding(n history.Node, keys int) (held int) {
	for i := range keys {
		if _, _, found := p.memcached[n].Peek(name("k", i)); found {
			held++
		}
	}
	return held
}

func (p *pool) restart(n history.Node) {
	p.hosts[n].Restart()
	for _, s := range p.seats {
		_ = s.client().Cache.Ping(p.t.Context()) // so that they notice
	}
}

func TestOneClientSweepsAtAPaceAndAnotherGoesOnWhereItDied(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		const keys = 25_000
		a, z := p.client(), p.client()
		for i := range keys {
			p.memcached[master].Connect().Step([]byte("set "+name("k", i)+" 0 0 1\r\nv\r\n"), nil)
		}
		p.restart(backup)
		time.Sleep(7 * time.Second)
		if a.status(backup).Swept == 0 {
			a, z = z, a
		}
		assert.Zero(t, z.status(backup).Swept)
		assert.InDelta(t, keys/2, p.holding(backup, keys), keys/5)
		sweeps, err := z.Cache.Admin().Sweeps(t.Context())
		require.NoError(t, err)
		require.Len(t, sweeps, 1)
		assert.Equal(t, "refilling backup-0", sweeps[0].What)
		assert.InDelta(t, keys/2, sweeps[0].Done, keys/4)

		a.crash()
		time.Sleep(15 * time.Second)
		assert.Equal(t, keys, p.holding(backup, keys))
		assert.Equal(t, client.Up, z.status(backup).State)
		assert.Less(t, z.status(backup).Swept, uint64(keys*3/4))
	})
}

func TestClientsThatKeepStartingDoNotStartARefillAgain(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		const keys = 8000
		a := p.client()
		a.putMany(keys, "v")
		p.awaitCalm()
		p.hosts[redis].Restart()
		p.restart(master)
		for range 10 {
			time.Sleep(2 * bound)
			p.client()
		}
		assert.Equal(t, client.Up, a.status(master).State)
		assert.Equal(t, keys, p.holding(master, keys))
	})
}

func TestASweepCopiesOnlyBetweenTiersThatEveryClientWrites(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.set("v")
		a.putMany(1, "v")
		p.client(func(cfg *client.Config) { cfg.Policies = []client.Policy{{Prefix: key, NoBackup: true, NoRedis: true}} }).remove()
		p.restart(master)
		time.Sleep(5 * bound)
		assert.Equal(t, 1, p.holding(master, 1))
		assert.Equal(t, []string{"", "v", "v"}, p.copies())
	})
}

func TestSweepsWaitWhileClientsDisagreeOrOneSaysNoTiers(t *testing.T) {
	for name, intrude := range map[string]func(p *pool){
		"another layout": func(p *pool) { p.client(func(cfg *client.Config) { cfg.Placement = "dalli" }).close() },
		"the first release": func(p *pool) {
			layout, _, _ := p.seats[0].client().Cache.Admin().Layouts(p.t.Context())
			p.redis.Connect().Step(fmt.Appendf(nil, "*4\r\n$4\r\nzadd\r\n$30\r\ntwinring:j1:{twinring}:layouts\r\n$9\r\n%d\r\n$%d\r\n%s\r\n", time.Now().Unix(), len(layout), layout), nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, shape{}, func(t *testing.T, p *pool) {
				a := p.client()
				a.set("v")
				intrude(p)
				p.restart(backup)
				time.Sleep(100 * time.Second)
				assert.Equal(t, []string{"v", "", "v"}, p.copies())
				assert.ErrorContains(t, a.Cache.Admin().SweepObstacle(), map[string]string{"another layout": "disagree", "the first release": "first release"}[name])
				time.Sleep(time.Minute)
				p.assertEverywhere("v")
			})
		})
	}
}

func TestARefillGoesOnWithoutADeadSourceAndEndsWhenThatReturns(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(keepOutOfRedis), p.client(keepOutOfRedis)
		a.set("v")
		a.putMany(10, "v")
		p.awaitCalm()
		p.hosts[backup].Freeze()
		p.restart(master)
		time.Sleep(2 * time.Minute)
		assert.Equal(t, 10, p.holding(master, 10), "from Redis")
		assert.Equal(t, client.Warming, z.status(master).State)
		assert.Less(t, a.status(master).Swept+z.status(master).Swept, uint64(20), "the part that could be done is done once")
		leases := p.net.Trace("\r\nheal\r\n")
		time.Sleep(time.Minute)
		assert.Equal(t, leases, p.net.Trace("\r\nheal\r\n"), "and then nobody tries again")
		p.hosts[backup].Thaw()
		time.Sleep(10 * bound)
		assert.Equal(t, "v from master", z.read())
		assert.Equal(t, client.Up, z.status(master).State)
	})
}

func TestASourceThatDiesAtItsListingIsNotTakenToRefuseIt(t *testing.T) {
	scripted(t, shape{noRedis: true}, func(t *testing.T, p *pool) {
		a := p.client()
		a.set("v")
		p.awaitCalm()
		a.link(backup).Trap(simnet.Trap{Text: "lru_crawler", Reset: true})
		p.restart(master)
		time.Sleep(10 * bound)
		p.assertEverywhere("v")
	})
}

func TestAMirrorThatWasRepairedWithoutTheMasterIsFilledLater(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, p *pool) {
		a := p.client()
		a.lose(backup)
		a.set("v")
		time.Sleep(bound)
		a.lose(master)
		a.link(backup).Heal()
		time.Sleep(3 * bound)
		require.Zero(t, a.status(backup).Pending)
		a.link(master).Heal()
		time.Sleep(10 * bound)
		p.assertEverywhere("v")
	})
}

func TestACopyThatIsTakenBackIsFollowedIntoTheThirdTier(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(withoutSweeps), p.client(withoutSweeps)
		a.set("old")
		p.awaitCalm()
		p.restart(master)
		adding, add := a.hold(master, "add "+key)
		inBackground(func() { a.read() })
		p.await(adding)
		z.remove()
		time.Sleep(bound)
		a.link(backup).Cut() // so that a's first look fails
		add()
		time.Sleep(timeout / 4)
		_, err := z.Cache.Admin().Sync(t.Context(), client.SyncOptions{From: client.Master, To: client.Redis})
		require.NoError(t, err)
		a.link(backup).Heal()
		p.awaitCalm()
		p.assertEverywhere("")
	})
}

func withoutSweeps(cfg *client.Config) { cfg.NoAutoSweep = true }

func TestKeepingWarmCostsNothingUntilTheBackupEvicts(t *testing.T) {
	scripted(t, shape{noRedis: true}, func(t *testing.T, p *pool) {
		a, written := p.client(), 0
		a.set("hot")
		use := func(length time.Duration) {
			for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
				require.Equal(t, "hot from master", a.read())
				require.NoError(t, a.put(name("k", written), nil))
				written++
			}
		}
		use(20 * time.Second)
		assert.Zero(t, strings.Count(p.net.Trace(key), "> backup-0 mg"))

		p.memcached[backup].SetCapacity(600) // which lasts 6 s
		use(20 * time.Second)
		copies := strings.Count(p.net.Trace(key), "> backup-0 add")
		use(30 * time.Second)
		assert.Equal(t, []string{"hot", "hot"}, p.copies())
		assert.Equal(t, copies, strings.Count(p.net.Trace(key), "> backup-0 add"), "once it is back, bumps keep it there")
		assert.InDelta(t, 22, a.status(backup).Bumps, 8)
	})
}

// Otherwise the backup would count as refilled, and its misses would keep the master from being refilled from Redis.
func TestASweepNoticesThatTheNodeWhichItListsHasRestarted(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.set("v")
		p.awaitCalm()
		p.restart(backup)
		time.Sleep(timeout)
		p.hosts[master].Restart()
		time.Sleep(3 * bound)
		a.warmUp()
		time.Sleep(patience)
		p.assertEverywhere("v")
	})
}
