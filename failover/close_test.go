package failover

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/twinring/twinring/internal/journal"
)

// Close stops settling, which is what makes room for the copies of a long replay.
func TestCloseEndsAReplayThatIsWaitingForRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _, _ := observers(t)
		master := a.members[0]
		for i := range maxUnsettled { // no key has a space, so these cost nothing to settle
			a.settling.add(" "+strconv.Itoa(i), written{source: master, due: time.Now().Add(time.Hour)})
		}
		master.book.Record("k", false).Wait()
		e, _ := master.book.Lookup("k")
		a.background.Go(func() { a.replay(t.Context(), master, master.book, []journal.Entry{e}) })
		time.Sleep(2 * a.inFlight)

		began := time.Now()
		assert.NoError(t, a.Close())
		assert.Less(t, time.Since(began), 30*a.cfg.Timeout)
	})
}
