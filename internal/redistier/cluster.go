package redistier

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/tier"
)

const hashSlots = 16384

// A cluster gives each primary of a Redis Cluster a shard, so that the fault of one fails no other's keys.
type cluster struct {
	store  *Store
	client *redis.ClusterClient

	// primaries are the shards that hold slots, by address. It is nil until go-redis has
	// the slot map, after which looking a key up needs no server.
	primaries atomic.Pointer[map[string]*shard]
	up        atomic.Pointer[tier.Status]

	mu    sync.Mutex
	known []*shard // former primaries too, which may be primaries again
	ended bool
}

func (c *cluster) shards() []*shard {
	if primaries := c.primaries.Load(); primaries != nil {
		return slices.Collect(maps.Values(*primaries))
	}
	return []*shard{c.store.first}
}

func (c *cluster) status() *tier.Status {
	status := c.store.first.health.Status()
	primaries := c.primaries.Load()
	if primaries == nil {
		return status
	}
	for _, sh := range *primaries {
		if status = sh.health.Status(); status.Err == nil {
			return c.up.Load()
		}
	}
	return status
}

func (c *cluster) noteReturn() { c.up.Store(&tier.Status{Since: time.Now(), Returned: true}) }

// shardAt contacts a server only on its first call, for the slot map.
func (c *cluster) shardAt(key string) *shard {
	first := c.store.first
	if c.primaries.Load() == nil {
		if status := first.health.Status(); status.Err == nil {
			_, err := c.follow(context.Background(), first)
			if err != nil {
				first.health.Fail(status, err)
			}
		}
	}
	for tries := 0; tries < 2 && c.primaries.Load() != nil; tries++ {
		if primary, err := c.client.MasterForKey(context.Background(), key); err == nil {
			if sh := (*c.primaries.Load())[primary.Options().Addr]; sh != nil {
				return sh
			}
			_ = c.list(context.Background()) // another server has taken over
		}
	}
	return first // whose commands go-redis still routes
}

// follow brings the shards up to date, so that they follow a failover, and reports whether sh is one.
func (c *cluster) follow(ctx context.Context, sh *shard) (inUse bool, err error) {
	if c.primaries.Load() != nil {
		c.client.ReloadState(ctx) // in the background, for the next time
	}
	if err := sh.within(ctx, 0, c.list); err != nil {
		return false, sh.named(err)
	}
	return (*c.primaries.Load())[sh.addr] == sh, nil
}

// list finds the servers that hold slots. go-redis's ForEachMaster also visits a dead
// primary that has been replaced, for as long as the Cluster remembers it.
func (c *cluster) list(ctx context.Context) error {
	spareKeys := make(map[string]string)
	for i := range hashSlots {
		key := c.store.prefix + " " + string([]byte{byte(i >> 8), byte(i)}) // these hash to every slot
		primary, err := c.client.MasterForKey(ctx, key)
		if err != nil {
			return err
		}
		spareKeys[primary.Options().Addr] = key
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return redis.ErrClosed
	}
	primaries := make(map[string]*shard)
	for addr, key := range spareKeys {
		i := slices.IndexFunc(c.known, func(sh *shard) bool { return sh.addr == addr })
		if i < 0 {
			i, c.known = len(c.known), append(c.known, newShard(c.store, addr, key))
		}
		c.known[i].spare.Store(&key)
		primaries[addr] = c.known[i]
	}
	c.up.CompareAndSwap(nil, &tier.Status{Since: time.Now()})
	if slices.ContainsFunc(c.shards(), func(sh *shard) bool { return primaries[sh.addr] == nil && sh.health.Status().Err != nil }) {
		c.noteReturn() // that shard's keys are back, on another server
		defer tier.Signal(c.store.changes)
	}
	c.primaries.Store(&primaries)
	return nil
}

func (c *cluster) end() []*shard {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
	return slices.Clone(c.known)
}
