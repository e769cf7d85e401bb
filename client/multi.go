package client

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/ring"
)

// A MultiError says which keys of a [Client.SetMulti] or a [Client.DeleteMulti] failed. The
// others succeeded. [errors.Is] finds the error of any key.
type MultiError struct {
	// Failed has the error that a single call would have returned, by key.
	Failed map[string]error
}

// Error names the first of the keys, in their sorted order.
func (e *MultiError) Error() string {
	keys := slices.Sorted(maps.Keys(e.Failed))
	switch len(keys) {
	case 0:
		return "twinring: no key failed"
	case 1:
		return fmt.Sprintf("key %.250q: %v", keys[0], e.Failed[keys[0]])
	}
	return fmt.Sprintf("key %.250q and %d more: %v", keys[0], len(keys)-1, e.Failed[keys[0]])
}

// Unwrap returns the keys' errors.
func (e *MultiError) Unwrap() []error { return slices.Collect(maps.Values(e.Failed)) }

// SetMulti is [Client.Set] for each item, in one round trip to each server for every 500 items or 2 MiB.
// Each key succeeds or fails by itself, and the error is a [*MultiError]. Of several items with one
// key, the last is stored. If an item is nil, none is.
func (c *Client) SetMulti(ctx context.Context, items []*memcache.Item) error {
	if i := slices.Index(items, nil); i >= 0 {
		return fmt.Errorf("twinring: item %d is nil", i)
	}
	return c.writeMulti(ctx, opSetMulti, len(items), func(i int) string { return items[i].Key },
		func(i int) ring.Command { return c.storeCommand(ring.Set, items[i]) })
}

// DeleteMulti is [Client.Delete] for each key, in one round trip to each server for every 500 keys.
// A key that has no value is no failure. Each succeeds or fails by itself, and the error is a [*MultiError].
func (c *Client) DeleteMulti(ctx context.Context, keys []string) error {
	return c.writeMulti(ctx, opDeleteMulti, len(keys), func(i int) string { return keys[i] },
		func(i int) ring.Command { return ring.On(ring.Delete, keys[i]) })
}

func (c *Client) writeMulti(ctx context.Context, op operation, n int, key func(i int) string, command func(i int) ring.Command) error {
	first := ""
	if n > 0 {
		first = key(0)
	}
	ctx, s := c.begin(ctx, op, first, n)
	lasts, places := make([]int, 0, n), make(map[string]int, n)
	for i := range n {
		if place, seen := places[key(i)]; seen {
			lasts[place] = i
		} else {
			places[key(i)], lasts = len(lasts), append(lasts, i)
		}
	}
	failed := make(map[string]error)
	for place, err := range c.chain.WriteAll(ctx, len(lasts), func(place int) ring.Command { return command(lasts[place]) }) {
		key := key(lasts[place])
		if c.policies.of(key).countWrite(err); err != nil {
			failed[key] = err
		}
	}
	if len(failed) > 0 {
		return c.end(&s, &MultiError{failed})
	}
	return c.end(&s, nil)
}
