package fetch

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
)

type user struct{ Name string }

func TestTypedUsesJSONOrTheGivenCodec(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(client.Policy{Prefix: "soft:", Fallback: fallback})
		users := client.Typed[user]{Client: c}
		for _, source := range []client.Source{client.Origin, client.Master} {
			got, result, err := users.Fetch(t.Context(), "k", time.Hour, func(context.Context) (user, error) { return user{"first"}, nil })
			answer{result, err}.is(t, `{"Name":"first"}`, source)
			assert.Equal(t, user{"first"}, got)
		}
		_, _, err := users.Fetch(t.Context(), "absent", time.Hour, func(context.Context) (user, error) { return user{}, client.ErrNotFound })
		require.ErrorIs(t, err, client.ErrNotFound)
		_, _, err = users.Fetch(t.Context(), "soft:k", time.Hour, func(context.Context) (user, error) { return user{}, errOrigin })
		require.ErrorIs(t, err, client.ErrUndecodable, "the fallback is not JSON")

		got, result, err := client.Typed[int64]{
			Client: c,
			Encode: func(n int64) ([]byte, error) { return strconv.AppendInt(nil, n, 16), nil },
			Decode: func(b []byte) (int64, error) { return strconv.ParseInt(string(b), 16, 64) },
		}.Fetch(t.Context(), "n", time.Hour, func(context.Context) (int64, error) { return 255, nil })
		answer{result, err}.is(t, "ff", client.Origin)
		assert.EqualValues(t, 255, got)
	})
}

func TestAValueOfAnOlderTypeIsReplacedByOneLoad(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(client.Policy{Prefix: "local:", LocalTTL: time.Hour}, client.Policy{Prefix: "kept:", NeverExpire: true})
		for _, key := range []string{"k", "local:k", "kept:k"} {
			set(t, c, key, "older")
			fetch(t.Context(), c, key, forbidden(t)).is(t, "older", client.Master)
			var (
				loads, arrivals atomic.Int64
				callers         sync.WaitGroup
			)
			users := client.Typed[string]{Client: c, Decode: func(b []byte) (string, error) {
				if string(b) == "older" { // callers find that out one after another
					time.Sleep(time.Duration(arrivals.Add(1)) * 5 * time.Millisecond)
				}
				return strconv.Unquote(string(b))
			}}
			for range 20 {
				callers.Go(func() {
					got, _, err := users.Fetch(t.Context(), key, time.Hour, func(context.Context) (string, error) {
						loads.Add(1)
						return "newer", nil
					})
					assert.NoError(t, err)
					assert.Equal(t, "newer", got)
				})
			}
			callers.Wait()
			assert.EqualValues(t, 1, loads.Load(), key)
		}

		set(t, c, "in-redis", "older")
		p.cause(ringsDown)
		got, _, err := client.Typed[int]{Client: c}.Fetch(t.Context(), "in-redis", time.Hour, func(context.Context) (int, error) { return 7, nil })
		require.NoError(t, err)
		assert.Equal(t, 7, got)
	})
}

func TestTypedGetAndSet(t *testing.T) {
	type point struct{ X, Y int }
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client()
		points := client.Typed[point]{Client: c}
		_, _, err := points.Get(t.Context(), "k")
		require.ErrorIs(t, err, memcache.ErrCacheMiss)
		for ttl, seconds := range map[time.Duration]int{0: -1, 1500 * time.Millisecond: 2, 40 * 24 * time.Hour: 40 * 24 * 3600} {
			require.NoError(t, points.Set(t.Context(), "k", point{1, 2}, ttl))
			got, r, err := points.Get(t.Context(), "k")
			require.NoError(t, err)
			assert.Equal(t, point{1, 2}, got)
			assert.Equal(t, client.Master, r.Source)
			assert.Equal(t, seconds, p.secondsLeft(t, p.master, "k"))
		}

		set(t, c, "k", `{"X": 1, "Y": "a secret"}`)
		require.ErrorContains(t, points.Set(t.Context(), "k", point{}, -time.Second), "negative")
		require.Error(t, client.Typed[chan int]{Client: c}.Set(t.Context(), "k", nil, 0))
		got, r, err := points.Get(t.Context(), "k")
		require.ErrorIs(t, err, client.ErrUndecodable)
		assert.NotContains(t, err.Error(), "secret")
		assert.Zero(t, got)
		assert.Contains(t, string(r.Value), "secret", "it is left in place")
	})
}

func TestTypedFetchMultiLoadsWhatIsMissingOrUndecodable(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(client.Policy{LocalTTL: time.Hour}, client.Policy{Prefix: "odd", Fallback: fallback})
		numbers := client.Typed[int]{Client: c}
		set(t, c, "cached", "1")
		set(t, c, "garbled", "x")
		var asked [][]string
		load := func(_ context.Context, keys []string) (map[string]int, error) {
			if asked = append(asked, keys); keys[0] == "odd" {
				return nil, errOrigin
			}
			return map[string]int{"missing": 2, "garbled": 3}, client.ErrNotFound
		}
		values, results, err := numbers.FetchMulti(t.Context(), []string{"cached", "missing", "garbled", "no-row", "cached"}, time.Hour, load)
		require.NoError(t, err)
		assert.Equal(t, map[string]int{"cached": 1, "missing": 2, "garbled": 3}, values)
		assert.Equal(t, [][]string{{"missing", "no-row"}, {"garbled"}}, asked)
		assert.Equal(t, client.Master, results["cached"].Source)
		assert.Equal(t, client.Origin, results["garbled"].Source)

		values, _, err = numbers.FetchMulti(t.Context(), []string{"odd", "garbled"}, time.Hour, load)
		require.ErrorIs(t, err, client.ErrUndecodable, "the fallback is no number")
		assert.Equal(t, map[string]int{"garbled": 3}, values)
		_, _, err = numbers.FetchMulti(t.Context(), []string{"k"}, time.Hour, nil)
		assert.ErrorContains(t, err, "nil")
	})
}
