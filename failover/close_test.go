package failover

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// Close stops settling, which is what makes room for the copies of a long replay.
func TestCloseEndsAReplayThatIsWaitingForRoom(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		c := s.replayingChain()
		master := c.pool.replicas()[0]
		c.settler.queue.size.Add(maxUnsettled)
		master.missed.Record("k", false).Wait()
		time.Sleep(4 * timeout)
		assert.True(t, master.missed.Has("k"))

		began := time.Now()
		assert.NoError(t, c.Close())
		assert.Less(t, time.Since(began), 30*timeout)
	})
}
