package failover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	"golang.org/x/time/rate"

	"github.com/twinring/twinring/internal/spool"
)

const (
	// sweepPatience is how many timeouts a sweep waits for a server that has stopped answering.
	sweepPatience = 25
	// A batch has at most this many keys, or many more if it has to wait for something.
	maxBatch        = 2048
	maxWaitingBatch = 1 << 14
)

// A sweep lists some servers' keys, and hands them on in batches at a set pace. Healing, sync
// and verify each say which servers, which of their keys, and what is done with them.
//
// It goes through the keys in the order of their parts in a [spool.Spool], so a number says how far it has come.
type sweep struct {
	*pool
	lease *sweepLease
	// wants is asked of each key that is listed by one of its homes or, with strays, by a node that a move has taken it from.
	wants  func(rt *route) bool
	strays bool
	// visit returns the keys that are to be tried again, and why.
	visit func(ctx context.Context, keys []string) (failed []string, err error)
	// rate is in keys a second, and zero for no limit. waits is how long a visit may sleep, whatever its size.
	rate  int
	waits time.Duration
	// sample, if not zero, ends each listing after that many keys.
	sample int

	passedOver int // counts the listed keys that were not wanted
}

// list adds the keys of one server. It reads the listing at full speed, since reading
// it at the sweep's pace would take the node down:
//
//  1. The socket fills, and memcached's crawler waits on it with an item lock held.
//  2. Each worker thread in turn is asked for a key under that lock, and waits too.
func (s *sweep) list(ctx context.Context, from *replica, keys *spool.Spool) error {
	listed := 0
	for key, err := range from.Keys(ctx) {
		if err != nil {
			return err
		}
		if strings.HasPrefix(key, noticePrefix) || strings.HasPrefix(key, refreshPrefix) || key == cutOffKey {
			continue
		}
		if rt, err := s.route(key); err != nil || !s.isListedRightly(&rt, from) || !s.wants(&rt) {
			s.passedOver++
			continue
		}
		if err := keys.Add(key); err != nil {
			return fmt.Errorf("twinring: %w", err)
		}
		if listed++; listed == s.sample {
			break
		}
	}
	return nil
}

func (s *sweep) isListedRightly(rt *route, by *replica) bool {
	if s.strays {
		return rt.placement.isStray(rt.key, by)
	}
	return slices.Contains(rt.written(), by)
}

func (s *sweep) listAll(ctx context.Context, from []*replica, keys *spool.Spool) error {
	for _, m := range from {
		if err := s.list(ctx, m, keys); err != nil {
			return err
		}
	}
	return nil
}

// batchSize is half a second's keys, since small batches cost more for each key, or enough to keep the pace though each batch waits.
func (s *sweep) batchSize() int {
	most := maxBatch
	if s.waits > 0 {
		most = maxWaitingBatch
	}
	if s.rate == 0 {
		return most
	}
	return min(most, int(float64(s.rate)*max(0.5, 1.5*s.waits.Seconds()))+1)
}

// walk visits the keys from one part on, less those in except, which may be nil. It
// calls reached with the first part that is not finished, whenever that changes.
func (s *sweep) walk(ctx context.Context, keys, except *spool.Spool, first int, reached func(part int)) error {
	size, limiter := s.batchSize(), rate.NewLimiter(rate.Inf, 0)
	if s.rate > 0 {
		limiter = rate.NewLimiter(rate.Limit(s.rate), size)
	}
	for part := range spool.Parts {
		if s.lease.count(0, keys.Count(part)); part < first {
			s.lease.count(keys.Count(part), 0)
		}
	}
	var pending []string
	for part := first; part < spool.Parts; part++ {
		some, err := partOf(keys, except, part)
		if err != nil {
			return err
		}
		s.lease.count(0, len(some)-keys.Count(part))
		for pending = append(pending, some...); len(pending) >= size || len(pending) > 0 && part == spool.Parts-1; {
			n := min(size, len(pending))
			if err := limiter.WaitN(ctx, n); err != nil {
				return err
			}
			if err := s.visitPatiently(ctx, pending[:n]); err != nil {
				return err
			}
			s.lease.count(n, 0)
			if pending = pending[n:]; len(pending) > 0 {
				reached(spool.PartOf(pending[0]))
			} else {
				reached(min(part+1, spool.Parts-1))
			}
		}
	}
	return nil
}

func partOf(keys, except *spool.Spool, part int) ([]string, error) {
	some, err := keys.Part(part)
	if err != nil || except == nil || len(some) == 0 {
		return some, err
	}
	known, err := except.Part(part)
	return slices.DeleteFunc(some, func(key string) bool {
		_, found := slices.BinarySearch(known, key)
		return found
	}), err
}

// visitPatiently retries the keys that failed, so that one slow reply does not end a long sweep.
func (s *sweep) visitPatiently(ctx context.Context, keys []string) error {
	pauses := backoff.WithMaxRetries(backoff.NewConstantBackOff(s.cfg.Timeout), sweepPatience)
	return backoff.Retry(func() (err error) {
		keys, err = s.visit(ctx, keys)
		return err
	}, backoff.WithContext(pauses, ctx))
}

// sweepKeys reconciles one batch of a sweep, and counts the outcomes in report. It returns the keys that failed.
func (c *reconciler) sweepKeys(ctx context.Context, transfers []transfer, waitForWrites bool, report *SyncReport) (failed []string, err error) {
	errs := make([]error, len(transfers))
	err = c.detach(context.WithoutCancel(ctx), func() {
		c.unsettled.awaitRoom()
		c.reconcile(ctx, transfers, waitForWrites, func(i int, err error) { errs[i] = err })
	})
	if err != nil {
		return nil, backoff.Permanent(err)
	}
	for i, outcome := range errs {
		switch {
		case outcome == nil:
			report.Copied++
		case errors.Is(outcome, errPresent) || isConflict(outcome):
			report.Present++
		case errors.Is(outcome, errSkipped):
			report.Skipped++
		default:
			failed, err = append(failed, transfers[i].key), outcome
			continue
		}
		transfers[i].to.swept.Add(1)
	}
	return failed, err
}
