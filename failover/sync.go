package failover

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/cenkalti/backoff/v4"
	"golang.org/x/time/rate"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/tier"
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
	has := func(s Source) bool {
		return s == Master || s == Backup && len(c.rings) > 1 || s == Redis && c.redis != nil
	}
	switch {
	case opts.From == opts.To || opts.From != Master && opts.From != Backup:
		return report, errors.New("twinring: a sync goes from one ring to the other, or to Redis")
	case !has(opts.From) || !has(opts.To):
		return report, fmt.Errorf("twinring: a sync from %s to %s needs both to be configured", opts.From, opts.To)
	case opts.Rate < 0:
		return report, errors.New("twinring: a sync's rate cannot be negative")
	}
	s := &syncer{chain: c, opts: opts, chunk: 2048, limiter: rate.NewLimiter(rate.Inf, 0)}
	if opts.Rate > 0 {
		s.chunk = min(s.chunk, opts.Rate/20+1)
		s.limiter = rate.NewLimiter(rate.Limit(opts.Rate), s.chunk)
	}
	defer c.drainSettling(context.WithoutCancel(ctx)) // the last copies have a re-check to come
	for _, m := range c.rings[opts.From-Master].members {
		if err := s.syncNode(ctx, m); err != nil {
			return s.report, cmp.Or(ctx.Err(), err)
		}
	}
	return s.report, nil
}

type syncer struct {
	chain   *Chain
	opts    SyncOptions
	chunk   int
	limiter *rate.Limiter
	report  SyncReport
}

func (s *syncer) syncNode(ctx context.Context, from *member) error {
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
	lines := bufio.NewScanner(list)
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
func saveKeys(ctx context.Context, from *member, list *os.File) error {
	w := bufio.NewWriter(list)
	for key, err := range from.node.Keys(ctx) {
		if err == nil && !strings.HasPrefix(key, noticePrefix) {
			_, err = w.WriteString(key + "\n")
		}
		if err != nil {
			return err
		}
	}
	if err := w.Flush(); err != nil {
		return err
	}
	_, err := list.Seek(0, io.SeekStart)
	return err
}

// syncChunk retries the keys that failed, so that one slow reply does not end a long sync.
func (s *syncer) syncChunk(ctx context.Context, from *member, keys []string) error {
	if err := s.limiter.WaitN(ctx, len(keys)); err != nil {
		return err
	}
	pauses := backoff.WithMaxRetries(backoff.NewConstantBackOff(s.chain.cfg.Timeout), syncPatience)
	err := backoff.Retry(func() (err error) {
		keys, err = s.syncKeys(ctx, from, keys)
		return err
	}, backoff.WithContext(pauses, ctx))
	if s.opts.Progress != nil {
		s.opts.Progress(s.report)
	}
	return err
}

func (s *syncer) syncKeys(ctx context.Context, from *member, keys []string) (failed []string, err error) {
	counters, errs := make([]*int, len(keys)), make([]error, len(keys))
	err = s.chain.detach(context.WithoutCancel(ctx), func() {
		s.chain.settling.awaitRoom()
		batch.Each(len(keys), func(i int) {
			s.chain.turns.alone(keys[i], func() { counters[i], errs[i] = s.syncKey(from, keys[i]) })
		})
	})
	if err != nil {
		return nil, backoff.Permanent(err)
	}
	for i, key := range keys {
		if errs[i] != nil {
			failed, err = append(failed, key), errs[i]
		} else {
			*counters[i]++
		}
	}
	return failed, err
}

// syncKey returns the counter that its outcome belongs to.
func (s *syncer) syncKey(from *member, key string) (*int, error) {
	c := s.chain
	rt, err := c.route(key)
	to := rt.in(s.opts.To)
	if err != nil || to == nil || rt.in(s.opts.From) != from {
		return &s.report.Skipped, err
	}
	target, err := c.inspect(to, key)
	// An expired Redis copy is replaced, but a lease's marker is not.
	if err != nil || target.digest != absent && (to.node != nil || target.Expiration != expiry.Past) {
		return &s.report.Present, err
	}
	source, err := c.inspectSource(from, key)
	if tier.Failed(err) {
		return nil, err
	}
	if !source.isValue() || source.copyable() == nil {
		return &s.report.Skipped, nil
	}
	if !s.opts.DryRun {
		err = c.copy(&rt, from, to, source, target)
	}
	if overtaken(err) {
		return &s.report.Present, nil
	}
	return &s.report.Copied, err
}
