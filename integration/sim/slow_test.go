package sim

import (
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/simnet"
)

// replayOvertakes has z replay an older write while a's next is on its way to the backup.
func replayOvertakes(p *pool, write func(a *process)) *process {
	a, z := p.client(leaveRepairsToOthers), p.client()
	z.set("1")
	p.awaitCalm()
	z.lose(master)
	a.stall(backup, key)
	z.set("2")
	written := inBackground(func() { write(a) })
	z.link(master).Heal()
	p.await(written)
	return a
}

// The race on confirm.
func TestAReplayDoesNotUndoASlowSet(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, p *pool) {
		replayOvertakes(p, func(a *process) {
			a.set("new")
			p.assertEverywhere("new")
		})
		p.awaitCalm()
		p.assertEverywhere("new")
	})
}

func TestASlowSetVoidsTheTokenOfAReplayThatIsPaused(t *testing.T) {
	scripted(t, shape{noRedis: true}, func(t *testing.T, p *pool) {
		var release func()
		a := replayOvertakes(p, func(a *process) {
			_, release = p.seats[1].client().hold(master, "cas "+key)
			a.set("new")
		})
		release()
		for range 100 {
			time.Sleep(50 * time.Microsecond)
			require.Equal(t, "new", p.copies()[0])
		}
		assert.Equal(t, "new from master", a.read())
	})
}

func TestASlowDeleteThatAReplayUndidIsNotAcknowledged(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, p *pool) {
		replayOvertakes(p, func(a *process) {
			assert.ErrorIs(t, a.Cache.Delete(t.Context(), key), client.ErrOutcomeUnknown)
		})
		p.awaitCalm()
	})
}

func TestASlowIncrementThatAReplayUndidIsNotAcknowledgedOrRepeated(t *testing.T) {
	scripted(t, shape{noRedis: true}, func(t *testing.T, p *pool) {
		replayOvertakes(p, func(a *process) {
			_, err := a.Cache.Increment(t.Context(), key, 10)
			assert.ErrorIs(t, err, client.ErrOutcomeUnknown)
		})
		p.awaitCalm()
		p.assertEverywhere("2")
	})
}

func TestASlowWriteThatALaterOneOvertookSucceedsAndLoses(t *testing.T) {
	for name, write := range map[string]func(a *process) error{
		"set":    func(a *process) error { return a.trySet("5") },
		"delete": func(a *process) error { return a.Cache.Delete(a.pool.t.Context(), key) },
		"append": func(a *process) error {
			return a.Cache.Append(a.pool.t.Context(), &memcache.Item{Key: key, Value: []byte("0")})
		},
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutRedis(t, func(t *testing.T, p *pool) {
				a, z := p.client(), p.client()
				z.set("1")
				a.stall(backup, key)
				written := inBackground(func() { assert.NoError(t, write(a)) })
				z.set("later")
				p.await(written)
				time.Sleep(bound)
				p.assertEverywhere("later")
			})
		})
	}
}

func TestASetThatReachesTheMasterLongAfterAnotherSettledLeavesNoTierApart(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		a.stall(master, key)
		written := inBackground(func() { a.set("a") })
		time.Sleep(timeout)
		z.set("z")
		p.await(written)
		time.Sleep(bound)
		p.assertEverywhere("a")
	})
}

// The backup decides, so it is the master that takes the write late.
func TestASlowWriteThatTheBackupDecidedFollowsTheMastersOrder(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		z.set("old")
		p.awaitCalm()
		a.lose(master)
		deciding, decide := a.hold(backup, "replace "+key)
		written := inBackground(func() { assert.NoError(t, a.Cache.Replace(t.Context(), &memcache.Item{Key: key, Value: []byte("a")})) })
		p.await(deciding)
		a.link(master).Heal()
		time.Sleep(bound)
		mirroring, mirror := a.hold(master, "ms "+key)
		decide()
		p.await(mirroring)
		z.set("z")
		time.Sleep(bound)
		mirror()
		p.await(written)
		p.awaitCalm()
		p.assertEverywhere("a")
	})
}

