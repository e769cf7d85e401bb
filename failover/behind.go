package failover

import (
	"context"
	"time"

	"github.com/twinring/twinring/internal/marker"
	"github.com/twinring/twinring/internal/redistier"
)

// A rebuild may look behind a master's miss, which is final to every other read.

// OldCopy returns what Redis or the local tier still holds of a key that the
// rings lack, if the key's rule allows serving it.
func (c *Chain) OldCopy(ctx context.Context, key string) (Result, bool) {
	rt, err := c.route(key)
	if err != nil {
		return Result{}, false
	}
	rec := c.redisRecord(ctx, &rt)
	now := time.Now()
	if rec == nil || rec.Expired(now) && !rt.rule.servesStale(rec, now) {
		return c.local.old(&rt)
	}
	if kind, _ := marker.Parse(rec.Flags, rec.Value); kind != marker.None {
		return Result{}, false
	}
	return Result{Value: rec.Value, Flags: rec.Flags, Source: Redis, Stale: true, Age: max(now.Sub(rec.Written), 0)}, true
}

func (c *Chain) redisRecord(ctx context.Context, rt *route) *redistier.Record {
	c.catchUp(ctx)
	if rt.redis == nil || rt.redis.distrust(rt.key) != nil {
		return nil
	}
	copies, err := c.store.Get(ctx, rt.key)
	if err != nil {
		return nil
	}
	return copies[0].Record
}

// NoRow reports whether Redis remembers that the origin has no row for a shared
// key. The rings, which other clients read, cannot.
func (c *Chain) NoRow(ctx context.Context, key string) bool {
	rt, err := c.route(key)
	if err != nil || !rt.rule.Shared {
		return false
	}
	rec := c.redisRecord(ctx, &rt)
	if rec == nil || rec.Expired(time.Now()) {
		return false
	}
	kind, _ := marker.Parse(rec.Flags, rec.Value)
	return kind == marker.NoRow
}
