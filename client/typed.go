package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/cas"
	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/ring"
)

// ErrUndecodable means that a value could not be decoded, by a fetch even when loaded afresh.
// The decoder's own error is left out, as it may quote the value.
var ErrUndecodable = errors.New("twinring: the value cannot be decoded")

// decodeAttempts allow for a bad local copy, a bad remote one, and the load.
const decodeAttempts = 3

// Typed has a client's calls for values of type T.
type Typed[T any] struct {
	Client *Client
	// Encode and Decode use JSON if they are nil.
	Encode func(T) ([]byte, error)
	Decode func([]byte) (T, error)
}

// Get is like [Client.Get]. A value that cannot be decoded gives [ErrUndecodable], and is left in place.
func (t Typed[T]) Get(ctx context.Context, key string) (T, Result, error) {
	result, err := t.Client.Get(ctx, key)
	if err != nil {
		var zero T
		return zero, result, err
	}
	value, err := t.decode(key, result)
	return value, result, err
}

// Set is like [Client.Set], and keeps the value for ttl; zero is for ever.
func (t Typed[T]) Set(ctx context.Context, key string, value T, ttl time.Duration) error {
	if err := checkCall(ttl, false); err != nil {
		return err
	}
	data, err := t.encode(value)
	if err != nil {
		return err
	}
	return t.Client.Set(ctx, &memcache.Item{Key: key, Value: data, Expiration: expiry.After(time.Now(), ttl)})
}

// Fetch is like [Client.Fetch]. A cached value that cannot be decoded, as after
// a change to T, is deleted and loaded again.
func (t Typed[T]) Fetch(ctx context.Context, key string, ttl time.Duration, load func(ctx context.Context) (T, error)) (T, Result, error) {
	var zero T
	if err := checkCall(ttl, load == nil); err != nil {
		return zero, Result{}, err
	}
	for attempt := 1; ; attempt++ {
		result, err := t.Client.Fetch(ctx, key, ttl, func(ctx context.Context) ([]byte, error) {
			value, err := load(ctx)
			if err != nil {
				return nil, err
			}
			return t.encode(value)
		})
		if err != nil {
			return zero, result, err
		}
		if value, err := t.decode(key, result); err == nil || !mayReload(result, attempt) {
			return value, result, err
		}
		t.discard(ctx, key, result)
	}
}

// FetchMulti is like [Client.FetchMulti], and returns the values and their results under the same keys.
// Those that cannot be decoded are deleted, and loaded again in another call of load.
func (t Typed[T]) FetchMulti(ctx context.Context, keys []string, ttl time.Duration,
	load func(ctx context.Context, keys []string) (map[string]T, error),
) (values map[string]T, results map[string]Result, err error) {
	if err := checkCall(ttl, load == nil); err != nil {
		return nil, nil, err
	}
	values, results = make(map[string]T, len(keys)), make(map[string]Result, len(keys))
	for attempt := 1; len(keys) > 0; attempt++ {
		fetched, fetchErr := t.Client.FetchMulti(ctx, keys, ttl, t.encoding(load))
		keys, err = nil, cmp.Or(err, fetchErr)
		for key, result := range fetched {
			switch value, decodeErr := t.decode(key, result); {
			case decodeErr == nil:
				values[key], results[key] = value, result
			case mayReload(result, attempt):
				keys = append(keys, key)
			default:
				err = cmp.Or(err, decodeErr)
			}
		}
		batch.Each(len(keys), func(i int) { t.discard(ctx, keys[i], fetched[keys[i]]) })
	}
	return values, results, err
}

func (t Typed[T]) encoding(load func(context.Context, []string) (map[string]T, error)) cas.Loader {
	return func(ctx context.Context, keys []string) (map[string][]byte, error) {
		rows, loadErr := load(ctx, keys)
		if loadErr != nil && !errors.Is(loadErr, ErrNotFound) { // which may come with the rows that were found
			return nil, loadErr
		}
		encoded := make(map[string][]byte, len(rows))
		for key, row := range rows {
			data, err := t.encode(row)
			if err != nil {
				return nil, err
			}
			encoded[key] = data
		}
		return encoded, loadErr
	}
}

func mayReload(undecodable Result, attempt int) bool {
	return attempt < decodeAttempts && undecodable.Source != Origin && undecodable.Source != Default
}

// discard removes the value that was read, and nothing newer: a plain delete from
// each of a crowd would defeat one load after another. The next read shows how it went.
func (t Typed[T]) discard(ctx context.Context, key string, read Result) {
	// Even if this conflicts, like any write it ends the local copy.
	cmd := ring.Command{Verb: ring.CompareAndSwap, Item: memcache.Item{Key: key, CasID: read.CasID, Expiration: expiry.Past}}
	if read.Source == Redis {
		cmd = ring.On(ring.Delete, key) // Redis gives no token
	}
	t.Client.chain.Write(ctx, cmd)
}

func (t Typed[T]) encode(value T) ([]byte, error) {
	if t.Encode != nil {
		return t.Encode(value)
	}
	return json.Marshal(value)
}

func (t Typed[T]) decode(key string, read Result) (value T, err error) {
	if t.Decode != nil {
		value, err = t.Decode(read.Value)
	} else {
		err = json.Unmarshal(read.Value, &value)
	}
	if err != nil {
		var zero T // and not what was decoded so far
		return zero, fmt.Errorf("%w as %T: key %q, from %s", ErrUndecodable, zero, key, read.Source)
	}
	return value, nil
}