func TestASlowWriteThatLosesItsTiersLeavesThemToBeCompared(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		arrived, release := a.hold(backup, "ms "+key)
		written := inBackground(func() { _ = a.trySet("a") }) // the outcome may be unknown
		p.await(arrived)
		time.Sleep(timeout)
		z.set("z")
		time.Sleep(bound)
		a.link(master).Cut()
		a.link(redis).Cut()
		a.link(backup).Trap(simnet.Trap{Text: "mg " + key, Before: a.link(backup).Cut})
		release()
		p.await(written)
		for _, n := range p.nodes() {
			a.link(n).Heal()
		}
		p.awaitCalm()
		held := p.copies()
		assert.NotContains(t, held, "a", "the master did not keep it")
	})
}

func TestASlowFlushAllLeavesNothingThatWasCopiedMeanwhile(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		z.set("old")
		p.awaitCalm()
		p.hosts[master].Restart()
		require.NoError(t, a.Cache.Ping(t.Context()))
		a.stall(backup, "flush_all")
		flushed := inBackground(func() { assert.NoError(t, a.Cache.FlushAll(t.Context())) })
		assert.Equal(t, "old from backup", z.read())
		p.await(flushed)
		p.assertEverywhere("")
	})
}

func TestAFastWriteSendsOneCommandToEachTierAndIsSettledByItsToken(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		p.addSeat().start().set("v")
		p.awaitCalm()
		trace := p.net.Trace(key)
		assert.Regexp(t, `^(.* (set|ms) .*\n){3}.* mg the-key f c u => HD f0 c\d+\n$`, trace)
		assert.Empty(t, p.net.Trace("twinring:copied"))
	})
}

// The entry that a slow write finds after it was sent may be that of a later write.
func TestASlowWriteDoesNotClearALaterWritesEntry(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		a.lose(backup)
		arrived, release := a.hold(redis, ":keys:")
		written := inBackground(func() { a.set("a") })
		p.await(arrived)
		z.set("replaced")
		z.lose(master)
		z.set("last")
		release()
		p.await(written)
		time.Sleep(bound)
		for range 50 {
			assert.NotContains(t, a.read(), "replaced")
			time.Sleep(timeout / 5)
		}
	})
}

func TestARepairGoesOnThoughASlowWriteStoredTheOldValueAgain(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(leaveRepairsToOthers), p.client()
		arrived, release := a.hold(backup, "ms "+key)
		written := inBackground(func() { a.set("a") })
		p.await(arrived)
		z.set("replaced")
		z.lose(master)
		z.remove()
		swapping, swap := z.hold(master, "cas "+key)
		z.link(master).Heal()
		p.await(swapping)
		release()
		p.await(written)
		swap()
		p.awaitCalm()
		assert.NotContains(t, p.copies(), "replaced")
	})
}

func TestATierThatMissedASlowSetIsRepairedAgainAfterTheSetIsRepeated(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(leaveRepairsToOthers), p.client()
		a.lose(master)
		z.lose(backup)
		z.set("old")
		journalling, journal := a.hold(redis, "missed")
		looking, look := a.hold(backup, "mg "+key)
		written := inBackground(func() { a.set("new") })
		p.await(journalling)
		z.link(backup).Heal()
		time.Sleep(bound) // z repairs the backup from the master
		journal()
		p.await(looking)
		time.Sleep(bound) // and the master from the backup
		look()
		p.await(written)
		a.link(master).Heal()
		p.awaitCalm()
		assert.NotContains(t, p.copies(), "old")
	})
}

func TestASlowWriteDoesNotUndoATouch(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		a.stall(backup, key)
		voiding, void := a.hold(master, "append "+key)
		written := inBackground(func() { a.set("a") })
		require.NoError(t, z.Cache.Set(t.Context(), &memcache.Item{Key: key, Value: []byte("z"), Expiration: 5}))
		p.await(voiding)
		require.NoError(t, z.Cache.Touch(t.Context(), key, 3600))
		void()
		p.await(written)
		time.Sleep(10 * time.Second)
		assert.Equal(t, "z from master", z.read())
	})
}
