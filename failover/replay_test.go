package failover

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/twinring/twinring/internal/journal"
)

func TestAReplayWaitsUntilAnUnansweredWriteCanNoLongerLand(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		p := s.pool()
		r, rt := &replayer{pool: p, surveyor: newSurveyor(p), reconciler: newReconciler(p)}, routeOf(t, p)
		give(t, rt, "old", "new", "new")
		rt.master().missed.Record("k", true).Wait()

		time.Sleep(p.lateWrite - time.Millisecond)
		r.replayOwn(t.Context(), rt.master())
		assert.Equal(t, []string{"old", "new", "new"}, valuesOf(t, rt))

		time.Sleep(time.Millisecond)
		r.replayOwn(t.Context(), rt.master())
		assert.Equal(t, []string{"new", "new", "new"}, valuesOf(t, rt))
		assert.False(t, rt.master().missed.Has("k"))
	})
}

// The race at errUnlisted.
func TestASkippedRepairLeavesItsEntryForTheOtherMissThatItStandsFor(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		a, z := s.pool(), s.pool()
		master := a.replicas()[0]
		z.replicas()[0].missed.Record("k", false).Wait()
		sharing := master.missed.Record("k", false)
		seenByWrite, _ := master.missed.Lookup("k")
		sharing.Wait()
		seenByReplay, _ := master.missed.Lookup("k")

		time.AfterFunc(a.fastWrite-time.Millisecond, func() { master.missed.Clear(seenByWrite) })
		assert.False(t, (&replayer{pool: a, surveyor: newSurveyor(a), reconciler: newReconciler(a)}).replay(t.Context(), master, master.missed, []journal.Entry{seenByReplay}))
		assert.False(t, z.replicas()[0].missed.Clean("k"))
	})
}
