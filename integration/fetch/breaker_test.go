package fetch

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/guard"
)

// loadTimeout is short, and still ample for a loader that returns at once.
const loadTimeout = 300 * time.Millisecond

// hanging returns a loader that ignores its context, and succeeds once it is
// released or the test ends.
func hanging(t *testing.T) (load loader, release func()) {
	released := make(chan struct{})
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	return func(context.Context) ([]byte, error) {
		<-released
		return []byte("late"), nil
	}, release
}

func TestHungLoadersOpenTheBreaker(t *testing.T) {
	for name, call := range map[string]func(ctx context.Context, c *client.Client, key string, load loader) error{
		"Fetch": func(ctx context.Context, c *client.Client, key string, load loader) error {
			return fetch(ctx, c, key, load).err
		},
		"FetchMulti": func(ctx context.Context, c *client.Client, key string, load loader) error {
			_, err := c.FetchMulti(ctx, []string{key, key + "+"}, time.Hour, inBatch(load))
			return err
		},
		"Warm": func(ctx context.Context, c *client.Client, key string, load loader) error {
			report, _ := warmOne(ctx, c, key, load)
			return report.LastFailure
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulated(t, func(t *testing.T, p *pool) {
				c := p.client(client.Policy{LoadTimeout: loadTimeout, Origin: guard.Limits{BreakAfter: 5, BreakFor: time.Hour}})
				hang, _ := hanging(t)
				for _, key := range numbered("k", 5) {
					require.ErrorIs(t, call(t.Context(), c, key, hang), context.DeadlineExceeded)
				}
				assert.EqualValues(t, 5, c.Stats().Policies["default"].FailedLoads)
				assert.ErrorIs(t, fetch(t.Context(), c, "next", forbidden(t)).err, guard.ErrBreakerOpen)
			})
		})
	}
}

func TestAHungTrialLoadIsFollowedByAnother(t *testing.T) {
	const breakFor = 50 * time.Millisecond
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(client.Policy{LoadTimeout: loadTimeout, Origin: guard.Limits{BreakAfter: 1, BreakFor: breakFor}})
		hang, _ := hanging(t)
		require.ErrorIs(t, fetch(t.Context(), c, "k", fails(errOrigin)).err, errOrigin)
		time.Sleep(2 * breakFor)
		require.ErrorIs(t, fetch(t.Context(), c, "k", hang).err, context.DeadlineExceeded)
		time.Sleep(2 * breakFor)
		fetch(t.Context(), c, "k", gives("row")).is(t, "row", client.Origin)
	})
}

func TestAnAbandonedLoaderKeepsItsSlotAndCountsOnce(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(client.Policy{LoadTimeout: loadTimeout, Origin: guard.Limits{MaxConcurrent: 1, BreakAfter: 2, BreakFor: time.Hour}})
		hang, release := hanging(t)
		require.ErrorIs(t, fetch(t.Context(), c, "k", hang).err, context.DeadlineExceeded)
		require.ErrorIs(t, fetch(t.Context(), c, "k", forbidden(t)).err, guard.ErrBusy)
		assert.EqualValues(t, 1, c.Stats().Policies["default"].FailedLoads)

		// Its late success neither ends the run of failures nor adds to it.
		release()
		await(t, "the slot", func() bool { return fetch(t.Context(), c, "k", fails(errOrigin)).err == errOrigin })
		assert.ErrorIs(t, fetch(t.Context(), c, "k", forbidden(t)).err, guard.ErrBreakerOpen)
		assert.EqualValues(t, 2, c.Stats().Policies["default"].FailedLoads)
	})
}
