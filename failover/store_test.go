package failover

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/tier"
)

// onEachStore holds every kind of store to one contract.
func onEachStore(t *testing.T, test func(t *testing.T, m *replica, to func(value string) change)) {
	for _, source := range []Source{Master, Redis} {
		t.Run(source.String(), func(t *testing.T) {
			onServers(t, func(t *testing.T, s *servers) {
				rt := routeOf(t, s.pool())
				m, _ := rt.in(source)
				test(t, m, func(value string) change {
					if value == "" {
						return rt.changeTo(nil, time.Now())
					}
					return rt.changeTo(itemOf("k", value), time.Now())
				})
			})
		})
	}
}

func inspect(t *testing.T, m *replica) snapshot {
	t.Helper()
	held, err := m.inspect("k")
	require.NoError(t, err)
	return held
}

func TestAStoreReadsWhatItWasWritten(t *testing.T) {
	onEachStore(t, func(t *testing.T, m *replica, to func(string) change) {
		calls := 0
		require.NoError(t, m.write(to("v"), func() { calls++ }).err)
		assert.Equal(t, 1, calls)

		var values []string
		answer := m.getAll(t.Context(), []string{"other", "k"}, query{})
		for i := range 2 {
			held, err := answer(i)
			require.NoError(t, err)
			values = append(values, string(held.Value))
		}
		assert.Equal(t, []string{"", "v"}, values)

		touch := to("v")
		touch.touch, touch.item.Expiration = true, 100
		require.NoError(t, m.write(touch, func() {}).err)
		assert.EqualValues(t, 100, inspect(t, m).Expiration)

		for _, found := range []bool{true, false} {
			removal := m.write(to(""), func() {})
			require.NoError(t, removal.err)
			assert.Equal(t, found, removal.removed.isValue())
		}
	})
}

func TestAStoreWritesAndInspectsManyKeysAtOnce(t *testing.T) {
	onEachStore(t, func(t *testing.T, m *replica, to func(string) change) {
		other := to("w")
		other.key, other.item.Key = "other", "other"
		require.NoError(t, m.write(other, func() {}).err)
		other.item = nil
		receipt := m.writeAll([]change{to("v"), other})
		require.NoError(t, receipt(1).err)
		require.NoError(t, receipt(0).err)

		for _, values := range []bool{true, false} {
			answer := m.inspectAll([]string{"k", "other"}, values)
			held, err := answer(0)
			require.NoError(t, err)
			assert.Equal(t, receipt(0).token, held.CasID)
			assert.True(t, held.found && (!values || string(held.Value) == "v"))
			held, err = answer(1)
			require.NoError(t, err)
			assert.False(t, held.found)
		}
	})
}

func TestAStoreSwapsOnlyWhatItStillHolds(t *testing.T) {
	onEachStore(t, func(t *testing.T, m *replica, to func(string) change) {
		empty := inspect(t, m)
		require.NoError(t, m.swap(to("a"), empty).err)
		assert.True(t, isConflict(m.swap(to("b"), empty).err))

		held := inspect(t, m)
		require.NoError(t, m.voidTokens(held))
		assert.True(t, isConflict(m.swap(to("b"), held).err))
		assert.Equal(t, "a", string(inspect(t, m).Value))

		require.NoError(t, m.swap(to(""), inspect(t, m)).err)
		assert.False(t, inspect(t, m).found)
	})
}

func TestAStoreGivesOneLeaseThatAWriteDefeats(t *testing.T) {
	onEachStore(t, func(t *testing.T, m *replica, to func(string) change) {
		lease := func(id uint64, held snapshot) snapshot {
			held, err := m.lease("k", id, held)
			require.NoError(t, err)
			return held
		}
		lease(1, snapshot{})
		first := lease(2, snapshot{})
		assert.EqualValues(t, 1, first.lease)
		second := lease(2, first)
		assert.EqualValues(t, 2, second.lease)
		assert.True(t, isConflict(m.swap(to("loaded"), first).err))

		require.NoError(t, m.write(to("written"), func() {}).err)
		assert.Zero(t, lease(2, second).lease)
		assert.True(t, isConflict(m.swap(to("loaded"), second).err))
		assert.Equal(t, "written", string(inspect(t, m).Value))
	})
}

func TestAStoreThatIsDownAnswersEachKeyWithAFailure(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		rt := routeOf(t, s.pool())
		s.master.Kill()
		s.backup.Kill()
		s.redis.Kill()
		for _, m := range rt.replicas() {
			answer := m.getAll(t.Context(), []string{"a", "b"}, query{})
			for i := range 2 {
				_, err := answer(i)
				assert.True(t, tier.Failed(err))
			}
		}
	})
}
