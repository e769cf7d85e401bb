package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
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
	for retried := false; ; retried = true {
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
		if retried || result.Source == Origin || result.Source == Default {
			return zero, result, fmt.Errorf("%w as %T: key %q, from %s", ErrUndecodable, zero, key, result.Source)
		}
		if err := t.Client.Delete(ctx, key); err != nil && !errors.Is(err, memcache.ErrCacheMiss) {
			return zero, result, err
		}
	}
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
