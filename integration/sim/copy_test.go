package sim

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/simnet"
)

// refilling returns two clients of a restarted master, whose mirrors hold "old".
func refilling(p *pool) (a, z *process) {
	a, z = p.client(leaveRepairsToOthers), p.client()
	z.set("old")
	p.awaitCalm()
	p.hosts[master].Restart()
	a.warmUp()
	z.warmUp()
	p.awaitCalm()
	return a, z
}

// deleteReachesBackupLate has a refill the master after z's delete has been there, and
// look at the backup before the delete has.
func deleteReachesBackupLate(p *pool, a, z *process) {
	z.link(backup).Trap(simnet.Trap{Text: key, Late: timeout / 2})
	deleted := inBackground(z.remove)
	assert.Equal(p.t, "old from backup", a.read())
	p.await(deleted)
	require.Equal(p.t, []string{"old", "", ""}, p.copies())
}

// The race on copy.
func TestACopyThatRacedADeleteIsTakenBackHoweverLateItsMakerLooksAgain(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := refilling(p)
		deleteReachesBackupLate(p, a, z)
		a.Pause()
		time.Sleep(bound)
		assert.Equal(t, []string{"old", "", ""}, p.copies(), "the deleter must not spread it")
		time.Sleep(patience)
		p.assertEverywhere("old") // as its maker may have died, and a key on one server alone is not safe
		a.Resume()
		p.awaitCalm()
		p.assertEverywhere("")
	})
}

func TestCopiesOfACopyThatRacedADeleteAreTakenBackThoughItsSourceHasRestarted(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := refilling(p)
		deleteReachesBackupLate(p, a, z)
		a.Pause()
		time.Sleep(patience)
		p.assertEverywhere("old")
		p.hosts[backup].Restart()
		a.Resume()
		time.Sleep(patience)
		p.assertEverywhere("")
	})
}

func TestACopyThatRacedADeleteIsTakenBackThoughItsSourceIsGone(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := refilling(p)
		deleteReachesBackupLate(p, a, z)
		p.hosts[backup].Kill()
		time.Sleep(bound)
		assert.Equal(t, "miss", z.read())
	})
}

// The race on recheck.
func TestACopyIsNotConfirmedByACopyOfItself(t *testing.T) {
	t.Run("the source is rewritten", func(t *testing.T) { copyComesBack(t, true) })
	t.Run("the source still matches", func(t *testing.T) { copyComesBack(t, false) })
}

func copyComesBack(t *testing.T, evicted bool) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := refilling(p)
		adding, add := a.hold(master, "add "+key)
		read := inBackground(func() { a.read() })
		p.await(adding)
		z.lose(backup)
		z.remove()
		if evicted {
			p.memcached[backup].Evict(key)
		}
		looking, look := a.hold(backup, "mg "+key)
		add()
		p.await(looking)
		z.link(backup).Heal()
		time.Sleep(2 * bound)
		require.Equal(t, []string{"old", "old", ""}, p.copies())
		look()
		p.await(read)
		p.awaitCalm()
		p.assertEverywhere("")
	})
}

// Two Sets have raced, and the master has restarted before they were settled.
func TestACopyInDoubtGivesWayToAnotherValueAndNotToAMiss(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := refilling(p)
		p.memcached[backup].Connect().Step([]byte("set "+key+" 0 0 5\r\nrival\r\n"), nil)
		require.Equal(t, "rival from backup", a.read())
		a.Pause()
		p.askRedis("zadd", "twinring:j1:{twinring}:keys:backup-0", "2", key) // an entry from before either Set
		p.askRedis("hset", "twinring:j1:{twinring}:summary", "count:backup-0", "1", "rev", "4")
		z.pauseAt(redis, "lock:redis:checks") // once it has repaired the backup from the master
		z.warmUp()
		time.Sleep(2 * bound)
		require.Equal(t, []string{"rival", "rival", "old"}, p.copies())
		a.Resume()
		time.Sleep(bound)
		assert.Equal(t, "old from master", a.read())
		z.Resume()
		p.awaitCalm()
		p.assertEverywhere("old")
	})
}

func TestACopyFollowsASourceThatChangedUnderIt(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := refilling(p)
		adding, add := a.hold(master, "add "+key)
		read := inBackground(func() { a.read() })
		p.await(adding)
		z.set("new")
		p.memcached[master].Evict(key)
		add()
		p.await(read)
		p.assertEverywhere("new")
	})
}

