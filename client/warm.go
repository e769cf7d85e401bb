package client

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/twinring/twinring/cas"
	"github.com/twinring/twinring/guard"
	"github.com/twinring/twinring/internal/tier"
)

// WarmOptions pace a [Client.Warm]. With no Rate or Deadline, only Concurrency
// and the policies' origin limits hold it back.
type WarmOptions struct {
	// Rate is the number of loads a second. Keys that are present cost nothing.
	Rate float64
	// Deadline, in place of Rate, spreads Total keys evenly from now until then.
	Deadline time.Time
	Total    int
	// Concurrency is how many keys are worked on at once. Zero is 8.
	Concurrency int
	// Progress, if not nil, is called after each key, by one goroutine at a time.
	Progress func(WarmReport)
}

// A WarmReport counts the keys that Warm has dealt with.
type WarmReport struct {
	Loaded int
	// Skipped keys were present, loaded by another caller, or not cacheable.
	Skipped  int
	NotFound int
	Failed   int
	// LastFailure says why the latest failed key failed.
	LastFailure error
}

// Warm loads the keys that the rings lack, ahead of the traffic that will want
// them. A load that the origin limits refuse waits and is tried again; one that
// fails is counted. The error is ctx's, the iterator's, or that the cache is down.
func (c *Client) Warm(ctx context.Context, keys iter.Seq2[string, error], ttl time.Duration,
	load func(ctx context.Context, key string) ([]byte, error), opts WarmOptions,
) (WarmReport, error) {
	if err := errors.Join(checkCall(ttl, load == nil || keys == nil), opts.check()); err != nil {
		return WarmReport{}, err
	}
	w := &warmer{client: c, ttl: ttl, load: load, opts: opts, loads: rate.NewLimiter(cmp.Or(rate.Limit(opts.Rate), rate.Inf), 1)}
	workers, working := errgroup.WithContext(ctx)
	workers.SetLimit(cmp.Or(opts.Concurrency, 8))
	start, n := time.Now(), 0
	for key, err := range keys {
		if !opts.Deadline.IsZero() {
			share := float64(min(n, opts.Total)) / float64(opts.Total)
			tier.Sleep(working, time.Duration(share*float64(opts.Deadline.Sub(start)))-time.Since(start))
			n++
		}
		if err = cmp.Or(err, working.Err()); err != nil {
			err = cmp.Or(workers.Wait(), err)
			return w.report, err
		}
		workers.Go(func() error { return w.warm(working, key) })
	}
	err := workers.Wait()
	return w.report, err
}

func (o WarmOptions) check() error {
	switch {
	case o.Rate < 0 || math.IsNaN(o.Rate) || o.Concurrency < 0:
		return errors.New("twinring: WarmOptions.Rate and Concurrency cannot be negative")
	case !o.Deadline.IsZero() && (o.Total <= 0 || o.Rate > 0):
		return errors.New("twinring: WarmOptions.Deadline needs Total, and no Rate")
	}
	return nil
}

type warmer struct {
	client *Client
	ttl    time.Duration
	load   func(context.Context, string) ([]byte, error)
	opts   WarmOptions
	loads  *rate.Limiter

	mu     sync.Mutex
	report WarmReport
}

func (w *warmer) warm(ctx context.Context, key string) error {
	p := w.client.policies.of(key)
	for p.caches(key) {
		want := w.attempt(ctx, p, key)
		if err := cmp.Or(ctx.Err(), want.Outage); err != nil {
			return err
		}
		if failure := cmp.Or(want.Err, want.Cause); !errors.Is(failure, guard.ErrRefused) {
			w.count(want.Source, failure)
			return nil
		}
		tier.Sleep(ctx, 50*time.Millisecond)
	}
	w.count(0, nil)
	return nil
}

// attempt looks only in the rings, since a Redis or local copy never refills them.
func (w *warmer) attempt(ctx context.Context, p *policy, key string) cas.Want {
	want := cas.Want{Key: key}
	if want.Finding, want.Err = w.client.chain.FindInRings(ctx, key); want.Outage != nil || want.Satisfied() {
		return want
	}
	if w.loads.Wait(ctx) != nil {
		<-ctx.Done() // the key's turn comes after the deadline
		return want
	}
	job := cas.Job{Policy: &p.Policy, TTL: w.ttl, MustCache: true}
	return w.client.rebuild(ctx, job, want, func(ctx context.Context) ([]byte, error) { return w.load(ctx, key) })
}

func (w *warmer) count(source Source, failure error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case errors.Is(failure, ErrNotFound):
		w.report.NotFound++
	case failure != nil && !errors.Is(failure, ErrRebuilding):
		w.report.Failed++
		w.report.LastFailure = failure
	case source == Origin:
		w.report.Loaded++
	default:
		w.report.Skipped++
	}
	if w.opts.Progress != nil {
		w.opts.Progress(w.report)
	}
}
