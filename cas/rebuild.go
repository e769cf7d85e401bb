package cas

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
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
	running batch.InFlight

	mu         sync.Mutex
	loading    map[string]*lease // by key, for callers to join
	refreshing map[string]bool   // the keys that are being refreshed, or just were
}

// NewRebuilder returns a rebuilder that fills chain.
func NewRebuilder(chain *failover.Chain) *Rebuilder {
	r := &Rebuilder{chain: chain, loading: make(map[string]*lease), refreshing: make(map[string]bool)}
	r.closed, r.close = context.WithCancel(context.Background())
	return r
}

// Close cancels the loads in flight and gives up their leases.
func (r *Rebuilder) Close() {
	r.close()
	r.running.Close()
}

// A Want is a key that a caller asked for and, afterwards, what it gets.
type Want struct {
	Key string
	// Uncached has the key loaded with no lease, and stored nowhere.
	Uncached bool
	// Finding is what the last read found. Its Result is the answer, unless Err is set.
	failover.Finding
	Err error
	// Loaded means that this caller's own loader was asked for the key, whatever came of that.
	Loaded bool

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

// A nestedNotFoundError is the [ErrNotFound] that a loader gets from a Fetch of
// its own. If the loader returns it, that says nothing about the loader's key.
type nestedNotFoundError struct{ error }

func (e nestedNotFoundError) Unwrap() error { return e.error }

// ErrFor returns w.Err as the caller with this context should get it. For a loader
// an [ErrNotFound] is wrapped, so that it cannot pass for that loader's own verdict.
func (w *Want) ErrFor(ctx context.Context) error {
	if !errors.Is(w.Err, ErrNotFound) || taskOf(ctx) == nil || taskOf(ctx).isFallback() {
		return w.Err
	}
	return nestedNotFoundError{fmt.Errorf("key %q: %w", w.Key, w.Err)}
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
	r.refuseCycles(ctx, job.Policy, wants)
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

// refuseCycles turns away the keys whose loaders are waiting for this caller. It
// goes by key, since a key with no lease would otherwise be loaded without end.
func (r *Rebuilder) refuseCycles(ctx context.Context, p *Policy, wants []*Want) {
	if caller := taskOf(ctx); caller != nil {
		r.degradeEach(ctx, p, wants, func(w *Want) error {
			return caller.cycle(w.Key, func(t *task) bool { return t.owner == r && !t.isFallback() && t.keys[w.Key] })
		})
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
	own := r.newFlight(job)
	defer taskOf(ctx).waitFor(&own.task)() // before its loader can start, and look for a cycle
	claims, err := r.start(ctx, own, wants)
	if err != nil {
		return err
	}
	batch.Each(len(wants), func(i int) {
		w, c := wants[i], claims[i]
		switch {
		case c.err != nil || c.found.Source != 0:
			w.answer(c.found, c.err)
		case c.holder != 0: // someone else is loading the key
			r.answerWaiter(ctx, job.Policy, w)
		}
	})
	failures := make(map[*Want]error)
	for i, w := range wants {
		if outage := claims[i].outage; outage != nil {
			w.Outage, failures[w] = outage, outage
		}
		if w.done {
			continue
		}
		outcome, err := claims[i].await(ctx, w.Key)
		if err != nil {
			return err
		}
		if outcome == nil {
			continue
		}
		w.Loaded = claims[i].flight == own && !outcome.refused
		if value, found := outcome.values[w.Key]; outcome.err != nil {
			failures[w] = outcome.err
		} else if found {
			w.answer(failover.Result{Value: bytes.Clone(value), Source: failover.Origin}, nil)
		} else {
			w.answer(failover.Result{}, ErrNotFound)
		}
	}
	r.degradeEach(ctx, job.Policy, slices.Collect(maps.Keys(failures)), func(w *Want) error { return failures[w] })
	return nil
}
