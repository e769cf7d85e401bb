package sim

import (
	"context"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/simnet"
)

// missedByMaster returns two clients, of which only z knows that the master has missed its write.
func missedByMaster(p *pool, options ...func(*client.Config)) (a, z *process) {
	a, z = p.client(options...), p.client(options...)
	a.set("first")
	p.awaitCalm()
	z.lose(master)
	z.set("missed")
	return a, z
}

// The race on redisVouches.
func TestARepairKeepsAValueThatRedisHoldsToo(t *testing.T) {
	for name, loseCopy := range map[string]func(p *pool){
		"the backup dies":   func(p *pool) { p.hosts[backup].Kill() },
		"the backup evicts": func(p *pool) { p.memcached[backup].Evict(key) },
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, shape{}, func(t *testing.T, p *pool) {
				a, z := missedByMaster(p)
				a.set("new")
				loseCopy(p)
				z.link(master).Heal()
				time.Sleep(3 * bound)
				assert.Equal(t, "new from master", z.read())
				assert.Equal(t, "new", p.copies()[2])
			})
		})
	}
}

func TestARepairKeepsAValueThatRedisHoldsWithAnotherExpiry(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := missedByMaster(p)
		a.set("new")
		require.NoError(t, z.Cache.Touch(t.Context(), key, 30))
		p.hosts[backup].Kill()
		z.link(master).Heal()
		time.Sleep(3 * bound)
		assert.Equal(t, "new from master", z.read())
		time.Sleep(30 * time.Second)
		assert.Equal(t, "miss", z.read())
	})
}

func TestAWriteThatReplacedItsOwnCopyInRedisOutlivesBothRings(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		a.link(redis).Trap(simnet.Trap{Text: recordPrefix + key, Late: timeout / 2})
		set := inBackground(func() { a.set("v") })
		synced := inBackground(func() {
			_, _ = z.Cache.Admin().Sync(t.Context(), client.SyncOptions{From: client.Master, To: client.Redis}) // it may outlast the rings
		})
		time.Sleep(timeout / 4)
		require.Equal(t, "v", p.copies()[2], "the copy did not come first")
		p.await(set)
		p.hosts[master].Restart()
		p.hosts[backup].Restart()
		p.await(synced)
		time.Sleep(3 * bound)
		assert.Equal(t, "v", p.copies()[2])
	})
}

// A lock's record is strict, like a copy's, so it cannot confirm the backup's copy once the master has restarted.
func TestALockWhoseCopyIsTakenBackIsRefilledFromRedis(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client(withoutSweeps)
		a.lose(backup)
		require.NoError(t, a.Cache.Add(t.Context(), &memcache.Item{Key: key, Value: []byte("held")}))
		a.link(backup).Heal()
		p.awaitThat(func() bool { return p.copies()[1] != "" })
		time.Sleep(timeout / 10)
		adding, add := p.client().hold(master, "add "+key)
		p.hosts[master].Restart()
		a.link(master).Cut()
		p.await(adding) // the other client's sweep, which will find its source gone and take its own copy back
		a.link(master).Heal()
		p.awaitThat(func() bool { return p.copies()[1] == "" })
		add()
		time.Sleep(10 * bound)
		p.assertEverywhere("held")
	})
}

// The race on askForEntries.
func TestAWriteThatMissesARingSurvivesAnEntryThatItHadNotHeardOf(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := missedByMaster(p, keepOutOfRedis)
		p.hosts[backup].Kill()
		a.set("new")
		z.link(master).Heal()
		time.Sleep(3 * bound)
		assert.Equal(t, "new from master", z.read())
	})
}

func TestARepairAsksWhetherItsEntryWasClearedBeforeItRemoves(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(keepOutOfRedis, leaveRepairsToOthers), p.client(keepOutOfRedis)
		z.lose(master)
		z.set("missed")
		picked, release := z.hold(master, "mg "+key)
		z.link(master).Heal()
		p.await(picked)
		surveying, survey := z.hold(redis, aSurvey) // or a survey would tell z
		p.await(surveying)
		p.hosts[backup].Kill()
		time.Sleep(timeout) // a learns of the entry
		a.set("new")
		release()
		time.Sleep(2 * timeout)
		survey()
		time.Sleep(3 * bound)
		assert.Equal(t, "new", p.copies()[0])
	})
}

