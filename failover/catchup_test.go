package failover

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The simulator's pause stops only a client's traffic, so this backdates the last survey instead.
func TestCatchingUpTriesRedisThoughItWasDownBeforeThePause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _, redis := observers(t)
		redis.Kill()
		time.Sleep(time.Minute)
		require.Error(t, a.store.Status().Err)

		redis.Restart()
		a.lastSurvey.Store(&surveyMark{time.Now().Add(-time.Minute), make(chan struct{})})
		began := time.Now()
		a.catchUp(t.Context())
		assert.NoError(t, a.store.Status().Err)
		assert.Less(t, time.Since(began), 10*time.Millisecond)
	})
}
