package integration

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/integration/internal/rig"
)

// closeWithin is the bound that Client.Close states.
const closeWithin = 30 * timeout

func (c *caller) closesInTime() {
	c.t.Helper()
	began, closed := time.Now(), make(chan error, 1)
	go func() { closed <- c.Close() }()
	select {
	case err := <-closed:
		require.NoError(c.t, err)
		c.t.Logf("Close took %v", time.Since(began))
	case <-time.After(closeWithin):
		require.FailNow(c.t, "Close has not returned")
	}
}

// CLOSE_KEYS sets how many keys the master misses. With the default, it is a slow
// link that makes the repair outlast the bound. Without Redis nobody can take the
// repair over, so Close goes on with it for as long as it may.
func TestCloseReturnsInTimeDuringALongRepair(t *testing.T) {
	const fewKeys = 16_000
	keys := names(rig.Setting(t, "CLOSE_KEYS", fewKeys, strconv.Atoi))
	withAndWithoutRedis(t, func(t *testing.T, p *pool) {
		tp := newTap(t)
		a := p.busy().linked(tp.install)
		a.lose(p.M, "master-0")
		a.setAll(keys, "v")
		if len(keys) <= fewKeys {
			a.links[p.M].SetDelay(timeout / 8)
		}
		repair := tp.gate(t, a.links[p.M], "mg k")
		a.heal(p.M)
		repair.await()
		repair.open()

		a.closesInTime()
		if p.Redis != nil {
			assert.Equal(t, "v", p.client().value(keys[len(keys)-1]), "what Close left undone was forgotten")
		}
	})
}

// This runs on virtual time, since the megabytes can keep a busy machine's Redis for longer than a timeout.
func TestCloseReturnsInTimeThoughWritesAreQueued(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		// Values this large travel one to a round trip, so the master cannot keep up.
		a, keys, value := p.linked(), fillers(270), strings.Repeat("x", 33<<10)
		p.queueSets(a, p.M, p.B, keys, value)
		a.closesInTime()
		found := p.client().tally(keys, func(c *caller, key string) string { return strconv.FormatBool(c.value(key) == value) })
		assert.Equal(t, map[string]int{"true": len(keys)}, found, "what the master missed was forgotten")
	})
}
