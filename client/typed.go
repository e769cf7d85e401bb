package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/ring"
)

// ErrUndecodable means that a value could not be decoded, even when loaded afresh.
// The decoder's own error is left out, as it may quote the value.
var ErrUndecodable = errors.New("twinring: the value cannot be decoded")

// Typed is Fetch for values of type T.
type Typed[T any] struct {
	Client *Client
	// Encode and Decode use JSON if they are nil.
	Encode func(T) ([]byte, error)
	Decode func([]byte) (T, error)
}

// Fetch is like [Client.Fetch]. A cached value that cannot be decoded, as after
// a change to T, is deleted and loaded again.
func (t Typed[T]) Fetch(ctx context.Context, key string, ttl time.Duration, load func(ctx context.Context) (T, error)) (T, Result, error) {
	var zero T
	if err := checkCall(ttl, load == nil); err != nil {
		return zero, Result{}, err
	}
	const attempts = 3 // for a bad local copy, a bad remote one, and the load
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
		if value, err := t.decode(result.Value); err == nil {
			return value, result, nil
		}
		if attempt == attempts || result.Source == Origin || result.Source == Default {
			return zero, result, fmt.Errorf("%w as %T: key %q, from %s", ErrUndecodable, zero, key, result.Source)
		}
		t.discard(ctx, key, result)
	}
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

func (t Typed[T]) decode(data []byte) (value T, err error) {
	if t.Decode != nil {
		return t.Decode(data)
	}
	err = json.Unmarshal(data, &value)
	return value, err
}
