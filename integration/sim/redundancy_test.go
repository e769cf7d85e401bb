package sim

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/internal/marker"
	"github.com/twinring/twinring/internal/simnet"
)

// The race on fillAfterRefill.
func TestASetThatLostToADeleteAndRefillsTheMasterReachesRedisAgain(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(withoutSweeps), p.client(withoutSweeps)
		p.restart(master)
		time.Sleep(2 * bound)
		a.link(backup).Trap(simnet.Trap{Text: key, Late: timeout * 9 / 10})
		set := inBackground(func() { a.set("v") })
		z.remove()
		p.await(set)
		time.Sleep(timeout) // z has settled, and a has not
		require.Equal(t, []string{"", "v", ""}, p.copies())
		assert.Equal(t, "v from backup", z.read())
		p.awaitCalm()
		p.assertEverywhere("v")
	})
}

// The race on hidesDelete.
func TestADeleteThatTookAFillFromRedisIsSettledThoughALeaseFollowedIt(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z, slow := p.client(), p.client(), p.client()
		slow.link(redis).Trap(simnet.Trap{Text: aRecordScript, Late: timeout * 3 / 4})
		fetched := inBackground(func() {
			_, err := slow.Cache.Fetch(t.Context(), key, time.Hour, func(context.Context) ([]byte, error) {
				time.Sleep(bound)
				return []byte("late"), nil
			})
			assert.NoError(t, err)
		})
		z.link(redis).Trap(simnet.Trap{Text: key, Late: timeout / 2})
		deleted := inBackground(z.remove)
		a.set("v")
		p.await(deleted)
		p.await(fetched)
		require.Equal(t, "v", p.copies()[0])
		p.awaitCalm()
		p.assertEverywhere("v")
	})
}

func TestRedisIsRefilledByAClientThatStartedWhileItWasDown(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.set("v")
		a.close()
		p.hosts[redis].Kill()
		p.client()
		p.hosts[redis].Restart()
		time.Sleep(10 * bound)
		p.assertEverywhere("v")
	})
}

// A Redis that has restarted takes a dozen round trips to put on record.
func TestTheReturnOfASlowRedisDoesNotStarveSurveys(t *testing.T) {
	const roundTrip = timeout * 3 / 4
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.lose(backup, redis)
		a.set("v")
		p.hosts[redis].Restart()
		p.client().set("v") // it loads the scripts, whose round trips would otherwise fall among a's surveys by chance
		time.Sleep(2 * bound)
		a.link(redis).Heal()
		a.link(redis).SetDelay(roundTrip / 2)
		p.awaitThat(func() bool { return a.status(redis).State != client.Down })
		took := paced(t, 100, 3*bound, func(int) error {
			_, err := a.Cache.Get(t.Context(), key)
			return err
		})
		assert.Less(t, quantile(took, 1), timeout)
	})
}

func TestASetThatASyncPutsBackWhileItSettlesReachesRedisAgain(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		a.link(backup).Trap(simnet.Trap{Text: key, Late: timeout / 2})
		set := inBackground(func() { a.set("v") })
		z.remove()
		p.await(set)
		settling, settle := a.hold(backup, "mg "+key)
		p.await(settling)
		_, err := z.Cache.Admin().Sync(t.Context(), client.SyncOptions{From: client.Backup, To: client.Master})
		require.NoError(t, err)
		settle()
		p.awaitCalm()
		p.assertEverywhere("v")
	})
}

// Redis is repaired from a master that a repair has emptied, and the backup still has the value.
func TestRedisGetsTheValueThatOnlyTheBackupKept(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client(leaveRepairsToOthers)
		a.set("old")
		p.awaitCalm()
		a.lose(master, redis)
		a.set("v")
		a.lose(backup)
		a.link(master).Heal()
		time.Sleep(3 * bound)
		require.Equal(t, []string{"", "v", "old"}, p.copies())
		a.link(backup).Heal()
		a.link(redis).Heal()
		p.awaitCalm()
		z.lose(master, backup)
		assert.Equal(t, "v from redis", z.read())
	})
}

func TestACheckThatMeetsALateMarkerIsMadeAgain(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.lose(backup)
		a.set("v")
		time.Sleep(bound)
		a.lose(master) // so that the backup's repair has no source, and leaves a check
		a.link(backup).Heal()
		time.Sleep(3 * bound)
		a.link(backup).Trap(simnet.Trap{Text: "add " + key, Before: func() {
			lease := marker.New(marker.Lease, 1)
			p.memcached[backup].Connect().Step(fmt.Appendf(nil, "add %s %d 5 %d\r\n%s\r\n", key, marker.Flags, len(lease), lease), nil)
		}})
		a.link(master).Heal()
		time.Sleep(10 * bound)
		p.assertEverywhere("v")
	})
}

// The same race on a master that is not warming, from either mirror.
func TestASetThatLostToADeleteAndIsSyncedToTheMasterReachesTheThirdTierAgain(t *testing.T) {
	set, add := func(a *process) { a.set("v") }, func(a *process) {
		assert.NoError(t, a.Cache.Add(context.Background(), &memcache.Item{Key: key, Value: []byte("v")}))
	}
	for name, c := range map[string]struct {
		write func(*process)
		from  client.Source
		trap  string
	}{"backup": {set, client.Backup, key}, "redis": {set, client.Redis, key}, "an Add": {add, client.Backup, "ms " + key}} {
		t.Run(name, func(t *testing.T) {
			scripted(t, shape{}, func(t *testing.T, p *pool) {
				a, z := p.client(), p.client()
				a.link(map[client.Source]history.Node{client.Backup: backup, client.Redis: redis}[c.from]).Trap(simnet.Trap{Text: c.trap, Late: timeout * 9 / 10})
				set := inBackground(func() { c.write(a) })
				z.remove()
				p.await(set)
				a.Pause()
				time.Sleep(timeout) // z has settled, and a has not
				report, err := z.Cache.Admin().Sync(t.Context(), client.SyncOptions{From: c.from, To: client.Master})
				require.NoError(t, err)
				require.Equal(t, 1, report.Copied)
				a.Resume()
				p.awaitCalm()
				time.Sleep(2 * bound)
				p.assertEverywhere("v")
			})
		})
	}
}
