package failover

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/twinring/twinring/ring"
)

func TestWritesKeepTheirOrderAndNeighboursOfOneKindAreServedTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks, release := newKeyLocks(), make(chan struct{})
		go locks.with("k", func() { <-release })
		synctest.Wait()

		const exclusive = ring.Get
		var groups [][]ring.Verb
		returned := make(chan struct{}, 8)
		for _, k := range []ring.Verb{ring.Set, ring.Set, ring.Add, ring.Increment, ring.Touch, exclusive, exclusive, ring.Set} {
			go func() {
				locks.submit("k", &op{Command: ring.On(k, "k"), exclusive: k == exclusive}, func(group []*op) {
					var kinds []ring.Verb
					for _, o := range group {
						kinds = append(kinds, o.Verb)
					}
					groups = append(groups, kinds)
				})
				returned <- struct{}{}
			}()
			synctest.Wait()
		}
		locks.with("another key", func() {})
		assert.Empty(t, returned)

		close(release)
		synctest.Wait()
		assert.Equal(t, [][]ring.Verb{{ring.Set, ring.Set}, {ring.Add, ring.Increment}, {ring.Touch}, {exclusive}, {exclusive}, {ring.Set}}, groups)
		assert.Len(t, returned, 8)
		for i := range locks.shards {
			assert.Empty(t, locks.shards[i].waiting)
		}
	})
}
