package failover

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestWritesKeepTheirOrderAndNeighboursOfOneKindAreServedTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks, release := newKeyLocks(), make(chan struct{})
		go locks.with("k", func() { <-release })
		synctest.Wait()

		var groups [][]opKind
		returned := make(chan struct{}, 6)
		for _, k := range []opKind{setOp, setOp, conditionalOp, exclusiveOp, exclusiveOp, setOp} {
			go func() {
				locks.submit("k", &op{kind: k}, func(group []*op) {
					var kinds []opKind
					for _, o := range group {
						kinds = append(kinds, o.kind)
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
		assert.Equal(t, [][]opKind{{setOp, setOp}, {conditionalOp}, {exclusiveOp}, {exclusiveOp}, {setOp}}, groups)
		assert.Len(t, returned, 6)
		for i := range locks.shards {
			assert.Empty(t, locks.shards[i].waiting)
		}
	})
}
