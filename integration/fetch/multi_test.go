package fetch

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

func TestFetchMultiLoadsTheMissingKeysTogether(t *testing.T) {
	simulatedInEach(t, ringsDown, func(t *testing.T, p *pool, o outage) {
		p.cause(o)
		policy := client.Policy{AbsentTTL: time.Hour}
		a, z, slow := p.client(policy), p.client(policy), slowly(gives("theirs"))
		set(t, z, "present", "cached")
		holder := slow.begin(t.Context(), t, z, "taken")

		var batches [][]string
		for range 2 {
			found, err := a.FetchMulti(t.Context(), []string{"a", "present", "b", "a", "absent", "taken"}, time.Hour,
				func(_ context.Context, keys []string) (map[string][]byte, error) {
					batches = append(batches, keys)
					slow.release()
					return map[string][]byte{"a": []byte("A"), "b": {}, "unasked": []byte("U")}, nil
				})
			require.NoError(t, err)
			values := make(map[string]string)
			for key, result := range found {
				values[key] = string(result.Value)
			}
			assert.Equal(t, map[string]string{"a": "A", "b": "", "present": "cached", "taken": "theirs"}, values)
		}
		assert.Equal(t, [][]string{{"a", "b", "absent"}}, batches)
		assert.Empty(t, p.copies("unasked", o))
		holder().is(t, "theirs", client.Origin)
	})
}

// On virtual time, since a busy machine could take longer over these leases than they last.
func TestOverlappingBatchesLoadEachKeyOnce(t *testing.T) {
	rig.Simulate(t, testcluster.Standard(), func(t *testing.T, r *rig.Rig) {
		var (
			clients = []*client.Client{r.Client(with()), r.Client(with())}
			keys    = numbered("k", 1000)
			callers sync.WaitGroup
			mu      sync.Mutex
			loaded  []string
		)
		for i := range 6 {
			callers.Go(func() {
				found, err := clients[i%2].FetchMulti(t.Context(), slices.Concat(keys[i*150:], keys[:i*150]), time.Hour,
					func(ctx context.Context, keys []string) (map[string][]byte, error) {
						mu.Lock()
						defer mu.Unlock()
						loaded = append(loaded, keys...)
						return echo(ctx, keys)
					})
				assert.NoError(t, err)
				for _, key := range keys {
					assert.Equal(t, key, string(found[key].Value))
				}
			})
		}
		callers.Wait()
		assert.Len(t, loaded, len(keys))
	})
}

func TestFetchMultiDegradesEachKeyByItself(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(client.Policy{Prefix: "soft:", Fallback: fallback})
		p.leaveOldCopies(c, "copied")
		set(t, c, "present", "cached")
		failing := func(context.Context, []string) (map[string][]byte, error) { return nil, errOrigin }
		found, err := c.FetchMulti(t.Context(), []string{"present", "copied", "soft:new", "new"}, time.Hour, failing)
		require.ErrorIs(t, err, errOrigin)
		assert.Len(t, found, 3)
		answer{Result: found["present"]}.is(t, "cached", client.Master)
		answer{Result: found["copied"]}.standsIn(t, "old", client.Redis, errOrigin)
		answer{Result: found["soft:new"]}.standsIn(t, "fallback", client.Default, errOrigin)

		_, err = c.FetchMulti(t.Context(), []string{"new", "a b"}, time.Hour, failing)
		require.ErrorIs(t, err, memcache.ErrMalformedKey)
		found, err = c.FetchMulti(t.Context(), nil, time.Hour, failing)
		require.NoError(t, err)
		assert.Empty(t, found)
	})
}
