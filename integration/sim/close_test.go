package sim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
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
