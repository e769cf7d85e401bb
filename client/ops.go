package client

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// Get returns key's value from the first tier that can answer, or
// [memcache.ErrCacheMiss]. If none can, that is [ErrUnavailable], never a miss.
func (c *Client) Get(ctx context.Context, key string) (Result, error) {
	ctx, s := c.begin(ctx, opGet, key, 1)
	result, err := c.get(ctx, key)
	s.addRead(&result)
	return result, c.end(&s, err)
}

func (c *Client) get(ctx context.Context, key string) (Result, error) {
	found, err := c.chain.Find(ctx, key)
	if err == nil {
		err = found.Err()
	}
	c.policies.of(key).countRead(&found.Result, err)
	return found.Result, err
}

// GetMulti returns the keys that have a value. If it also returns an error, some
// of the others could not be looked up, and are not known to be misses.
func (c *Client) GetMulti(ctx context.Context, keys []string) (map[string]Result, error) {
	ctx, s := c.begin(ctx, opGetMulti, firstOf(keys), len(keys))
	var results map[string]Result
	var keyErr error
	err := c.chain.FindEach(ctx, keys, nil, func(i int, found *failover.Finding) {
		if results == nil { // only now, so that it is not held while the servers are asked
			results = make(map[string]Result, len(keys))
		}
		err := found.Err()
		if c.policies.of(keys[i]).countRead(&found.Result, err); err == nil {
			results[keys[i]] = found.Result
			s.addRead(&found.Result)
		} else if !errors.Is(err, memcache.ErrCacheMiss) {
			keyErr = err
		}
	})
	if err == nil && results == nil {
		results = make(map[string]Result)
	}
	s.Hits = len(results) // a key may have been asked for twice
	return results, c.end(&s, cmp.Or(err, keyErr))
}

// GetAndTouch is Get and Touch together, and gives no CasID. If the touch cannot
// be confirmed, it still returns what a Get finds.
func (c *Client) GetAndTouch(ctx context.Context, key string, seconds int32) (Result, error) {
	ctx, s := c.begin(ctx, opGetAndTouch, key, 1)
	p := c.policies.of(key)
	reply, decider := c.chain.Write(ctx, ring.Command{Verb: ring.Touch, Item: memcache.Item{Key: key, Expiration: seconds}})
	result, err := Result{}, reply.Err
	if p.countWrite(err); tier.Failed(err) {
		result, err = c.get(ctx, key)
		result.CasID = 0
	} else {
		if err == nil {
			result = Result{Value: reply.Value, Flags: reply.Flags, Source: decider}
		}
		p.countRead(&result, err)
	}
	s.addRead(&result)
	return result, c.end(&s, err)
}

// Set writes item to every tier that is up, and succeeds if one took it. Like
// every write, it goes on if ctx ends first, and then returns [ErrOutcomeUnknown].
func (c *Client) Set(ctx context.Context, item *memcache.Item) error {
	return c.store(ctx, ring.Set, item)
}

// Delete removes key from every tier. It returns [memcache.ErrCacheMiss] if Get would have.
func (c *Client) Delete(ctx context.Context, key string) error {
	return c.write(ctx, ring.On(ring.Delete, key)).Err
}

// Add writes item if its key has no value, or returns [memcache.ErrNotStored].
// An item written by Add is never served past its expiry, so it can be a lock.
//
// This and the writes below need a memcached node. One that gets no reply returns
// [ErrOutcomeUnknown], and is never repeated.
func (c *Client) Add(ctx context.Context, item *memcache.Item) error {
	return c.store(ctx, ring.Add, item)
}

// Replace writes item if its key has a value, or returns [memcache.ErrNotStored].
func (c *Client) Replace(ctx context.Context, item *memcache.Item) error {
	return c.store(ctx, ring.Replace, item)
}

// Append adds item's value after the stored one, or returns [memcache.ErrNotStored].
func (c *Client) Append(ctx context.Context, item *memcache.Item) error {
	return c.store(ctx, ring.Append, item)
}

// Prepend adds item's value before the stored one, or returns [memcache.ErrNotStored].
func (c *Client) Prepend(ctx context.Context, item *memcache.Item) error {
	return c.store(ctx, ring.Prepend, item)
}

// CompareAndSwap writes item if its CasID came from the value now stored. It
// returns [memcache.ErrCASConflict] if not, as after a failover or a restart, and
// [memcache.ErrCacheMiss] if there is no value.
func (c *Client) CompareAndSwap(ctx context.Context, item *memcache.Item) error {
	err := c.store(ctx, ring.CompareAndSwap, item)
	if errors.Is(err, memcache.ErrCASConflict) {
		c.policies.of(item.Key).Counters.Conflicts.Add(1)
	}
	return err
}

// Touch gives key a new Expiration, or returns [memcache.ErrCacheMiss].
func (c *Client) Touch(ctx context.Context, key string, seconds int32) error {
	return c.write(ctx, ring.Command{Verb: ring.Touch, Item: memcache.Item{Key: key, Expiration: seconds}, NoValue: true}).Err
}

// Increment adds delta to a decimal value and returns the sum, which wraps at
// 2^64. It does not create the key.
func (c *Client) Increment(ctx context.Context, key string, delta uint64) (uint64, error) {
	return c.count(ctx, ring.Increment, key, delta)
}

// Decrement is like Increment, but subtracts and stops at zero.
func (c *Client) Decrement(ctx context.Context, key string, delta uint64) (uint64, error) {
	return c.count(ctx, ring.Decrement, key, delta)
}

// Ping returns nil if every server of at least one tier answers, which is enough
// to serve every key. [Client.Stats] tells about each server.
func (c *Client) Ping(ctx context.Context) error { return c.chain.Ping(ctx) }

// FlushAll empties both rings, and this pool's namespace in Redis. It fails if a
// server refused it or missed it. One that missed it is emptied before it is read again.
func (c *Client) FlushAll(ctx context.Context) error { return c.chain.FlushAll(ctx) }

// DeleteAll is FlushAll. gomemcache's empties only one server.
func (c *Client) DeleteAll(ctx context.Context) error { return c.FlushAll(ctx) }

func (c *Client) store(ctx context.Context, verb ring.Verb, item *memcache.Item) error {
	if item == nil {
		return errors.New("twinring: the item is nil")
	}
	return c.write(ctx, c.storeCommand(verb, item)).Err
}

func (c *Client) storeCommand(verb ring.Verb, item *memcache.Item) ring.Command {
	cmd := ring.Command{Verb: verb, Item: *item}
	if verb == ring.Set && c.policies.of(item.Key).neverExpire && !expiry.IsPast(time.Now(), item.Expiration) {
		cmd.Expiration = 0
	}
	return cmd
}

func (c *Client) count(ctx context.Context, verb ring.Verb, key string, delta uint64) (uint64, error) {
	reply := c.write(ctx, ring.Command{Verb: verb, Item: memcache.Item{Key: key}, Number: delta})
	if reply.Err != nil {
		return 0, reply.Err
	}
	return reply.Number, nil
}

func (c *Client) write(ctx context.Context, cmd ring.Command) (reply ring.Command) {
	ctx, s := c.begin(ctx, operationOf(cmd.Verb), cmd.Key, 1)
	reply, s.Source = c.chain.Write(ctx, cmd)
	c.policies.of(cmd.Key).countWrite(c.end(&s, reply.Err))
	return reply
}
