package fetch

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/guard"
)

func loadRow(_ context.Context, key string) ([]byte, error) {
	switch key {
	case "absent":
		return nil, client.ErrNotFound
	case "failing":
		return nil, errOrigin
	}
	return []byte("row"), nil
}

func TestWarmLoadsOnlyWhatIsMissing(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(client.Policy{Fallback: fallback, Cacheable: func(key string) bool { return key != "cold" }})
		set(t, c, "present", "cached")
		var progress []client.WarmReport
		report, err := c.Warm(t.Context(), stream([]string{"a", "present", "absent", "failing", "cold", "b"}), time.Hour, loadRow,
			client.WarmOptions{Progress: func(r client.WarmReport) { progress = append(progress, r) }})
		require.NoError(t, err)
		assert.Equal(t, client.WarmReport{Loaded: 2, Skipped: 2, NotFound: 1, Failed: 1, LastFailure: errOrigin}, report)
		require.Len(t, progress, 6)
		assert.Equal(t, report, progress[5])
		fetch(t.Context(), c, "a", forbidden(t)).is(t, "row", client.Master)
		fetch(t.Context(), c, "present", forbidden(t)).is(t, "cached", client.Master)
	})
}

func TestWarmKeepsItsPace(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(client.Policy{Prefix: "limited:", Origin: guard.Limits{Rate: 20, Burst: 1}})
		takesASecond := func(prefix string, opts client.WarmOptions) {
			began := time.Now()
			report, err := c.Warm(t.Context(), stream(numbered(prefix, 21)), time.Hour, loadRow, opts)
			require.NoError(t, err)
			assert.Equal(t, client.WarmReport{Loaded: 21}, report, prefix)
			assert.Greater(t, time.Since(began), 900*time.Millisecond, prefix)
			assert.Less(t, time.Since(began), patience, prefix)
		}
		takesASecond("rate:", client.WarmOptions{Rate: 20})
		takesASecond("deadline:", client.WarmOptions{Deadline: time.Now().Add(time.Second), Total: 21})
		takesASecond("limited:", client.WarmOptions{})

		report, err := c.Warm(t.Context(), stream(numbered("rate:", 21)), time.Hour, loadRow, client.WarmOptions{Rate: 0.001})
		require.NoError(t, err)
		assert.Equal(t, client.WarmReport{Skipped: 21}, report, "keys that are present cost no time")
	})
}

// Redis covers for restarted rings only for a while, and never refills them.
func TestWarmFillsRestartedRingsThoughRedisHasTheKey(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client()
		set(t, c, "k", "cached")
		require.NoError(t, p.master.Restart())
		require.NoError(t, p.backup.Restart())
		await(t, "the rings' return", func() bool {
			return fetch(t.Context(), c, "k", forbidden(t)).Source == client.Redis && c.Stats().Nodes[0].State == client.Warming
		})
		report, err := c.Warm(t.Context(), stream([]string{"k"}), time.Hour, loadRow, client.WarmOptions{})
		require.NoError(t, err)
		assert.Equal(t, client.WarmReport{Loaded: 1}, report)
		fetch(t.Context(), c, "k", forbidden(t)).is(t, "row", client.Master)
	})
}

func TestWarmStops(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c, keys := p.client(client.Policy{Prefix: "shared:", Shared: true}), stream(numbered("k", 1000))

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		report, err := c.Warm(ctx, keys, time.Hour, loadRow, client.WarmOptions{Rate: 0.001, Progress: func(client.WarmReport) { cancel() }})
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, client.WarmReport{Loaded: 1}, report)

		broken := func(yield func(string, error) bool) { _ = yield("a", nil) && yield("", errOrigin) }
		report, err = c.Warm(t.Context(), broken, time.Hour, loadRow, client.WarmOptions{})
		require.ErrorIs(t, err, errOrigin)
		assert.Equal(t, client.WarmReport{Loaded: 1}, report)

		for _, opts := range []client.WarmOptions{{Rate: -1}, {Rate: math.NaN()}, {Concurrency: -1}, {Deadline: time.Now()}} {
			_, err = c.Warm(t.Context(), stream(nil), time.Hour, loadRow, opts)
			assert.ErrorContains(t, err, "WarmOptions")
		}

		// Loads that cannot be cached would only burden the origin.
		require.NoError(t, p.Redis.Kill())
		report, err = c.Warm(t.Context(), stream(numbered("shared:", 10)), time.Hour, loadRow, client.WarmOptions{})
		assert.ErrorIs(t, err, client.ErrUnavailable)
		assert.Zero(t, report)
		p.cause(ringsDown)
		report, err = c.Warm(t.Context(), keys, time.Hour, loadRow, client.WarmOptions{})
		require.ErrorIs(t, err, client.ErrUnavailable)
		assert.Zero(t, report)
	})
}
