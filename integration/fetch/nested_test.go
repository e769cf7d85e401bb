package fetch

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/guard"
)

func typedFetch(ctx context.Context, c *client.Client, key string, load loader) error {
	_, _, err := client.Typed[[]byte]{Client: c}.Fetch(ctx, key, time.Hour, load)
	return err
}

func TestAnotherKeysAbsenceIsNotCached(t *testing.T) {
	t.Parallel()
	p, noRow := newPool(t), fails(client.ErrNotFound)
	c := p.client(
		client.Policy{AbsentTTL: time.Hour, Origin: guard.Limits{BreakAfter: 1}}, // and it is no failure of the origin
		client.Policy{Prefix: "shared:", Shared: true, AbsentTTL: time.Hour},
		client.Policy{Prefix: "filtered:", FilterCapacity: 10},
		client.Policy{Prefix: "uncached:", Cacheable: func(string) bool { return false }},
		client.Policy{Prefix: "fallback:", Fallback: func(context.Context, string) ([]byte, error) { return nil, client.ErrNotFound }},
	)
	require.NoError(t, c.Filter("filtered:").Rebuild(t.Context(), stream(nil)))
	isAbsent(t, c, "remembered", noRow)

	for name, load := range map[string]loader{
		"bare":           fetches(c, "inner", noRow),
		"remembered":     fetches(c, "remembered", forbidden(t)),
		"filtered":       fetches(c, "filtered:k", forbidden(t)),
		"uncached":       fetches(c, "uncached:k", noRow),
		"fallback":       fetches(c, "fallback:k", fails(errOrigin)),
		"two-levels":     fetches(c, "middle", fetches(c, "inner", noRow)),
		"another-client": fetches(newPool(t).client(), "inner", noRow),
		"typed":          func(ctx context.Context) ([]byte, error) { return nil, typedFetch(ctx, c, "inner", noRow) },
		"wrapped": func(ctx context.Context) ([]byte, error) {
			return nil, fmt.Errorf("the author: %w", fetch(ctx, c, "inner", noRow).err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			// Callers are answered as for any missing row, and may compare with ==.
			assert.Same(t, client.ErrNotFound, fetch(ctx, c, name+"/fetch", load).err)
			assert.Same(t, client.ErrNotFound, fetch(ctx, c, "shared:"+name, load).err)
			assert.Same(t, client.ErrNotFound, typedFetch(ctx, c, name+"/typed", load))
			found, err := c.FetchMulti(ctx, []string{name + "/a", name + "/b"}, time.Hour, inBatch(load))
			require.NoError(t, err)
			assert.Empty(t, found)
			report, err := warmOne(ctx, c, name+"/warm", load)
			require.NoError(t, err)
			assert.Equal(t, client.WarmReport{NotFound: 1}, report)

			for _, key := range []string{name + "/fetch", "shared:" + name, name + "/typed", name + "/a", name + "/b", name + "/warm"} {
				fetch(ctx, c, key, gives("row")).is(t, "row", client.Origin)
			}
		})
	}
	isAbsent(t, c, "inner", forbidden(t))
	fetch(t.Context(), c, "middle", gives("row")).is(t, "row", client.Origin)
}

func TestALoadersOwnVerdictIsCached(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(client.Policy{AbsentTTL: time.Hour})
		for key, load := range map[string]loader{
			"wrapped": fails(fmt.Errorf("user 7: %w", client.ErrNotFound)),
			"after-a-fetch": func(ctx context.Context) ([]byte, error) {
				if errors.Is(fetch(ctx, c, "inner", fails(client.ErrNotFound)).err, client.ErrNotFound) {
					return nil, client.ErrNotFound
				}
				return nil, errOrigin
			},
		} {
			assert.Same(t, client.ErrNotFound, fetch(t.Context(), c, key, load).err, key)
			assert.Same(t, client.ErrNotFound, fetch(t.Context(), c, key, forbidden(t)).err, key)
		}
	})
}