func TestASyncDoesNotUndoASlowDelete(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		z.set("old")
		p.awaitCalm()
		a.stall(master, key)
		deleted := inBackground(a.remove)
		_, err := z.Cache.Admin().Sync(t.Context(), client.SyncOptions{From: client.Master, To: client.Backup})
		require.NoError(t, err)
		require.Equal(t, "old", p.copies()[1])
		p.await(deleted)
		p.assertEverywhere("")
	})
}

func TestACopyStaysThoughItsSourceWasGivenTheSameValueAgain(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		z.lose(backup)
		z.set("v")
		z.link(backup).Heal()
		p.awaitCalm() // the repair leaves a notice on the backup
		p.hosts[master].Restart()
		a.warmUp()
		require.Equal(t, "v from backup", a.read())
		z.set("v")
		p.awaitCalm()
		p.assertEverywhere("v")
	})
}

// The race on inspectClean.
func TestACopierIsNotMisledByARepairOfItsSource(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(leaveRepairsToOthers), p.client()
		z.set("old")
		p.awaitCalm()
		z.lose(master)
		z.set("new")
		p.redis.Evict(recordPrefix + key)
		asking, ask := a.hold(redis, "ask")
		synced := inBackground(func() {
			_, err := a.Cache.Admin().Sync(t.Context(), client.SyncOptions{From: client.Master, To: client.Redis})
			assert.NoError(t, err)
		})
		p.await(asking)
		z.link(master).Heal()
		time.Sleep(2 * bound)
		ask()
		for range 200 {
			time.Sleep(time.Millisecond / 10)
			require.NotEqual(t, "old", p.copies()[2])
		}
		p.await(synced)
	})
}

func TestARedisCopyThatRacedADeleteDoesNotVouchForTheRings(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(leaveRepairsToOthers), p.client()
		z.set("old")
		p.awaitCalm()
		p.redis.Evict(recordPrefix + key)
		z.lose(master, backup)
		swapping, swap := a.hold(redis, aRecordScript)
		synced := inBackground(func() {
			_, _ = a.Cache.Admin().Sync(t.Context(), client.SyncOptions{From: client.Master, To: client.Redis})
		})
		p.await(swapping)
		z.remove()
		looking, look := a.hold(master, "mg "+key)
		swap()
		p.await(looking)
		z.link(master).Heal()
		z.link(backup).Heal()
		time.Sleep(2 * bound)
		look()
		p.await(synced)
		p.awaitCalm()
		p.assertEverywhere("")
	})
}

func TestACopyThatLandsLateAfterADeleteIsTakenBackWhereverItHasSpread(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		z.set("old")
		p.awaitCalm()
		p.memcached[backup].Evict(key)
		a.link(backup).Trap(simnet.Trap{Text: "add " + key, Late: 2 * timeout})
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		defer cancel()
		inBackground(func() { _, _ = a.Cache.Admin().Sync(ctx, client.SyncOptions{From: client.Master, To: client.Backup}) })
		z.remove()
		time.Sleep(3 * timeout)
		require.Equal(t, []string{"", "old", ""}, p.copies())
		_, err := z.Cache.Admin().Sync(t.Context(), client.SyncOptions{From: client.Backup, To: client.Master})
		require.NoError(t, err)
		p.awaitCalm()
		p.assertEverywhere("")
	})
}

func TestTwoCopiesThatRacedADeleteDoNotVouchForEachOther(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		a.remove()
		z.set("old")
		time.Sleep(timeout * 5 / 4)
		z.link(master).Trap(simnet.Trap{Text: key, Late: timeout * 3 / 4})
		z.remove() // a settles meanwhile, and takes this delete for its own
		require.Equal(t, []string{"", "old", "old"}, p.copies())
		p.hosts[master].Restart()
		p.awaitCalm()
		p.assertEverywhere("")
	})
}

// Another process's repair can change the master while ours reads it, and is no write that would settle.
func TestARepairThatCannotLookAtItsSourceAgainDoesSoLater(t *testing.T) {
	scripted(t, shape{noRedis: true}, func(t *testing.T, p *pool) {
		a := p.client()
		a.set("old")
		a.lose(backup)
		a.set("read")
		time.Sleep(bound)
		a.link(backup).Trap(simnet.Trap{Text: "cas " + key, Before: func() {
			p.memcached[master].Connect().Step([]byte("set "+key+" 0 0 5\r\nlater\r\n"), nil)
			a.link(master).Cut()
		}})
		a.link(backup).Heal()
		time.Sleep(2 * bound)
		a.link(master).Heal()
		p.awaitCalm()
		p.assertEverywhere("later")
	})
}

