package fetch

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
)

func TestTheLocalTierFollowsThisProcessAtOnceAndOthersAfterItsTTL(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		z := p.client() // which has yet to learn that a listens
		a := p.client(client.Policy{LocalTTL: time.Hour}, client.Policy{Prefix: "brief:", LocalTTL: 100 * time.Millisecond})
		fetch(t.Context(), a, "k", gives("row")).is(t, "row", client.Origin)
		for range 2 {
			got := fetch(t.Context(), a, "k", forbidden(t))
			got.is(t, "row", client.Local)
			clear(got.Value)
		}
		fetch(t.Context(), z, "k", forbidden(t)).is(t, "row", client.Master) // it is opt-in

		set(t, a, "k", "edited")
		fetch(t.Context(), a, "k", forbidden(t)).is(t, "edited", client.Master)
		fetch(t.Context(), a, "k", forbidden(t)).is(t, "edited", client.Local)
		require.NoError(t, a.Delete(t.Context(), "k"))
		p.overtake(a, "k", ringsUp, func() { remove(t, z, "k") })
		fetch(t.Context(), a, "k", gives("new")).is(t, "new", client.Origin)

		fetch(t.Context(), a, "brief:k", gives("row")).is(t, "row", client.Origin)
		set(t, z, "brief:k", "edited")
		time.Sleep(100 * time.Millisecond)
		fetch(t.Context(), a, "brief:k", forbidden(t)).is(t, "edited", client.Master)
	})
}

func TestTheLocalTierCoversForEveryOther(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(client.Policy{LocalTTL: time.Hour}, client.Policy{Prefix: "brief:", LocalTTL: time.Nanosecond})
		for _, key := range []string{"before", "brief:k"} {
			fetch(t.Context(), c, key, gives("row")).is(t, "row", client.Origin)
		}
		p.cause(allDown)
		fetch(t.Context(), c, "before", forbidden(t)).is(t, "row", client.Local)
		time.Sleep(time.Millisecond)
		fetch(t.Context(), c, "brief:k", fails(errOrigin)).standsIn(t, "row", client.Local, errOrigin)

		slow := slowly(gives("row"))
		holder := slow.begin(t.Context(), t, c, "during")
		waiters := crowd(t.Context(), 100, c, "during", slow.load)
		slow.release()
		for _, wait := range append(waiters, holder) {
			wait().is(t, "row", 0)
		}
		fetch(t.Context(), c, "during", forbidden(t)).is(t, "row", client.Local)
		assert.EqualValues(t, 1, slow.loads.Load())
	})
}

func TestAnOldLocalCopyDoesNotUndoADelete(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		a, z := p.client(client.Policy{LocalTTL: time.Nanosecond}), p.client()
		for _, key := range []string{"deleted", "dropped"} {
			fetch(t.Context(), a, key, gives("row")).is(t, "row", client.Origin)
		}
		require.NoError(t, z.Delete(t.Context(), "deleted"))
		assert.ErrorIs(t, fetch(t.Context(), a, "deleted", fails(errOrigin)).err, errOrigin)

		p.cause(allDown)
		isAbsent(t, a, "dropped", fails(client.ErrNotFound))
		assert.ErrorIs(t, fetch(t.Context(), a, "dropped", fails(errOrigin)).err, errOrigin)
	})
}

func TestTheLocalTierIsBoundedInBytes(t *testing.T) {
	const limit, size = 100_000, 10_000
	simulated(t, func(t *testing.T, p *pool) {
		keys := numbered("k", 100)
		c := p.Client(with(client.Policy{LocalTTL: time.Hour}), func(cfg *client.Config) { cfg.LocalBytes = limit })
		for _, key := range keys {
			require.NoError(t, fetch(t.Context(), c, key, gives(strings.Repeat("x", size))).err)
		}
		p.cause(allDown)
		kept := 0
		for _, key := range keys {
			if _, err := c.Get(t.Context(), key); err == nil {
				kept++
			}
		}
		assert.Positive(t, kept)
		assert.LessOrEqual(t, kept, limit/size)
	})
}
