package failover

import (
	"context"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/ring"
)

// Find reads key from the first tier that can answer. The error is a bad key or
// ctx's; a miss or an outage is a finding.
func (c *Chain) Find(ctx context.Context, key string) (Finding, error) {
	rt, err := c.route(key)
	if err != nil {
		return Finding{}, err
	}
	if result, ok := c.local.fresh(&rt); ok {
		return Finding{Result: result}, ctx.Err()
	}
	r, generation := reading{route: rt}, c.local.generation(&rt)
	if err := c.read(ctx, &r); err != nil {
		return Finding{}, err
	}
	c.local.keep(&r, generation)
	return r.Finding, nil
}

// FindInRings is Find for a caller that will write what it reads, and so has no
// use for a value without a token.
func (c *Chain) FindInRings(ctx context.Context, key string) (Finding, error) {
	rt, err := c.route(key)
	if err != nil {
		return Finding{}, err
	}
	rt.redis = nil
	r := reading{route: rt}
	err = c.read(ctx, &r)
	return r.Finding, err
}

func (c *Chain) read(ctx context.Context, r *reading) error {
	c.catchUp(ctx)
	if err := c.fallThrough(ctx, r); err != nil || !r.wantsRefill() {
		return err
	}
	return c.refillAll(ctx, []*reading{r})
}

func (c *Chain) fallThrough(ctx context.Context, r *reading) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, m := range r.rings() {
		if r.wants(m) {
			reply, err := m.node.Get(ctx, r.key)
			if err != nil {
				return err
			}
			r.hearRing(m, reply)
		}
	}
	if r.redis != nil && r.wants(r.redis) {
		copies, err := c.store.Get(ctx, r.key)
		if err != nil {
			return ctx.Err()
		}
		r.hearRedis(copies[0].Record)
	}
	return nil
}

// FindAll is Find for many keys, with one request to each server that is needed.
func (c *Chain) FindAll(ctx context.Context, keys []string) ([]Finding, error) {
	readings, generations := make([]reading, len(keys)), make([]uint32, len(keys))
	for i, key := range keys {
		r := &readings[i]
		var err error
		if r.route, err = c.route(key); err != nil {
			return nil, err
		}
		r.Result, r.done = c.local.fresh(&r.route)
		generations[i] = c.local.generation(&r.route)
	}
	if err := c.readAll(ctx, readings); err != nil {
		return nil, err
	}
	findings := make([]Finding, len(keys))
	for i := range readings {
		c.local.keep(&readings[i], generations[i])
		findings[i] = readings[i].Finding
	}
	return findings, nil
}

func (c *Chain) readAll(ctx context.Context, readings []reading) error {
	c.catchUp(ctx)
	for position := range c.rings {
		if err := c.askRing(ctx, readings, position); err != nil {
			return err
		}
	}
	var (
		left, refills []*reading
		keys          []string
	)
	for i := range readings {
		r := &readings[i]
		if r.wantsRefill() {
			refills = append(refills, r)
		} else if r.redis != nil && r.wants(r.redis) {
			left, keys = append(left, r), append(keys, r.key)
		}
	}
	if len(left) > 0 {
		copies, _ := c.store.Get(ctx, keys...) // without them, the rings' verdict stands
		for i := range copies {
			left[i].hearRedis(copies[i].Record)
		}
	}
	if len(refills) > 0 {
		return c.refillAll(ctx, refills)
	}
	return ctx.Err()
}

func (c *Chain) askRing(ctx context.Context, readings []reading, position int) error {
	asked := make(map[*member][]*reading)
	for i := range readings {
		if r := &readings[i]; position < r.nRings && r.wants(r.members[position]) {
			asked[r.members[position]] = append(asked[r.members[position]], r)
		}
	}
	calls := make(map[*member]*ring.Call, len(asked))
	for m, readings := range asked {
		commands := make([]ring.Command, len(readings))
		for i, r := range readings {
			commands[i] = ring.On(ring.Get, r.key)
		}
		calls[m] = m.node.Start(ctx, commands...)
	}
	for m, call := range calls {
		replies, err := call.Wait(ctx)
		if err != nil {
			return err
		}
		for i, r := range asked[m] {
			r.hearRing(m, &replies[i])
		}
	}
	return nil
}

// refillAll copies to warming masters what the backups answered with. The master
// decides a CompareAndSwap from then on, so each reading gets its token.
func (c *Chain) refillAll(ctx context.Context, readings []*reading) error {
	routes, digests, tokens := make([]route, len(readings)), make([]uint64, len(readings)), make([]uint64, len(readings))
	for i, r := range readings {
		routes[i], digests[i] = r.route, digestOf(r.Flags, r.Value)
	}
	err := c.detach(ctx, func() {
		batch.Each(len(routes), func(i int) {
			c.turns.alone(routes[i].key, func() {
				if held := c.refill(&routes[i]); held.digest == digests[i] {
					tokens[i] = held.CasID
				}
			})
		})
	})
	if err != nil {
		return ctx.Err()
	}
	for i, token := range tokens {
		if token != 0 {
			readings[i].CasID = token
		}
	}
	return nil
}
