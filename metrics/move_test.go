package metrics_test

import (
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/fake"
	"github.com/twinring/twinring/internal/simnet"
	"github.com/twinring/twinring/internal/testcluster"
	"github.com/twinring/twinring/metrics"
)

// labelsAtOne returns a label's value in each series of a gauge that is 1.
func labelsAtOne(t *testing.T, registry *prometheus.Registry, gauge, label string) (values []string) {
	t.Helper()
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			for _, pair := range series.GetLabel() {
				if family.GetName() == gauge && pair.GetName() == label && series.GetGauge().GetValue() == 1 {
					values = append(values, pair.GetValue())
				}
			}
		}
	}
	return values
}

func TestAMoveShowsInARegistryFromBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Hour) }) // time stops with the test, so let what is asleep wake and end
		cluster := testcluster.NewSimulated(t, testcluster.Options{Masters: 3, Redis: true},
			func() simnet.Server { return fake.NewMemcached() }, func() simnet.Server { return fake.NewRedis() })
		deploy := func(masters []*testcluster.Server) *client.Client {
			c, err := client.New(client.Config{
				Master: testcluster.Addrs(masters), RedisURL: cluster.Redis.Addr(), Membership: client.SharedMembership, MoveAfter: time.Second,
				Dial: cluster.Dial, Logger: slog.New(slog.DiscardHandler),
			})
			require.NoError(t, err)
			t.Cleanup(func() { _ = c.Close() })
			require.Eventually(t, func() bool { return c.Stats().Move.Epoch > 0 }, time.Minute, time.Second)
			return c
		}
		old, c := deploy(cluster.Master[:2]), deploy(cluster.Master[1:])
		registry := prometheus.NewPedanticRegistry()
		require.NoError(t, registry.Register(metrics.NewCollector(c)))
		assert.Equal(t, []string{"master-0", "master-1", "redis"}, labelsAtOne(t, registry, "twinring_node_state", "node"))

		require.NoError(t, old.Close())
		var phases []string
		for end, moved := time.Now().Add(time.Minute), false; !moved; time.Sleep(50 * time.Millisecond) {
			require.True(t, time.Now().Before(end), "the move has not ended: %v", phases)
			synctest.Wait()
			now := c.Stats().Move
			require.Equal(t, []string{now.Phase}, labelsAtOne(t, registry, "twinring_move_phase", "phase"))
			phases, moved = slices.Compact(append(phases, now.Phase)), now == client.Move{Phase: "stable", Epoch: 2}
		}
		assert.Subset(t, phases, []string{"stable", "copy", "purge"})
		assert.Equal(t, []string{"master-1", "master-2", "redis"}, labelsAtOne(t, registry, "twinring_node_state", "node"))
	})
}