// The master's notice of a removal protects a caller's write in the mirrors, but must not protect a copy.
func TestACopyOfACopyIsTakenBackWithIt(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := refilling(p)
		adding, add := a.hold(master, "add "+key)
		inBackground(func() { a.read() })
		p.await(adding)
		z.lose(backup)
		z.remove()
		looking, look := a.hold(backup, "mg "+key)
		add()
		p.await(looking)
		swapping, swap := z.hold(backup, "cas "+key)
		z.link(backup).Heal()
		p.await(swapping) // z's repair has read the refill
		look()
		time.Sleep(3 * timeout)
		require.Equal(t, []string{"", "old", ""}, p.copies())
		z.link(master).Cut() // so that z's first look fails
		swap()
		time.Sleep(3 * timeout)
		z.link(master).Heal()
		p.awaitCalm()
		p.assertEverywhere("")
	})
}

// The race on pool.empty.
func TestAMasterIsNotRefilledBehindAWriteThatItsFlushRemoved(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(leaveRepairsToOthers), p.client()
		z.lose(master)
		require.Error(t, z.Cache.FlushAll(t.Context()))
		a.set("old")
		flushing, flush := z.hold(master, "flush_all")
		z.link(master).Heal()
		p.await(flushing)
		time.Sleep(bound)

		a.link(backup).Trap(simnet.Trap{Text: "ms " + key, Late: timeout * 3 / 4})
		written := inBackground(func() { a.set("new") })
		flush()
		time.Sleep(timeout / 4)
		z.read()
		p.await(written)
		assert.Equal(t, "new from backup", z.read())
	})
}

func TestASecondLookDoesNotTakeACounterThatIsBackAtItsValueForTheCopy(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		a.set("7")
		p.awaitCalm()
		p.hosts[master].Restart()
		require.NoError(t, a.Cache.Ping(t.Context()))
		require.Equal(t, "7 from backup", z.read())
		_, err := a.Cache.Decrement(t.Context(), key, 1)
		require.NoError(t, err)

		time.Sleep(timeout * 14 / 10)
		a.link(backup).Trap(lateBy(timeout*8/10, "ms "+key))
		_, err = a.Cache.Increment(t.Context(), key, 1)
		require.NoError(t, err)
		assert.Equal(t, "7 from master", a.read())
	})
}

// The race on memcachedStore.swap.
func TestACopyIsNotAddedToANodeThatHasRestartedSinceItWasFoundEmpty(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client(leaveRepairsToOthers)
		a.lose(backup)
		a.set("old")
		hasRead, goOn := a.hold(master, "mg twinring:copied1:")
		a.link(backup).Heal()
		p.await(hasRead)
		z.set("new")
		p.hosts[backup].Restart()
		a.warmUp()
		goOn()
		p.awaitCalm()
		assert.NotRegexp(t, `backup-0 add `+key+` .* old`, p.net.Trace(key))
		p.assertEverywhere("new")
	})
}

// The second race on withdrawCopiesOf. A's settling takes Y's delete for its own, and replaces it with the master's value.
func TestACopyIsAlsoTakenBackFromASourceThatWasRepairedWithIt(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, y, z := p.client(leaveRepairsToOthers), p.client(leaveRepairsToOthers), p.client()
		a.remove()
		z.set("v")
		time.Sleep(timeout)
		y.link(master).Cut()
		y.remove()
		repairOvertakesTakingBack(p, a, z)
		p.assertEverywhere("")
	})
}

// The third race on withdrawCopiesOf.
func TestACopyIsFollowedIntoATierThatGotItWhileAnotherWasCleared(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, b := p.client(leaveRepairsToOthers), p.client(leaveRepairsToOthers, keepOutOfRedis)
		y, z := p.client(leaveRepairsToOthers), p.client()
		b.remove() // whose settling will copy v to the backup
		time.Sleep(timeout / 2)
		a.remove() // and this one's to Redis
		z.set("v")
		time.Sleep(timeout)
		y.link(master).Cut()
		y.remove()
		b.Pause()
		repairOvertakesTakingBack(p, a, z)
		p.assertEverywhere("")
	})
}

// repairOvertakesTakingBack has z repair the master from the backup, before a has taken v back from there.
func repairOvertakesTakingBack(p *pool, a, z *process) {
	p.t.Helper()
	require.Equal(p.t, []string{"v", "v", "v"}, p.copies())
	takingBack, takeBack := a.hold(backup, "cas "+key)
	p.await(takingBack)
	time.Sleep(3 * bound)
	require.Zero(p.t, z.Cache.Stats().Nodes[0].Pending)
	takeBack()
	time.Sleep(3 * bound)
}
