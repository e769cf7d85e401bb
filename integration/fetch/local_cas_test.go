package fetch

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
)

// swaps are the ways to append "+" to a key with one read and one CompareAndSwap.
func swaps(ctx context.Context, c *client.Client) map[string]func(key string) error {
	swap := func(key string, read client.Result, err error) error {
		if err != nil {
			return err
		}
		return c.CompareAndSwap(ctx, &memcache.Item{Key: key, Value: append(read.Value, '+'), CasID: read.CasID})
	}
	return map[string]func(string) error{
		"Get": func(key string) error {
			read, err := c.Get(ctx, key)
			return swap(key, read, err)
		},
		"GetMulti": func(key string) error {
			read, err := c.GetMulti(ctx, []string{key})
			return swap(key, read[key], err)
		},
		"drop-in": func(key string) error {
			item, err := c.Memcache().Get(key)
			if err != nil {
				return err
			}
			item.Value = append(item.Value, '+')
			return c.Memcache().CompareAndSwap(item)
		},
	}
}

func get(t *testing.T, c *client.Client, key string) (a answer) {
	a.Result, a.err = c.Get(t.Context(), key)
	return a
}

func TestACompareAndSwapLoopGetsPastALocalCopy(t *testing.T) {
	simulatedInEach(t, masterDown, func(t *testing.T, p *pool, o outage) {
		p.cause(o)
		z := p.client() // first, so that it does not know to tell a of its writes
		a := p.client(client.Policy{LocalTTL: time.Hour})
		for name, swap := range swaps(t.Context(), a) {
			for _, refilled := range []bool{false, true} {
				key := name + strconv.FormatBool(refilled)
				set(t, z, key, "old")
				get(t, a, key).is(t, "old", o.answers())
				set(t, z, key, "new")
				require.ErrorIs(t, swap(key), memcache.ErrCASConflict, key)
				if refilled { // another reader comes between the conflict and the retry
					get(t, a, key).is(t, "new", o.answers())
				}
				assert.NoError(t, swap(key), key)
				assert.Equal(t, "new+", string(get(t, z, key).Value), key)
			}
		}
	})
}

func TestCompareAndSwapLoopsLoseNothingAmongLocalReaders(t *testing.T) {
	const rounds, attempts = 30, 5
	simulated(t, func(t *testing.T, p *pool) {
		a, z := p.client(client.Policy{LocalTTL: time.Hour}), p.client()
		set(t, z, "k", "")
		reading, stop := context.WithCancel(t.Context())
		var readers sync.WaitGroup
		defer readers.Wait()
		defer stop()
		for range 4 {
			readers.Go(func() {
				for ; reading.Err() == nil; time.Sleep(100 * time.Microsecond) {
					_, _ = a.Get(reading, "k")
				}
			})
		}
		for name, swap := range swaps(t.Context(), a) {
			for range rounds {
				require.NoError(t, z.Append(t.Context(), &memcache.Item{Key: "k", Value: []byte("z")}))
				err := swap("k")
				for n := 1; n < attempts && err == memcache.ErrCASConflict; n++ {
					time.Sleep(2 * time.Millisecond) // a back-off, in which the readers refill the local tier
					err = swap("k")
				}
				require.NoError(t, err, name)
			}
		}
		assert.Len(t, get(t, z, "k").Value, 3*rounds*len("z+"))
	})
}

func TestARefusedWriteDropsTheLocalCopy(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		ctx := t.Context()
		a, z := p.client(client.Policy{LocalTTL: time.Hour}), p.client()
		item := &memcache.Item{Key: "k", Value: []byte("1")}
		keepCopy := func() {
			set(t, a, "k", "1")
			get(t, a, "k").is(t, "1", client.Master)
			get(t, a, "k").is(t, "1", client.Local)
		}
		for name, write := range map[string]func() error{
			"Replace":        func() error { return a.Replace(ctx, item) },
			"Append":         func() error { return a.Append(ctx, item) },
			"Prepend":        func() error { return a.Prepend(ctx, item) },
			"CompareAndSwap": func() error { return a.CompareAndSwap(ctx, item) },
			"Touch":          func() error { return a.Touch(ctx, "k", 60) },
			"Delete":         func() error { return a.Delete(ctx, "k") },
			"Increment":      func() error { _, err := a.Increment(ctx, "k", 1); return err },
		} {
			keepCopy()
			require.NoError(t, z.Delete(ctx, "k"))
			require.Error(t, write(), name)
			assert.ErrorIs(t, get(t, a, "k").err, memcache.ErrCacheMiss, name)
		}
		keepCopy()
		set(t, z, "k", "2")
		require.ErrorIs(t, a.Add(ctx, item), memcache.ErrNotStored)
		get(t, a, "k").is(t, "2", client.Master)
	})
}
