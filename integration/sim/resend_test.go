package sim

import (
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/internal/simnet"
)

// resetAndOvertake has the first copy of a's write land on n after z's newer one.
func resetAndOvertake(t *testing.T, p *pool, a *process, n history.Node, write func()) {
	z := p.client()
	a.link(n).Trap(simnet.Trap{Text: key, Reset: true, Late: 3 * timeout})
	write()
	z.set("new")
	for range 30 {
		time.Sleep(timeout / 2)
		assert.Contains(t, z.read(), "new from ")
	}
	p.awaitCalm()
	p.assertEverywhere("new")
}

func TestAWriteThatWasSentTwiceIsInDoubt(t *testing.T) {
	for _, n := range []history.Node{master, backup, redis} {
		t.Run("set on "+n.String(), func(t *testing.T) {
			scripted(t, shape{}, func(t *testing.T, p *pool) {
				a := p.client()
				resetAndOvertake(t, p, a, n, func() { a.set("old") })
			})
		})
		t.Run("delete on "+n.String(), func(t *testing.T) {
			scripted(t, shape{}, func(t *testing.T, p *pool) {
				a := p.client()
				resetAndOvertake(t, p, a, n, a.remove)
			})
		})
	}
}

// Left to itself, go-redis sends a command again and reports success.
func TestAUsersRedisClientHidesNoSecondSend(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client(func(cfg *client.Config) {
			rdb := goredis.NewClient(&goredis.Options{Addr: cfg.RedisURL, Dialer: cfg.Dial})
			t.Cleanup(func() { _ = rdb.Close() })
			cfg.RedisURL, cfg.Redis = "", rdb
		})
		resetAndOvertake(t, p, a, redis, func() { a.set("old") })
	})
}

func TestAWriteSentAgainAfterARestartIsNotInDoubt(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		p.awaitCalm()
		a.link(master).Trap(simnet.Trap{Text: key, Before: func() { time.AfterFunc(time.Microsecond, p.hosts[master].Restart) }})
		a.set("v")
		assert.Equal(t, "v from master", a.read())
	})
}

func TestAConnectionThatWasDroppedWhileLongIdleLeavesNoWriteInDoubt(t *testing.T) {
	scripted(t, shape{noRedis: true}, func(t *testing.T, p *pool) {
		a := p.client()
		time.Sleep(time.Minute)
		for _, n := range p.nodes() {
			a.link(n).Reset()
		}
		a.set("v")
		assert.Equal(t, "v from master", a.read())
	})
}

// The race on commandsOf.
func TestAConditionalWriteIsNotDecidedByAMasterThatRestartedSinceItsRead(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.set("41")
		p.awaitCalm()
		a.link(redis).Trap(simnet.Trap{Text: "exists", Late: timeout * 3 / 4})
		restart := time.AfterFunc(timeout/4, p.hosts[master].Restart)
		n, err := a.Cache.Increment(t.Context(), key, 1)
		assert.False(t, restart.Stop(), "the call ended before the restart")
		assert.NoError(t, err)
		assert.EqualValues(t, 42, n)
	})
}

// The race on repair.
func TestAnIncrementThatLandsLateDoesNotEndTheMastersRepair(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		p.client() // it reaches the master, and so replays at once
		a.set("0")
		p.awaitCalm()
		a.link(master).Trap(simnet.Trap{Text: "incr", Late: timeout * 9 / 4, Before: func() { time.AfterFunc(time.Millisecond, a.link(master).Cut) }})
		_, err := a.Cache.Increment(t.Context(), key, 1)
		assert.ErrorIs(t, err, client.ErrOutcomeUnknown)
		_, err = a.Cache.Increment(t.Context(), key, 10)
		assert.NoError(t, err)
		time.Sleep(bound)
		a.link(master).Heal()
		p.awaitCalm()
		p.assertEverywhere("10")
	})
}

func TestOneResetIsNotTakenForARefusalOfMetaCommands(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		seat := p.addSeat()
		for range 2 { // the whole greeting, and then the command by itself
			seat.link(master).Trap(simnet.Trap{Text: "mn\r\n", Reset: true})
		}
		a := seat.start()
		a.warmUp()
		a.lose(redis)
		a.set("v")
		a.link(redis).Heal()
		p.awaitCalm()
		p.assertEverywhere("v")
	})
}
