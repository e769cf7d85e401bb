package failover

import (
	"testing"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

func TestAWriterJournalsTheReplicasThatMissAnAcknowledgedWrite(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		p := s.pool()
		w, rt := &writer{pool: p, reconciler: newReconciler(p)}, routeOf(t, p)
		s.backup.Kill()
		require.NoError(t, w.set(rt, itemOf("k", "v"), 0))
		var listed []bool
		for _, m := range s.pool().replicas() {
			listed = append(listed, !m.missed.Clean("k"))
		}
		assert.Equal(t, []bool{false, true, false}, listed)
		assert.EqualValues(t, 1, w.reconciler.unsettled.size.Load())

		assert.NoError(t, w.remove(rt, 0))
		assert.ErrorIs(t, w.remove(rt, 0), memcache.ErrCacheMiss)
		s.master.Kill()
		s.redis.Kill()
		assert.True(t, tier.Failed(w.set(rt, itemOf("k", "v"), 0)))
	})
}

func TestADeciderGoesOnFromTheOnlyCopyThatIsLeft(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		p := s.pool()
		c, rt := newReconciler(p), routeOf(t, p)
		dc := &decider{&writer{pool: p, reconciler: c}}
		give(t, rt, "", "", "40")
		s.master.Kill()

		increment := func() *op {
			return &op{Command: ring.Command{Verb: ring.Increment, Item: memcache.Item{Key: "k"}, Number: 1}}
		}
		group := []*op{increment(), increment()}
		dc.decide(rt, group)
		for i, o := range group {
			require.NoError(t, o.Err)
			assert.EqualValues(t, 41+i, o.Number)
			assert.Equal(t, Backup, o.decidedBy)
		}
		assert.Equal(t, "42", string(inspect(t, rt.homes[2]).Value))
	})
}
