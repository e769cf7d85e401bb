package failover

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASurveyLearnsWhatAnotherProcessHasJournalled(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		a, z := s.pool(), s.pool()
		z.replicas()[0].missed.Record("k", false).Wait()
		master := a.replicas()[0]
		require.NoError(t, master.readable("k"))

		newSurveyor(a).survey(t.Context())
		assert.ErrorContains(t, master.readable("k"), "master-0 has missed writes")
		assert.NoError(t, master.readable("another"))
	})
}

// The simulator's pause stops only a client's traffic, so this backdates the last survey instead.
func TestCatchingUpTriesRedisThoughItWasDownBeforeThePause(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		c := s.chain(s.config())
		s.redis.Kill()
		time.Sleep(time.Minute)
		require.False(t, c.pool.journal.Reachable())

		s.redis.Restart()
		c.surveyor.latest.Store(new(time.Now().Add(-time.Minute)))
		began := time.Now()
		c.surveyor.catchUp(t.Context())
		assert.True(t, c.pool.journal.Reachable())
		assert.Less(t, time.Since(began), 10*time.Millisecond)
	})
}

func TestANewcomerIsToldOfARestartThatRedisHasForgotten(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		first := s.replayingChain()
		time.Sleep(2 * timeout)
		s.redis.Kill()
		time.Sleep(time.Minute) // so that the first client's probes are far apart
		s.master.Restart()
		s.redis.Restart()
		newcomer := s.replayingChain()
		require.Equal(t, Up, newcomer.Nodes()[0].State)
		require.NoError(t, first.Ping(t.Context()))
		time.Sleep(6 * timeout) // until just before the sweep
		assert.Equal(t, Warming, newcomer.Nodes()[0].State)
	})
}
