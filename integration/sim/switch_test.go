package sim

import (
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
)

// These tests are about the moment at which a key's new home takes over.

func TestAHoldEndsWithoutRedisForAClientThatHasNotAgreedToSwitch(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a := p.member()
		_, arrived, _ := p.memberStoppingAt("hold")
		a.set("0")
		p.await(arrived)
		p.awaitThat(func() bool { return a.Cache.Stats().Move.Phase == "hold" })
		p.hosts[redis].Kill()
		began := time.Now()
		assert.EqualValues(t, 1, a.increment())
		assert.Less(t, time.Since(began), bound)
	})
}

func TestAClientThatHasAgreedToSwitchDecidesNothingWithoutRedis(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a := p.member()
		_, arrived, release := p.memberStoppingAt("settle")
		p.await(arrived)
		time.Sleep(timeout)
		a.lose(redis)
		release()
		p.reach("switch")
		assert.ErrorIs(t, a.lock(), client.ErrUnavailable)
		a.set("v")
		assert.Equal(t, "v from master", a.read())
	})
}

// Z's increment reaches the old home last, and loses to A's on the new one.
func TestIncrementsThatCrossOnTheirWayToTheNewHomeAreSettledBeforeItDecides(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a, z := p.member(), p.member()
		_, ready, release := p.memberStoppingAt("ready")
		a.set("0")
		p.await(ready)
		time.Sleep(bound)
		aSwaps, letA := a.hold(joiner, "cas "+key)
		zSwaps, letZ := z.hold(joiner, "cas "+key)
		first := inBackground(func() { a.increment() })
		p.await(aSwaps)
		second := inBackground(func() { z.increment() })
		p.await(zSwaps)
		release()
		p.reach("hold")
		letA()
		p.await(first)
		letZ()
		p.await(second)
		require.Equal(t, "1", p.valueOn(joiner, key))
		time.Sleep(timeout / 2)
		assert.EqualValues(t, 3, z.increment())
	})
}

// Z's unlock reaches the new home after the lock that A took next. Z was holding already, and A was not.
func TestAnUnlockThatIsLateAtTheNewHomeDoesNotFreeTheNextLock(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a, z := p.member(), p.member()
		_, ready, release := p.memberStoppingAt("ready")
		require.NoError(t, z.lock())
		p.await(ready)
		time.Sleep(bound)
		checkingIn, checkIn := a.hold(redis, membersKey)
		p.await(checkingIn)
		release()
		p.awaitThat(func() bool { return z.Cache.Stats().Move.Phase == "hold" })
		z.link(joiner).Trap(lateBy(timeout/4, "delete "+key))
		unlocked := inBackground(z.remove)
		require.NoError(t, a.lock())
		p.await(unlocked)
		checkIn()
		require.Empty(t, p.valueOn(joiner, key))
		assert.ErrorIs(t, z.lock(), memcache.ErrNotStored)
	})
}

// The race in settleswitch.go.
func TestSetsThatCrossAtTheSwitchLeaveOneValue(t *testing.T) {
	replacingMaster(t, func(t *testing.T, p *pool) {
		a, settling, release := p.memberStoppingAt("settle")
		z := p.member()
		p.await(settling)
		time.Sleep(timeout / 4)
		for _, n := range []history.Node{master, backup, redis} {
			a.link(n).Trap(lateBy(timeout/4, key))
		}
		z.link(joiner).Trap(lateBy(timeout/8, key))
		set := inBackground(func() { a.set("a") })
		z.set("z")
		p.await(set)
		require.Equal(t, []string{"a", "a", "a", "z"}, append(p.copies(), p.valueOn(joiner, key)))
		release()
		time.Sleep(bound)
		p.assertEverywhere("z")
	})
}

func TestRacingSetsAreSettledWhileASwitchIsUnconfirmed(t *testing.T) {
	for name, late := range map[string][]history.Node{"at the backup": {backup}, "at the new home too": {backup, joiner}} {
		t.Run(name, func(t *testing.T) {
			replacingMaster(t, func(t *testing.T, p *pool) {
				a, settling, release := p.memberStoppingAt("settle")
				z, alsoSettling, alsoRelease := p.memberStoppingAt("settle")
				p.await(settling)
				p.await(alsoSettling)
				for _, n := range late {
					a.link(n).Trap(lateBy(timeout/4, key))
				}
				set := inBackground(func() { a.set("a") })
				time.Sleep(timeout / 8)
				z.set("z")
				p.await(set)
				require.Equal(t, []string{"z", "a", "z"}, p.copies())
				inNewHome := p.valueOn(joiner, key)
				time.Sleep(bound)
				assert.Equal(t, []string{"z", "z", "z", inNewHome}, append(p.copies(), p.valueOn(joiner, key)))

				release()
				alsoRelease()
				p.awaitMove()
				p.assertEverywhere(p.valueOn(joiner, key))
			})
		})
	}
}
