package sim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/simnet"
)

// These tests have a client that the pool moves on without.

func TestAClientThatWasLeftBehindCatchesUpBeforeItAnswers(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a, z := p.member(), p.member()
		a.set("old")
		a.Pause()
		p.awaitMove()
		z.set("new")
		a.Resume()
		assert.Equal(t, "new from master", a.read())
	})
}

// The race on noteWritten.
func TestASetThatIsPausedThroughAMoveCountsAsMissedByTheNewHome(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a, z := p.member(), p.member()
		z.set("old")
		a.pauseAt(master, "ms "+key)
		var err error
		set := inBackground(func() { err = a.trySet("new") })
		p.awaitMove()
		a.Resume()
		p.await(set)
		p.awaitCalm()
		if p.assertEverywhere("new"); err != nil {
			assert.ErrorIs(t, err, client.ErrOutcomeUnknown)
		}
	})
}

func TestWhatAClientWroteWhileAloneWithoutRedisCountsAsMissedByTheNewHome(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a, z := p.member(keepOutOfRedis), p.member(keepOutOfRedis)
		z.set("old")
		a.lose(redis)
		p.awaitMove()
		a.set("new")
		require.Equal(t, "old from master", z.read())
		a.link(redis).Heal()
		time.Sleep(4 * bound)
		assert.Equal(t, "new from master", z.read())
	})
}

// The race on sendToStandby.
func TestAnIncrementThatIsPausedThroughAMoveUndoesNoLaterOne(t *testing.T) {
	for _, request := range []string{"mg " + key, "cas " + key} {
		replacingMaster(t, func(t *testing.T, p *pool) {
			a, z := p.member(), p.member()
			_, ready, release := p.memberStoppingAt("ready")
			z.set("0")
			p.await(ready)
			time.Sleep(bound)
			a.link(joiner).Trap(simnet.Trap{Text: request, Before: func() {
				a.Pause()
				a.AwaitResume() // here, so that the request's deadline is yet to start
			}})
			paused := inBackground(func() { _, _ = a.Cache.Increment(t.Context(), key, 1) })
			z.increment()
			release()
			p.awaitMove()
			require.EqualValues(t, 3, z.increment())
			a.Resume()
			p.await(paused)
			p.awaitCalm()
			assert.EqualValues(t, 4, z.increment())
		})
	}
}

func TestAnIncrementWhoseReplyIsReadAfterAMoveIsNotMirrored(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a, z := p.member(), p.member()
		z.set("0")
		a.link(master).Trap(simnet.Trap{Text: "incr " + key, LateReply: timeout / 2})
		paused := inBackground(func() {
			_, err := a.Cache.Increment(t.Context(), key, 1)
			assert.ErrorIs(t, err, client.ErrOutcomeUnknown)
		})
		a.Pause()
		p.awaitMove()
		require.EqualValues(t, 2, z.increment())
		a.Resume()
		p.await(paused)
		p.assertEverywhere("2")
	})
}

func TestARepairThatIsPausedThroughAMoveCopiesNothingFromTheOldHome(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a, z := p.member(), p.member()
		a.lose(backup)
		z.lose(backup)
		a.set("old")
		reading, read := a.hold(master, "mg "+key)
		a.link(backup).Heal()
		p.await(reading)
		a.Pause()
		z.link(backup).Heal()
		p.awaitMove()
		z.remove()
		read()
		a.Resume()
		time.Sleep(2 * bound)
		assert.NotRegexp(t, `client1/\d+ +> backup-0 add `, p.net.Trace(key))
	})
}

func TestAClientThatStartsWithoutRedisAndWritesMuchCostsTheRingsNothing(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		p.hosts[redis].Freeze()
		a := p.client(p.mover.wanting(p.mover.from, bound), func(cfg *client.Config) { cfg.JournalLimit = 50 })
		a.set("v")
		a.putMany(100, "v")
		p.hosts[redis].Thaw()
		p.awaitThat(func() bool { return a.Cache.Stats().Move.Epoch == 1 })
		time.Sleep(bound)
		assert.Equal(t, "v from master", a.read())
	})
}

// The race on recheck.
func TestACopierThatIsPausedThroughAMoveDoesNotTakeThePurgeForADelete(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		p.growSoThatKeyMoves()
		a, z := p.member(), p.member()
		a.set("v")
		time.Sleep(bound / 2)
		p.memcached[backup].Evict(key)
		a.pauseAt(master, key+" f c u")
		synced := inBackground(func() {
			_, _ = a.Cache.Admin().Sync(t.Context(), client.SyncOptions{From: client.Master, To: client.Backup}) // only its copy matters
		})
		p.awaitMove()
		a.Resume()
		p.await(synced)
		p.awaitCalm()
		assert.Equal(t, "v from master", z.read())
		p.assertEverywhere("v")
	})
}