func TestARepairKeepsAValueThatWasWrittenAfterAnUnansweredOne(t *testing.T) {
	for name, late := range map[string]time.Duration{"lands before it": 0, "lands on top of it": 2 * timeout} {
		t.Run(name, func(t *testing.T) {
			scripted(t, shape{}, func(t *testing.T, p *pool) {
				a, z := p.client(keepOutOfRedis), p.client(keepOutOfRedis)
				z.link(master).Trap(simnet.Trap{Text: key, Late: late, LateReply: bound})
				z.set("unanswered")
				z.link(master).Cut()
				p.hosts[backup].Kill()
				a.set("new")
				z.link(master).Heal() // z shares its entry afresh
				time.Sleep(4 * bound)
				assert.Equal(t, map[bool]string{true: "new", false: ""}[late == 0], p.copies()[0])
			})
		})
	}
}

// Nothing tells z's repair that the master has a newer write, so it removes that.
func TestSettlingDoesNotSpreadARepairsRemoval(t *testing.T) {
	scripted(t, shape{noRedis: true}, func(t *testing.T, p *pool) {
		a, z := missedByMaster(p)
		z.lose(backup)
		settling, settle := a.hold(master, key+" f c u")
		a.set("new")
		p.await(settling)
		z.link(master).Heal()
		time.Sleep(bound)
		settle()
		time.Sleep(bound)
		assert.Equal(t, []string{"", "new"}, p.copies())
	})
}

func TestARingThatARepairLeftEmptyDoesNotEmptyRedis(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.lose(master, backup)
		a.stall(redis, key)
		a.set("v")
		a.link(master).Heal()
		a.link(backup).Heal()
		p.awaitCalm()
		assert.Equal(t, []string{"", "", "v"}, p.copies())
	})
}

func TestSettlingDoesNotSpreadTheBackupsEviction(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.lose(master)
		a.set("v")
		p.memcached[backup].Evict(key)
		time.Sleep(bound)
		assert.Equal(t, "v from redis", a.read())
	})
}

func TestAFetchThatGivesUpItsMarkerLosesNoWriteThatTheMarkerReplaced(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client(leaveRepairsToOthers)
		z.lose(master)
		z.remove()
		a.Pause() // or it would repair the master
		z.link(master).Heal()
		time.Sleep(timeout)
		a.Resume()
		time.Sleep(5 * time.Millisecond)

		a.link(backup).Trap(simnet.Trap{Text: "ms " + key, Late: timeout / 4})
		a.link(redis).Trap(simnet.Trap{Text: recordPrefix + key, Late: timeout / 4})
		written := inBackground(func() { a.set("written") })
		z.Fetch(3*timeout, key)
		p.await(written)
		p.awaitCalm()
		p.assertEverywhere("written")
	})
}

func TestAClientRemembersTheOldMasterThoughRedisForgetsIt(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.set("v")
		p.hosts[master].Kill()
		a.close() // it leaves checks, which would take a miss on the master for a delete
		z := p.client()
		time.Sleep(2 * bound)
		p.hosts[redis].Restart()
		time.Sleep(2 * bound)
		p.hosts[master].Restart()
		p.awaitCalm()
		assert.Equal(t, "v from backup", p.client().read())
		assert.Equal(t, "v from master", z.read())
	})
}

// A slow write's confirmation gives the source another token, as a copier would.
func TestACopyIsNotTakenBackBecauseItsSourceWasACopyBefore(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.lose(backup, redis)
		a.set("v")
		a.link(backup).Heal()
		time.Sleep(bound) // the backup gets a copy, and a notice
		a.lose(master)
		a.link(redis).Heal()
		p.awaitThat(func() bool { return p.copies()[2] != "" })
		p.memcached[backup].Connect().Step([]byte("append "+key+" 0 0 0\r\n\r\n"), nil)
		time.Sleep(bound)
		assert.Equal(t, []string{"v", "v", "v"}, p.copies())
	})
}

