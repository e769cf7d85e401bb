package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

const (
	// warmCalls is how many calls each caller makes, at least, before it is measured.
	warmCalls = 4
	// newKeysLast keeps the keys that are made up from filling the servers.
	newKeysLast = 10 * time.Second
)

var errWrongValue = errors.New("the value has the wrong length")

// A caller walks its keys in a cycle. So a key is not written again before its
// read-back is due, which would let twinring skip that.
type caller struct {
	tally
	latency histogram
	data    dataSet
	keys    []string
	call    call

	item   memcache.Item
	items  []*memcache.Item
	tokens map[string]uint64
}

// A call is a workload's nth.
type call func(c *caller, ctx context.Context, on *cache, n int) error

// signals steer a round's callers.
type signals struct {
	measuring, over atomic.Bool
	warm            atomic.Int64
}

func (c *caller) run(ctx context.Context, on *cache, s *signals) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.item.Value = c.data.value
	first, epoch := rand.IntN(1<<30), time.Now()
	var began time.Duration
	for n := first; !s.over.Load(); n++ {
		err := c.call(c, ctx, on, n)
		ended := time.Since(epoch)
		if s.measuring.Load() {
			c.count(err)
			c.latency.add(ended - began)
		}
		if began = ended; n-first+1 == warmCalls {
			s.warm.Add(1)
		}
	}
}

func (c *caller) key(n int) string { return c.keys[n%len(c.keys)] }

func (c *caller) newKey(n int) string { return c.key(n) + ":" + strconv.Itoa(n) }

// batch returns the nth run of the caller's keys, or of all if it has too few.
func (c *caller) batch(n int) []string {
	from := c.keys
	if len(from) < multiKeys {
		from = c.data.keys
	}
	return from[n%(len(from)/multiKeys)*multiKeys:][:multiKeys]
}

func (c *caller) get(ctx context.Context, on *cache, n int) error {
	value, err := on.get(ctx, c.key(n))
	if err == nil && len(value) != len(c.data.value) {
		return errWrongValue
	}
	return err
}

func (c *caller) set(ctx context.Context, on *cache, n int) error {
	c.item.Key = c.key(n)
	return on.set(ctx, &c.item)
}

func (c *caller) mix(ctx context.Context, on *cache, n int) error {
	if n%10 == 0 {
		return c.set(ctx, on, n)
	}
	return c.get(ctx, on, n)
}

func (c *caller) getMulti(ctx context.Context, on *cache, n int) error {
	found, err := on.getMulti(ctx, c.batch(n))
	if err == nil && found < multiKeys {
		return memcache.ErrCacheMiss
	}
	return err
}

func (c *caller) setMulti(ctx context.Context, on *cache, n int) error {
	for i, key := range c.batch(n) {
		if i == len(c.items) {
			c.items = append(c.items, &memcache.Item{Value: c.data.value})
		}
		c.items[i].Key = key
	}
	return on.setMulti(ctx, c.items)
}

func (c *caller) setAndDeleteMulti(ctx context.Context, on *cache, n int) error {
	if err := c.setMulti(ctx, on, n); err != nil {
		return err
	}
	return on.deleteMulti(ctx, c.batch(n))
}

func (c *caller) increment(ctx context.Context, on *cache, n int) error {
	return on.increment(ctx, c.key(n))
}

func (c *caller) add(ctx context.Context, on *cache, n int) error {
	c.item.Key, c.item.Expiration = c.newKey(n), int32(newKeysLast/time.Second)
	return on.add(ctx, &c.item)
}

// compareAndSwap reads its tokens a batch at a time, so that nearly all of its time is the swaps'.
func (c *caller) compareAndSwap(ctx context.Context, on *cache, n int) (err error) {
	if c.item.Key = c.key(n); c.tokens[c.item.Key] == 0 {
		next := c.keys[n%len(c.keys):]
		if c.tokens, err = on.tokens(ctx, next[:min(len(next), multiKeys)]); err != nil {
			return err
		}
	}
	c.item.CasID = c.tokens[c.item.Key]
	delete(c.tokens, c.item.Key)
	return on.compareAndSwap(ctx, &c.item)
}

func (c *caller) update(ctx context.Context, on *cache, n int) error {
	return on.update(ctx, c.key(n), c.data.value)
}

func (c *caller) fetchMissing(ctx context.Context, on *cache, n int) error {
	return on.fetch(ctx, c.newKey(n), c.data.value)
}
