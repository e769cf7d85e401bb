package failover

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/cenkalti/backoff/v4"
	"golang.org/x/time/rate"
)

// syncPatience is how many timeouts a sync waits for a server that has stopped answering.
const syncPatience = 25

// SyncOptions say what a sync fills, and how fast.
type SyncOptions struct {
	// From is Master or Backup. To is the other ring, or Redis.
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

// Sync gives one tier the items that it lacks and a ring holds. It is safe under
// live traffic, and holds a bounded number of keys in memory: each node's list of
// keys goes through a temporary file.
func (c *Chain) Sync(ctx context.Context, opts SyncOptions) (report SyncReport, err error) {
	from, to := c.pool.replicasOf(opts.From), c.pool.replicasOf(opts.To)
	switch {
	case opts.From == opts.To || opts.From != Master && opts.From != Backup:
		return report, errors.New("twinring: a sync goes from one ring to the other, or to Redis")
	case len(from) == 0 || len(to) == 0:
		return report, fmt.Errorf("twinring: a sync from %s to %s needs both to be configured", opts.From, opts.To)
	case opts.Rate < 0:
		return report, errors.New("twinring: a sync's rate cannot be negative")
	}
	s := &syncer{pool: c.pool, reconciler: c.reconciler, opts: opts, chunk: 2048, limiter: rate.NewLimiter(rate.Inf, 0)}
	if opts.Rate > 0 {
		s.chunk = min(s.chunk, opts.Rate/20+1)
		s.limiter = rate.NewLimiter(rate.Limit(opts.Rate), s.chunk)
	}
	defer c.settler.drain(context.WithoutCancel(ctx)) // the last copies have a second look to come
	for _, m := range from {
		if err := s.syncNode(ctx, m); err != nil {
			return s.report, cmp.Or(ctx.Err(), err)
		}
	}
	return s.report, nil
}

// A syncer lists each source's keys, and has them reconciled at a set pace.
type syncer struct {
	*pool
	reconciler *reconciler
	opts       SyncOptions
	chunk      int
	limiter    *rate.Limiter
	report     SyncReport
}

func (s *syncer) syncNode(ctx context.Context, from *replica) error {
	list, err := os.CreateTemp("", "twinring-keys-")
	if err != nil {
		return fmt.Errorf("twinring: a sync needs a temporary file (see TMPDIR): %w", err)
	}
	defer list.Close()
	_ = os.Remove(list.Name()) // it lasts while it is open, and no longer, however we end
	if err := saveKeys(ctx, from, list); err != nil {
		return err
	}
	var keys []string
	lines := bufio.NewScanner(io.NewSectionReader(list, 0, math.MaxInt64))
	for lines.Scan() {
		if keys = append(keys, lines.Text()); len(keys) == s.chunk {
			if err := s.syncChunk(ctx, from, keys); err != nil {
				return err
			}
			keys = keys[:0]
		}
	}
	return cmp.Or(lines.Err(), s.syncChunk(ctx, from, keys))
}

// saveKeys reads the listing at full speed. Reading it at the sync's pace would
// take the node down:
//
//  1. The socket fills, and memcached's crawler waits on it with an item lock held.
//  2. Each worker thread in turn is asked for a key under that lock, and waits too.
func saveKeys(ctx context.Context, from *replica, list io.Writer) error {
	lister, ok := from.store.(keyLister)
	if !ok {
		return fmt.Errorf("twinring: %s cannot list its keys", from.name)
	}
	w := bufio.NewWriter(list)
	for key, err := range lister.Keys(ctx) {
		if err == nil && !strings.HasPrefix(key, noticePrefix) {
			_, err = w.WriteString(key + "\n")
		}
		if err != nil {
			return err
		}
	}
	return w.Flush()
}

// syncChunk retries the keys that failed, so that one slow reply does not end a long sync.
func (s *syncer) syncChunk(ctx context.Context, from *replica, keys []string) error {
	if err := s.limiter.WaitN(ctx, len(keys)); err != nil {
		return err
	}
	pauses := backoff.WithMaxRetries(backoff.NewConstantBackOff(s.cfg.Timeout), syncPatience)
	err := backoff.Retry(func() (err error) {
		keys, err = s.syncKeys(ctx, from, keys)
		return err
	}, backoff.WithContext(pauses, ctx))
	if s.opts.Progress != nil {
		s.opts.Progress(s.report)
	}
	return err
}

func (s *syncer) syncKeys(ctx context.Context, from *replica, keys []string) (failed []string, err error) {
	var transfers []transfer
	add := s.reconciler.addFrom(from, s.opts.DryRun)
	for _, key := range keys {
		rt, err := s.route(key)
		if err != nil {
			return nil, backoff.Permanent(err)
		}
		if to, ok := rt.in(s.opts.To); ok && slices.Contains(rt.replicas(), from) {
			transfers = append(transfers, transfer{key, to, add})
		}
	}
	s.report.Skipped += len(keys) - len(transfers)

	ctx, errs := context.WithoutCancel(ctx), make([]error, len(transfers))
	err = s.detach(ctx, func() {
		s.reconciler.unsettled.awaitRoom()
		s.reconciler.reconcile(ctx, transfers, false, func(i int, err error) { errs[i] = err })
	})
	if err != nil {
		return nil, backoff.Permanent(err)
	}
	for i, outcome := range errs {
		switch {
		case outcome == nil:
			s.report.Copied++
		case errors.Is(outcome, errPresent) || isConflict(outcome):
			s.report.Present++
		case errors.Is(outcome, errSkipped):
			s.report.Skipped++
		default:
			failed, err = append(failed, transfers[i].key), outcome
		}
	}
	return failed, err
}
