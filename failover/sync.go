package failover

import (
	"context"
	"errors"
	"fmt"

	"github.com/twinring/twinring/internal/spool"
	"github.com/twinring/twinring/internal/tier"
)

// SyncOptions say what a sync fills, and how fast.
type SyncOptions struct {
	// From and To are two of Master, Backup and Redis.
	From, To Source
	// Rate is how many keys to look at in a second. Zero is no limit.
	Rate int
	// DryRun counts what would be copied, and copies nothing.
	DryRun bool
	// Progress, if not nil, is called now and then with the counts so far.
	Progress func(SyncReport)
}

// A SyncReport counts the keys that a sync has looked at.
type SyncReport struct {
	Copied int `json:"copied"`
	// Present keys were already in the target, and were left as they were.
	Present int `json:"present"`
	// Skipped keys were gone or about to be, were markers, awaited repair, or do
	// not belong in the target.
	Skipped int `json:"skipped"`
}

// Sync gives one tier the items that it lacks and another holds. It is safe under
// live traffic, and holds a bounded number of keys in memory: a long list of
// keys goes through a temporary file.
func (c *Chain) Sync(ctx context.Context, opts SyncOptions) (report SyncReport, err error) {
	from, to := c.pool.replicasOf(opts.From), c.pool.replicasOf(opts.To)
	switch {
	case opts.From == opts.To || opts.From < Master || opts.From > Redis:
		return report, errors.New("twinring: a sync goes from one tier to another")
	case len(from) == 0 || len(to) == 0:
		return report, fmt.Errorf("twinring: a sync from %s to %s needs both to be configured", opts.From, opts.To)
	case opts.Rate < 0:
		return report, errors.New("twinring: a sync's rate cannot be negative")
	case from[0].isSuspectRedis():
		return report, tier.Unavailable(suspectError(from[0].name))
	}
	defer c.settler.drain(context.WithoutCancel(ctx)) // the last copies have a second look to come
	s := &sweep{pool: c.pool, rate: opts.Rate}
	s.wants = func(rt *route) bool {
		_, ok := rt.in(opts.To)
		return ok
	}
	s.visit = func(ctx context.Context, keys []string) ([]string, error) {
		transfers := c.pool.transfersTo(opts.To, keys, c.reconciler.addFrom(opts.From, opts.DryRun))
		return c.reconciler.sweepKeys(ctx, transfers, false, &report)
	}
	what := fmt.Sprintf("sync from %s to %s", opts.From, opts.To)
	name := what
	if opts.DryRun {
		name = ""
	}
	err = c.pool.inTurn(ctx, name, what, func(ctx context.Context, lease *sweepLease) error {
		keys := new(spool.Spool)
		defer keys.Close()
		if err := s.listAll(ctx, from, keys); err != nil {
			return err
		}
		s.lease, report.Skipped = lease, s.passedOver
		return s.walk(ctx, keys, nil, 0, func(int) {
			if opts.Progress != nil {
				opts.Progress(report)
			}
		})
	})
	return report, err
}

// transfersTo leaves out the keys that have no home in that tier.
func (p *pool) transfersTo(target Source, keys []string, s strategy) []transfer {
	transfers := make([]transfer, 0, len(keys))
	for _, key := range keys {
		rt, _ := p.route(key)
		if to, ok := rt.in(target); ok {
			transfers = append(transfers, transfer{key, to, s})
		}
	}
	return transfers
}
