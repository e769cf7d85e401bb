package failover

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The race at takeOtherTokens.
func TestAReservationLeavesTheOtherRingsValueUntilItFills(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*testing.T, *route)
		want      []string
	}{
		"nothing happens":              {func(*testing.T, *route) {}, []string{"loaded", "loaded", "loaded"}},
		"its write reaches the master": {func(t *testing.T, rt *route) { give(t, rt, "v") }, []string{"v", "v", ""}},
		"it is deleted there": {func(t *testing.T, rt *route) {
			require.NoError(t, rt.homes[1].write(change{key: "k"}, func() {}).err)
		}, []string{"", "", ""}},
	} {
		t.Run(name, func(t *testing.T) {
			onServers(t, func(t *testing.T, s *servers) {
				rt := routeOf(t, s.pool())
				give(t, rt, "", "v")
				won, _, err := s.chain(s.config()).Reserve("k", 1)
				require.NoError(t, err)
				assert.Equal(t, "v", valuesOf(t, rt)[1])

				test.meanwhile(t, rt)
				won.Fill([]byte("loaded"), 0)
				assert.Equal(t, test.want, valuesOf(t, rt))
			})
		})
	}
}

func TestAFillOutlastsAValueThatWasAboutToExpire(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		rt, c := routeOf(t, s.pool()), s.chain(s.config())
		old := itemOf("k", "old")
		old.Expiration = 2
		require.NoError(t, rt.homes[1].write(rt.changeTo(old, time.Now()), func() {}).err)
		won, _, err := c.Reserve("k", 1)
		require.NoError(t, err)
		time.Sleep(2500 * time.Millisecond)
		won.Fill([]byte("loaded"), 0)
		assert.Equal(t, []string{"loaded", "loaded", "loaded"}, valuesOf(t, rt))
	})
}

func TestAKeyIsNotReservedIfTheMasterHasOnlyMissedItsValue(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		rt, c := routeOf(t, s.pool()), s.chain(s.config())
		time.Sleep(timeout / 2) // between two surveys
		give(t, rt, "", "v")
		rt.master().missed.Record("k", false).Wait()

		won, holder, err := c.Reserve("k", 1)
		require.NoError(t, err)
		assert.Nil(t, won)
		assert.Zero(t, holder, "the key is to be read again")
		assert.Equal(t, []string{"", "v", ""}, valuesOf(t, rt))
	})
}
