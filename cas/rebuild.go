package cas

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

// A Rebuilder loads what the cache lacks. It is safe for concurrent use.
type Rebuilder struct {
	chain *failover.Chain

	closed  context.Context //nolint:containedctx // loads outlive their callers, but not Close
	close   context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	flights map[string]boarding
}

// NewRebuilder returns a rebuilder that fills chain.
func NewRebuilder(chain *failover.Chain) *Rebuilder {
	r := &Rebuilder{chain: chain, flights: make(map[string]boarding)}
	r.closed, r.close = context.WithCancel(context.Background())
	return r
}

// Close cancels the loads in flight and gives up their leases.
func (r *Rebuilder) Close() {
	r.mu.Lock()
	r.close()
	r.mu.Unlock()
	r.running.Wait()
}

// A Want is a key that a caller asked for and, afterwards, what it gets.
type Want struct {
	Key string
	// Uncached has the key loaded with no lease, and stored nowhere.
	Uncached bool
	// Finding is what the last read found. Its Result is the answer, unless Err is set.
	failover.Finding
	Err error

	done bool
}

// Satisfied reports whether the finding is an answer. An expired copy is not.
func (w *Want) Satisfied() bool {
	if w.Source == 0 && w.NoRow {
		w.Err = ErrNotFound
	}
	w.done = w.done || w.Err != nil || w.Source != 0 && !w.Stale
	return w.done
}

func (w *Want) answer(result failover.Result, err error) {
	w.Result, w.Err, w.done = result, err, true
}

// A Job is one caller's request for keys that share a policy.
type Job struct {
	Policy *Policy
	TTL    time.Duration
	Load   Loader
	// MustCache refuses a load that no tier would keep, and sets the want's Outage.
	MustCache bool
}

// Rebuild answers each of wants, whose keys must differ. It loads those that no
// one else is loading, in one call, and waits for the rest.
func (r *Rebuilder) Rebuild(ctx context.Context, job Job, wants []*Want) {
	r.filter(ctx, job.Policy, wants)
	pauses := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(2*time.Millisecond),
		backoff.WithMaxInterval(50*time.Millisecond),
		backoff.WithMaxElapsedTime(job.Policy.LoadTimeout+failover.ReservationLife),
	)
	for {
		if job.Policy.OffInOutage {
			r.degradeEach(ctx, job.Policy, wants, func(w *Want) error { return w.Outage })
		}
		if wants = unsatisfied(wants); len(wants) == 0 {
			return
		}
		err := r.round(ctx, job, wants)
		if wants = slices.DeleteFunc(wants, func(w *Want) bool { return w.done }); len(wants) == 0 {
			return
		}
		if pause := pauses.NextBackOff(); err == nil && pause == backoff.Stop {
			r.degradeEach(ctx, job.Policy, wants, func(*Want) error { return ErrRebuilding })
			return
		} else if err == nil {
			tier.Sleep(ctx, pause)
			err = r.findAgain(ctx, wants)
		}
		if err != nil {
			for _, w := range wants {
				w.answer(failover.Result{}, err)
			}
			return
		}
	}
}

func unsatisfied(wants []*Want) []*Want {
	return slices.DeleteFunc(slices.Clone(wants), (*Want).Satisfied)
}

func keysOf(wants []*Want) []string {
	keys := make([]string, len(wants))
	for i, w := range wants {
		keys[i] = w.Key
	}
	return keys
}

// filter turns away the keys that certainly have no row, before they cost a lease.
func (r *Rebuilder) filter(ctx context.Context, p *Policy, wants []*Want) {
	if p.Filter == nil {
		return
	}
	wants = unsatisfied(wants)
	for i, mayExist := range p.Filter.MayContain(ctx, keysOf(wants)...) {
		if !mayExist {
			p.Counters.Filtered.Add(1)
			wants[i].answer(failover.Result{}, ErrNotFound)
		}
	}
}

func (r *Rebuilder) findAgain(ctx context.Context, wants []*Want) error {
	findings, err := r.chain.FindAll(ctx, keysOf(wants))
	for i := range findings {
		wants[i].Finding = findings[i]
	}
	return err
}

// round answers the wants that this process loads, or that need not wait.
func (r *Rebuilder) round(ctx context.Context, job Job, wants []*Want) error {
	claims, own, err := r.launch(ctx, job, wants)
	if err != nil {
		return err
	}
	batch.Each(len(wants), func(i int) {
		w, c := wants[i], claims[i]
		switch {
		case c.err != nil || c.found.Source != 0:
			w.answer(c.found, c.err)
		case c.taken && c.flight != own:
			r.standIn(ctx, job.Policy, w)
		}
	})
	failures := make(map[*Want]error)
	for i, w := range wants {
		if outage := claims[i].outage; outage != nil {
			w.Outage, failures[w] = outage, outage
		}
		f := claims[i].flight
		if w.done || f == nil {
			continue
		}
		if err := tier.Await(ctx, f.done); err != nil {
			return err
		}
		if value, found := f.values[w.Key]; f.err != nil {
			failures[w] = f.err
		} else if found {
			w.answer(failover.Result{Value: bytes.Clone(value), Source: failover.Origin}, nil)
		} else {
			w.answer(failover.Result{}, ErrNotFound)
		}
	}
	if len(failures) > 0 {
		r.degradeEach(ctx, job.Policy, wants, func(w *Want) error { return failures[w] })
	}
	return nil
}

// standIn answers a waiter at once, if the policy says to and there is something to give.
func (r *Rebuilder) standIn(ctx context.Context, p *Policy, w *Want) {
	if p.Waiters == Wait {
		return
	}
	if result, err := r.degrade(ctx, p, w.Key, ErrRebuilding, p.Waiters == OldCopy); err == nil {
		w.answer(result, nil)
	}
}

// degradeEach answers the unsatisfied wants that have a cause for not getting a fresh value.
func (r *Rebuilder) degradeEach(ctx context.Context, p *Policy, wants []*Want, causeFor func(*Want) error) {
	batch.Each(len(wants), func(i int) {
		if w := wants[i]; causeFor(w) != nil && !w.Satisfied() {
			w.answer(r.degrade(ctx, p, w.Key, causeFor(w), true))
		}
	})
}

// degrade returns the old copy, or else the fallback, or else the cause.
func (r *Rebuilder) degrade(ctx context.Context, p *Policy, key string, cause error, tryOldCopy bool) (failover.Result, error) {
	if tryOldCopy {
		if old, ok := r.chain.OldCopy(ctx, key); ok {
			old.Cause = cause
			return old, nil
		}
	}
	if p.Fallback == nil {
		return failover.Result{}, cause
	}
	value, err := shielded(func() ([]byte, error) { return p.Fallback(ctx, key) })
	if err != nil {
		return failover.Result{}, fmt.Errorf("%w; and the fallback failed: %w", cause, err)
	}
	return failover.Result{Value: bytes.Clone(value), Source: failover.Default, Stale: true, Cause: cause}, nil
}
