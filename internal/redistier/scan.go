package redistier

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/redisinfo"
	"github.com/twinring/twinring/internal/tier"
)

// errEnough ends a scan early.
var errEnough = errors.New("no more keys are wanted")

// Keys streams the cache keys that have records. One may come more than once.
func (s *Store) Keys(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		err := s.scan(ctx, func(_ *shard, keys []string) error {
			for _, key := range keys {
				if !yield(strings.TrimPrefix(key, s.prefix), nil) {
					return errEnough
				}
			}
			return nil
		})
		if err != nil && !errors.Is(err, errEnough) {
			yield("", err)
		}
	}
}

// Flush deletes every record in the namespace, and nothing else.
func (s *Store) Flush(ctx context.Context) error {
	if err := s.Ping(ctx); err != nil {
		return tier.Unavailable(err)
	}
	err := s.scan(ctx, func(sh *shard, keys []string) error {
		unlinks := make([]*redis.Cmd, len(keys))
		for i, key := range keys {
			unlinks[i] = Command("unlink", key)
		}
		return sh.do(ctx, newCall(0, nil, unlinks...))
	})
	if err != nil {
		return tier.OutcomeUnknown(err)
	}
	return nil
}

// scan calls each with the records' Redis keys, a page at a time.
func (s *Store) scan(ctx context.Context, each func(*shard, []string) error) error {
	if s.cluster == nil {
		return s.first.scan(ctx, s.cfg.Client, each)
	}
	// Twice, since a key can move from a server that has not been scanned yet to one that has.
	if err := s.cluster.scan(ctx, each); err != nil {
		return err
	}
	return s.cluster.scan(ctx, each)
}

func (c *cluster) scan(ctx context.Context, each func(*shard, []string) error) error {
	err := c.store.first.within(ctx, 0, func(ctx context.Context) error {
		// ForEachMaster is the one way to wait for a fresh slot map.
		return errors.Join(c.client.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil }), c.list(ctx))
	})
	if err != nil {
		return err
	}
	for _, sh := range c.shards() {
		primary, err := c.client.MasterForKey(ctx, sh.spareKey())
		if err == nil {
			err = sh.scan(ctx, primary, each)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (sh *shard) scan(ctx context.Context, server redis.Cmdable, each func(*shard, []string) error) error {
	for cursor := uint64(0); ; {
		var scan *redis.ScanCmd
		err := sh.within(ctx, 0, func(ctx context.Context) error {
			scan = server.Scan(ctx, cursor, sh.prefix+"*", 500)
			return scan.Err()
		})
		if redisinfo.IsReply(err) {
			return fmt.Errorf("%w: %w", ErrRefused, redisinfo.Redact(err))
		} else if err != nil {
			return sh.named(err)
		}
		var keys []string
		keys, cursor = scan.Val()
		if err := each(sh, keys); err != nil || cursor == 0 {
			return err
		}
	}
}