func TestASlowWriteStaysOnARingThatItsWriterLosesBeforeConfirming(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.lose(master)
		a.stall(backup, key)
		a.link(backup).Trap(simnet.Trap{Text: "mg " + key, Late: 2 * timeout})
		a.set("v")
		p.redis.Evict(recordPrefix + key) // which would vouch for the backup's item
		a.link(master).Heal()
		a.link(backup).SetDelay(0)
		p.awaitCalm()
		assert.Equal(t, "v", p.copies()[1])
	})
}

// The second race on repair.
func TestASecondReplayOfAnEntryDoesNotPutARefillInDoubt(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(keepOutOfRedis), p.client(keepOutOfRedis)
		a.link(backup).DropReplies()
		a.set("v")
		inspecting, inspect := a.hold(backup, "mg "+key)
		a.link(backup).Heal()
		p.await(inspecting)
		p.awaitThat(func() bool { return z.Cache.Stats().Nodes[1].Pending == 0 })
		inspect()
		time.Sleep(timeout / 2)
		p.restart(master)
		time.Sleep(timeout / 2)
		require.Equal(t, "v from backup", z.read())
		time.Sleep(bound)
		assert.Equal(t, []string{"v", "v"}, p.copies()[:2])
	})
}

// The race on swapAll.
func TestAMirrorGetsBackTheWriteThatAnUndoneFillReplaced(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		z.link(redis).Trap(lateBy(timeout/4, recordPrefix+key))
		z.link(master).Trap(lateBy(timeout*3/4, key))
		set := inBackground(func() { z.set("z") })
		time.Sleep(timeout / 8)
		_, err := a.Cache.Fetch(t.Context(), key, time.Hour, func(context.Context) ([]byte, error) {
			time.Sleep(timeout / 4)
			return []byte("loaded"), nil
		})
		require.NoError(t, err)
		require.Equal(t, []string{"", "", "z"}, p.copies())
		p.await(set)
		p.awaitCalm()
		p.assertEverywhere("z")
	})
}

// The race on isUndisputed.
func TestARefillOutlastsItsMakersLossOfBothRings(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client(withoutSweeps)
		require.NoError(t, a.Cache.Add(t.Context(), &memcache.Item{Key: key, Value: []byte("held")}))
		p.awaitCalm()
		p.hosts[master].Restart()
		p.awaitThat(func() bool { return a.read() == "held from backup" && p.copies()[0] == "held" })
		a.lose(master, backup)
		time.Sleep(bound)
		a.link(master).Heal()
		time.Sleep(4 * bound)
		a.link(backup).Heal()
		time.Sleep(4 * bound)
		p.assertEverywhere("held")
	})
}

// The race on mayBeLockOrLateCopy.
func TestTheWinnerOfTwoSetsOutlivesAMasterThatRestartsDuringItsRepair(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		a.lose(backup)
		z.lose(backup)
		a.link(redis).Trap(simnet.Trap{Text: recordPrefix + key, Late: timeout / 2})
		lost := inBackground(func() { a.set("loser") })
		z.set("winner")
		p.await(lost)
		require.Equal(t, []string{"winner", "", "loser"}, p.copies())
		a.link(backup).Heal()
		p.awaitThat(func() bool { return p.copies()[1] == "winner" })
		time.Sleep(timeout / 10)
		require.Equal(t, "winner", p.copies()[2])
		p.hosts[master].Restart()
		z.link(backup).Heal()
		time.Sleep(10 * bound)
		p.assertEverywhere("winner")
	})
}

// The race on put.
func TestARedisCopyThatIsOnlyGivenAnExpiryStillConfirmsARefill(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(leaveRepairsToOthers), p.client(withoutSweeps)
		inspecting, inspect := z.hold(redis, recordPrefix+key)
		a.set("v")
		p.restart(master) // so the write's settling has the mirrors checked
		p.await(inspecting)
		inspect()
		time.Sleep(timeout / 10)
		require.Equal(t, "v from backup", a.read())
		require.NoError(t, a.Cache.Touch(t.Context(), key, 3600))
		a.Pause()
		time.Sleep(2 * timeout)
		p.hosts[backup].Restart()
		a.Resume()
		time.Sleep(3 * bound)
		assert.Equal(t, "v from master", z.read())
		assert.Equal(t, "v", p.copies()[2])
	})
}
