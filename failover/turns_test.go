package failover

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestWritesKeepTheirOrderAndNeighboursOfOneKindShareATurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns, release := newTurns(), make(chan struct{})
		go turns.alone("k", func() { <-release })
		synctest.Wait()

		var groups [][]kind
		returned := make(chan struct{}, 6)
		for _, k := range []kind{setting, setting, deciding, solitary, solitary, setting} {
			go func() {
				turns.take("k", &op{kind: k}, func(group []*op) {
					var kinds []kind
					for _, o := range group {
						kinds = append(kinds, o.kind)
					}
					groups = append(groups, kinds)
				})
				returned <- struct{}{}
			}()
			synctest.Wait()
		}
		turns.alone("another key", func() {})
		assert.Empty(t, returned)

		close(release)
		synctest.Wait()
		assert.Equal(t, [][]kind{{setting, setting}, {deciding}, {solitary}, {solitary}, {setting}}, groups)
		assert.Len(t, returned, 6)
		for i := range turns.shards {
			assert.Empty(t, turns.shards[i].waiting)
		}
	})
}
