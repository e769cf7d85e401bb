package sim

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
)

// flapFor cuts a link for 300 ms in every period.
func (c *process) flapFor(n history.Node, period, length time.Duration) (done <-chan struct{}) {
	const cut = 300 * time.Millisecond
	return inBackground(func() {
		for range length / period {
			c.link(n).Cut()
			time.Sleep(cut)
			c.link(n).Heal()
			time.Sleep(period - cut)
		}
	})
}

func TestAFlappingServerIsHeldOutUntilItIsSteady(t *testing.T) {
	eachNode(t, func(t *testing.T, p *pool, n history.Node) {
		for _, period := range []time.Duration{time.Second, 3 * time.Second} {
			a := p.client()
			write := func(i int) error { return a.put(name("k", i), []byte(period.String())) }
			flapping := a.flapFor(n, period, 8*period)
			paced(t, 50, 4*period, write)
			assert.Less(t, slices.Max(paced(t, 50, 4*period, write)), timeout/20, "it costs callers more than a dead one")
			p.await(flapping)
			assert.Equal(t, client.Down, a.status(n).State)

			time.Sleep(30 * timeout)
			assert.NotEqual(t, client.Down, a.status(n).State)
			p.awaitCalm()
			for i := range 200 {
				require.Equal(t, [3]string{period.String(), period.String(), period.String()}, p.held(name("k", i)))
			}
		}
	})
}

func TestAServerThatFlapsSlowlyIsRepairedAsItGoes(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		flapping := a.flapFor(master, 6*time.Second, 30*time.Second)
		for range 5 {
			paced(t, 50, 5500*time.Millisecond, func(i int) error { return a.put(name("k", i), nil) })
			assert.Equal(t, client.Up, a.status(master).State)
			time.Sleep(500 * time.Millisecond)
		}
		p.await(flapping)
	})
}

func TestAServerIsNotHeldOutWhileTheOtherRingIsDown(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.set("v")
		flapping := a.flapFor(master, time.Second, 5*time.Second)
		paced(t, 50, 5*time.Second, func(int) error { a.read(); return nil })
		p.await(flapping)
		require.Contains(t, a.status(master).Cause, "held out")

		a.lose(backup)
		time.Sleep(timeout)
		assert.Equal(t, "v from master", a.read())
	})
}

func TestAMasterThatSomeKeysNeedIsNotHeldOutAndIsRepairedAsItGoes(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client(func(cfg *client.Config) { cfg.Policies = []client.Policy{{Prefix: key, NoBackup: true, NoRedis: true}} })
		a.set("v")
		flapping, answered := a.flapFor(master, time.Second, 20*time.Second), atomic.Int64{}
		paced(t, 100, 20*time.Second, func(i int) error {
			if a.read() == "v from master" {
				answered.Add(1)
			}
			return a.put(name("k", i), nil)
		})
		assert.Greater(t, answered.Load(), int64(1000))
		assert.Less(t, uint64(a.status(master).Pending), a.status(master).MissedWrites/3)
		p.await(flapping)
	})
}

func TestAReadWhoseConnectionBreaksLateIsNotTriedAgainOnASlowMaster(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.set("v")
		time.Sleep(bound)
		a.link(master).SetDelay(timeout * 9 / 20)
		time.AfterFunc(timeout*3/4, a.link(master).Reset)
		assert.Equal(t, "v from backup", a.read())
	})
}
