package failover

import (
	"context"

	"github.com/twinring/twinring/internal/marker"
)

// A master's miss ends every other read, but a rebuild may go on to ask Redis.

// OldCopy returns what Redis or the local tier still holds of a key that the
// rings lack, if the key's rule allows serving it.
func (c *Chain) OldCopy(ctx context.Context, key string) (Result, bool) {
	rt, err := c.pool.route(key)
	if err != nil {
		return Result{}, false
	}
	switch held := c.reader.readRedis(ctx, &rt); {
	case held.isEmpty() || held.expired && !rt.rule.servesStale(&held):
		return c.local.old(&rt)
	case held.isValue():
		return Result{Value: held.Value, Flags: held.Flags, Source: Redis, Stale: true, Age: held.age}, true
	}
	return Result{}, false
}

// NoRow reports whether Redis remembers that the origin has no row for a shared
// key. The rings, which other clients read, cannot.
func (c *Chain) NoRow(ctx context.Context, key string) bool {
	rt, err := c.pool.route(key)
	if err != nil || !rt.rule.Shared {
		return false
	}
	held := c.reader.readRedis(ctx, &rt)
	return held.kind == marker.NoRow && !held.expired
}

// readRedis returns an empty snapshot if Redis cannot answer for the key.
func (rd *reader) readRedis(ctx context.Context, rt *route) (held snapshot) {
	rd.surveyor.catchUp(ctx)
	if redis, ok := rt.in(Redis); ok && redis.readable(rt.key) == nil {
		held, _ = redis.get(ctx, rt.key)
	}
	return held
}
