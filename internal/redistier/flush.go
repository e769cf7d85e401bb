package redistier

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

// Flush deletes every record in the namespace, and nothing else.
func (s *Store) Flush(ctx context.Context) error {
	if err := s.Ping(ctx); err != nil {
		return tier.Unavailable(err)
	}
	var err error
	if s.cluster == nil {
		err = s.first.flush(ctx, s.cfg.Client)
	}
	// Twice, since a key can move from a server that has not been scanned yet to one that has.
	for pass := 0; s.cluster != nil && pass < 2 && err == nil; pass++ {
		err = s.cluster.flush(ctx)
	}
	if err != nil {
		return tier.OutcomeUnknown(err)
	}
	return nil
}

func (c *cluster) flush(ctx context.Context) error {
	err := c.store.first.within(ctx, 0, func(ctx context.Context) error {
		// ForEachMaster is the one way to wait for a fresh slot map.
		return errors.Join(c.client.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil }), c.list(ctx))
	})
	if err != nil {
		return err
	}
	shards := c.shards()
	errs := make([]error, len(shards))
	batch.Each(len(shards), func(i int) {
		var primary *redis.Client
		if primary, errs[i] = c.client.MasterForKey(ctx, shards[i].spareKey()); errs[i] == nil {
			errs[i] = shards[i].flush(ctx, primary)
		}
	})
	return errors.Join(errs...)
}

func (sh *shard) flush(ctx context.Context, server redis.Cmdable) error {
	for cursor := uint64(0); ; {
		var scan *redis.ScanCmd
		err := sh.within(ctx, 0, func(ctx context.Context) error {
			scan = server.Scan(ctx, cursor, sh.prefix+"*", 500)
			return scan.Err()
		})
		if err != nil {
			return err
		}
		var keys []string
		keys, cursor = scan.Val()
		unlinks := make([]*redis.Cmd, len(keys))
		for i, key := range keys {
			unlinks[i] = Command("unlink", key)
		}
		if err := sh.do(ctx, newCall(0, nil, unlinks...)); err != nil || cursor == 0 {
			return err
		}
	}
}
