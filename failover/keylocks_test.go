package failover

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/twinring/twinring/ring"
)

const exclusive = ring.Get

// groupsOf queues writes behind a held lock, and returns the groups in which they are served.
// The callers at these positions stop waiting.
func groupsOf(t *testing.T, verbs []ring.Verb, abandoned ...int) (groups [][]ring.Verb) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		locks, release := newKeyLocks(), make(chan struct{})
		go locks.with("k", func() { <-release })
		synctest.Wait()

		returned, left := make(chan struct{}, len(verbs)), make([]chan struct{}, len(verbs))
		for i, verb := range verbs {
			left[i] = make(chan struct{})
			go func() {
				locks.submit("k", &op{Command: ring.On(verb, "k"), exclusive: verb == exclusive, left: left[i]}, func(group []*op) {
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
		for _, i := range abandoned {
			close(left[i])
		}
		locks.with("another key", func() {})
		assert.Empty(t, returned)

		close(release)
		synctest.Wait()
		assert.Len(t, returned, len(verbs))
		for i := range locks.shards {
			assert.Empty(t, locks.shards[i].locks)
		}
	})
	return groups
}

func TestWaitingWritesOfOneKindAreServedTogether(t *testing.T) {
	assert.Equal(t,
		[][]ring.Verb{{ring.Set, ring.Set, ring.Set}, {ring.Add, ring.Increment}, {ring.Touch}, {exclusive}, {exclusive}},
		groupsOf(t, []ring.Verb{ring.Set, ring.Set, ring.Add, ring.Touch, ring.Increment, exclusive, exclusive, ring.Set}))
}

func TestNoWriteOvertakesOneWhoseCallerHasGoneOn(t *testing.T) {
	assert.Equal(t,
		[][]ring.Verb{{ring.Set}, {ring.Delete}, {ring.Set}},
		groupsOf(t, []ring.Verb{ring.Set, ring.Delete, ring.Set}, 1))
}

func TestABarrierDoesNotWaitForTheNextWriteThatUsesTheSameMemory(t *testing.T) {
	locks, o := newKeyLocks(), &op{Command: ring.On(ring.Set, "k")}
	locks.join("k", o)
	passed := locks.barrier()
	assert.False(t, passed())
	locks.unlock("k", o)
	locks.join("k", o)
	assert.True(t, passed())
}
