package failover

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/simnet"
)

// The races at mayReplace.
func TestAMarkerReplacesNoValueThatIsNewerThanTheMiss(t *testing.T) {
	for name, write := range map[string]func(*testing.T, *route){
		"the write reached the master": func(t *testing.T, rt *route) { give(t, rt, "new", "new") },
		"the write missed the master": func(t *testing.T, rt *route) {
			give(t, rt, "", "new")
			rt.master().missed.Record(rt.key, false).Wait()
		},
	} {
		t.Run(name, func(t *testing.T) {
			onServers(t, func(t *testing.T, s *servers) {
				other := routeOf(t, s.pool(), "k")
				c := s.chain(s.config())
				time.Sleep(timeout / 2) // between two surveys
				s.machine.Link(s.backup).Trap(simnet.Trap{Text: "add k", Before: func() { write(t, other) }})

				won, holder, err := c.Reserve("k", 1)
				require.NoError(t, err)
				assert.Nil(t, won)
				assert.Zero(t, holder, "the key is to be read again")
				assert.Equal(t, "new", valuesOf(t, other)[1])
			})
		})
	}
}
