package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/guard"
)

const (
	ttl = 8 * time.Hour
	// allowedQueries is what the database's owners allow this process each second.
	allowedQueries = 200
	placeholder    = "Back in a moment."
)

// A loader queries for keys, and leaves out those that have no row.
type loader = func(ctx context.Context, keys []string) (map[string][]byte, error)

// A cache returns the values of keys, and calls load for those it lacks.
type cache func(ctx context.Context, keys []string, load loader) (map[string]string, error)

// cacheAside is the usual way: get, and on a miss query and set.
func cacheAside(mc *memcache.Client) cache {
	return func(ctx context.Context, keys []string, load loader) (map[string]string, error) {
		values := make(map[string]string)
		items, _ := mc.GetMulti(keys) // a failure is as good as a miss
		for key, item := range items {
			values[key] = string(item.Value)
		}
		loaded, err := load(ctx, slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return items[key] != nil }))
		for key, value := range loaded {
			values[key] = string(value)
			_ = mc.Set(&memcache.Item{Key: key, Value: value, Expiration: int32(ttl.Seconds())})
		}
		return values, err
	}
}

// protected is the same through twinring. The caller closes the client.
func protected(ctx context.Context, cfg client.Config, s site) (cache, *client.Client, error) {
	// One policy covers every fragment, so that they share one limit.
	cfg.Policies = append(cfg.Policies, client.Policy{
		Prefix: keyPrefix,
		// Any one second sees up to Rate+Burst loads, and a cold page's load is two queries.
		Origin:         guard.Limits{Rate: 90, Burst: 5},
		LoadTimeout:    s.deadline / 2,
		Fallback:       func(context.Context, string) ([]byte, error) { return []byte(placeholder), nil },
		Jitter:         client.Jitter{Shorten: 0.25},
		FilterCapacity: uint(2*s.users + 1),
	})
	c, err := client.New(cfg)
	if err != nil {
		return nil, nil, err
	}
	if err := c.Filter(keyPrefix).Rebuild(ctx, s.db.keys(ctx)); err != nil {
		return nil, nil, errors.Join(err, c.Close())
	}
	// A page's fragments are loaded or refused together, or few pages would be whole.
	return func(ctx context.Context, keys []string, load loader) (map[string]string, error) {
		results, err := c.FetchMulti(ctx, keys, ttl, load)
		values := make(map[string]string)
		for key, r := range results {
			values[key] = string(r.Value)
		}
		return values, err
	}, c, nil
}
