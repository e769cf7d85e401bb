package integration

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
)

// A caller is a client with shorthands that fail the test. Any goroutine may use them.
type caller struct {
	*client.Client
	t     *testing.T
	links rig.Links
}

func item(key, value string, expiration int32) *memcache.Item {
	return &memcache.Item{Key: key, Value: []byte(value), Expiration: expiration}
}

func (c *caller) set(key, value string) { c.t.Helper(); c.setFor(key, value, 0) }

func (c *caller) setFor(key, value string, expiration int32) {
	c.t.Helper()
	assert.NoError(c.t, c.Set(c.t.Context(), item(key, value, expiration)), "set %s", key)
}

func (c *caller) setAll(keys []string, value string) {
	forEach(keys, func(key string) { c.set(key, value) })
}

// remove deletes a key whether or not it has a value.
func (c *caller) remove(key string) {
	c.t.Helper()
	if err := c.Delete(c.t.Context(), key); !errors.Is(err, memcache.ErrCacheMiss) {
		assert.NoError(c.t, err, "delete %s", key)
	}
}

// write is set, or remove if the value is miss.
func (c *caller) write(key, value string) {
	if value == miss {
		c.remove(key)
	} else {
		c.set(key, value)
	}
}

func (c *caller) add(key, value string, expiration int32) error {
	return c.Add(c.t.Context(), item(key, value, expiration))
}

// swap is CompareAndSwap on the key "k".
func (c *caller) swap(value string, token uint64) error {
	return c.CompareAndSwap(c.t.Context(), &memcache.Item{Key: "k", Value: []byte(value), CasID: token})
}

func (c *caller) get(key string) client.Result {
	c.t.Helper()
	r, err := c.Get(c.t.Context(), key)
	assert.NoError(c.t, err, "get %s", key)
	return r
}

// read describes a Get: "v from master", "stale v from redis", "miss" or "unavailable".
func (c *caller) read(key string) string {
	r, err := c.Get(c.t.Context(), key)
	switch {
	case errors.Is(err, memcache.ErrCacheMiss):
		return miss
	case errors.Is(err, client.ErrUnavailable):
		return "unavailable"
	case err != nil:
		return err.Error()
	case r.Stale:
		return fmt.Sprintf("stale %s from %s", r.Value, r.Source)
	}
	return fmt.Sprintf("%s from %s", r.Value, r.Source)
}

// value is read without the source.
func (c *caller) value(key string) string {
	value, _, _ := strings.Cut(c.read(key), " from ")
	return value
}

// tally reads each key once, and counts the outcomes.
func (c *caller) tally(keys []string, read func(*caller, string) string) map[string]int {
	var mu sync.Mutex
	counts := make(map[string]int)
	forEach(keys, func(key string) {
		outcome := read(c, key)
		mu.Lock()
		defer mu.Unlock()
		counts[outcome]++
	})
	return counts
}

func (c *caller) node(name string) client.NodeStatus {
	nodes := c.Stats().Nodes
	return nodes[slices.IndexFunc(nodes, func(n client.NodeStatus) bool { return n.Name == name })]
}

func (c *caller) await(name string, states ...client.State) {
	c.t.Helper()
	rig.AwaitState(c.t, c.Client, name, states...)
}

// calm reports whether c has nothing left to repair or settle.
func (c *caller) calm() bool {
	stats := c.Stats()
	return stats.Unsettled == 0 && !slices.ContainsFunc(stats.Nodes, func(n client.NodeStatus) bool {
		return n.State != client.Up && n.State != client.Warming
	})
}

func (c *caller) awaitCalm() {
	c.t.Helper()
	require.Truef(c.t, waitFor(c.calm), "not calm: %+v", c.Stats().Nodes)
}

// readsOnly reads key until all repairs are over, and once more.
func (c *caller) readsOnly(key string, allowed ...string) {
	c.t.Helper()
	require.Truef(c.t, waitFor(func() bool {
		calm := c.calm()
		require.Contains(c.t, allowed, c.value(key), "%s while %+v", key, c.Stats().Nodes)
		return calm
	}), "not calm: %+v", c.Stats().Nodes)
}

// cut drops c's traffic to the servers, and heal restores it.
func (c *caller) cut(servers ...*server) {
	for _, s := range servers {
		c.links[s].Cut()
	}
}

func (c *caller) heal(servers ...*server) {
	for _, s := range servers {
		c.links[s].Heal()
	}
}

// lose is cut that returns once c knows. Its later writes are not sent, so they cannot land late.
func (c *caller) lose(s *server, name string) {
	c.t.Helper()
	c.cut(s)
	_ = c.Ping(c.t.Context())
	c.await(name, client.Down)
}
