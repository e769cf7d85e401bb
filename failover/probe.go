package failover

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// Ping asks every server, and returns nil if all those of some tier answer.
func (c *Chain) Ping(ctx context.Context) error {
	errs := make([]error, len(c.members))
	batch.Each(len(c.members), func(i int) {
		node := c.members[i].node
		if node == nil {
			errs[i] = c.store.Do(ctx, 0, redistier.Command("ping"))
			return
		}
		replies, err := node.Start(ctx, ring.Command{Verb: ring.Ping}).Wait(ctx)
		if errs[i] = err; err == nil {
			errs[i] = replies[0].Err
		}
	})
	byTier := make(map[Source]error)
	for i, m := range c.members {
		byTier[m.tier] = cmp.Or(byTier[m.tier], errs[i])
	}
	if slices.Contains(slices.Collect(maps.Values(byTier)), nil) {
		return nil
	}
	return tier.Unavailable(byTier[Master])
}

// ServerStats returns a memcached node's own `stats` and `stats settings`.
func (c *Chain) ServerStats(ctx context.Context, name string) (stats, settings map[string]string, err error) {
	m, err := c.named(name)
	if err != nil {
		return nil, nil, err
	}
	if m.node == nil {
		return nil, nil, errors.New("twinring: only memcached nodes have stats")
	}
	return m.node.Stats(ctx)
}

// Layouts returns this client's description of the rings, and those of all the
// clients that have used the namespace in the last two minutes.
func (c *Chain) Layouts(ctx context.Context) (own string, inUse []string, err error) {
	inUse, err = c.journal.Layouts(ctx)
	return c.cfg.Layout, inUse, err
}
