package sim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/twinring/twinring/internal/simnet"
)

func TestCloseGivesUpOnWritesThatASlowLinkHasQueued(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		a.link(backup).SetDelay(timeout * 9 / 20)
		inBackground(func() { a.queueSets(200, make([]byte, 30<<10)) })
		time.Sleep(timeout)
		written := inBackground(func() { a.set("v") })
		assert.LessOrEqual(t, a.close(), closeWithin)
		p.await(written)

		p.awaitCalm()
		assert.Equal(t, "v from master", z.read())
	})
}

func TestAClientThatClosesWhileItTakesTheReplayLockGivesItUp(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, writer := p.client(), p.client(leaveRepairsToOthers)
		writer.lose(master)
		locking := make(chan struct{})
		a.link(redis).Trap(simnet.Trap{Text: ":lock:master-0", Before: func() { close(locking) }, Late: timeout / 2})
		writer.set("v")
		p.await(locking)
		a.close()
		p.client()
		time.Sleep(bound)
		p.assertEverywhere("v")
	})
}
