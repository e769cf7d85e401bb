package cas

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

// renewEvery leaves time for two renewals to fail before a lease runs out.
const renewEvery = failover.ReservationLife / 6

// A flight is one call of a loader, which many callers may wait for. It belongs to
// none of them, so one that leaves strands no one.
type flight struct {
	task
	job  Job
	done chan struct{}
	loaded
}

func (r *Rebuilder) newFlight(job Job) *flight {
	return &flight{task: task{owner: r, id: rand.Uint64() | 1}, job: job, done: make(chan struct{})}
}

// A lease is one key that a flight would load. It has a reservation once the key is won.
type lease struct {
	flight     *flight
	key        string
	holder     uint64 // whose marker the caller's read found
	generation uint32 // of the key in this process, when it was won
	*failover.Reservation
}

// start claims each key for f, and runs f for those that it wins. Once begun,
// that goes on without the caller, whose leases would otherwise be left to run out.
func (r *Rebuilder) start(ctx context.Context, f *flight, wants []*Want) ([]claim, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	leases, claims, claimed := make([]*lease, len(wants)), make([]claim, len(wants)), make(chan struct{})
	for i, w := range wants {
		leases[i] = &lease{flight: f, key: w.Key, holder: w.Lease}
		if w.Uncached {
			leases[i].Reservation = r.chain.Unreserved()
		}
	}
	if !r.running.Begin() {
		return nil, tier.Unavailable(batch.ErrClosed)
	}
	go func(ctx context.Context) {
		defer r.running.End()
		defer close(f.done)
		batch.Each(len(leases), func(i int) { claims[i] = r.claim(ctx, leases[i]) })
		close(claimed)
		r.loadAndFill(ctx, f, leases)
	}(context.WithoutCancel(ctx))
	return claims, tier.Await(ctx, claimed)
}

// loadAndFill runs f for those of its keys that were won, and returns how many those are.
func (r *Rebuilder) loadAndFill(ctx context.Context, f *flight, leases []*lease) int {
	won := slices.DeleteFunc(leases, func(l *lease) bool { return l.Reservation == nil })
	if len(won) > 0 {
		f.loaded = r.loadUnderLeases(ctx, f, won)
		batch.Each(len(won), func(i int) { r.finish(won[i]) })
	}
	return len(won)
}

// loadUnderLeases renews the leases for as long as the load takes.
func (r *Rebuilder) loadUnderLeases(ctx context.Context, f *flight, leases []*lease) loaded {
	keys := make([]string, len(leases))
	for i, l := range leases {
		keys[i] = l.key
	}
	ctx = f.begin(ctx, keys...)
	defer f.ended.Store(true)

	result := make(chan loaded, 1)
	go func() { result <- r.load(ctx, f.job, keys) }()
	for renew := time.Tick(renewEvery); ; {
		select {
		case outcome := <-result:
			return outcome
		case <-renew:
			batch.Each(len(leases), func(i int) { leases[i].Renew() })
		}
	}
}

// loaded is how a call of a loader came out.
type loaded struct {
	values  map[string][]byte
	err     error
	refused bool // by the origin's limits, so the loader was not called
	// unconfirmed means that the loader only passed on another key's ErrNotFound,
	// so the keys that values lacks may yet have rows.
	unconfirmed bool
}

// load calls the loader, within the origin's limits, and waits until it returns
// or its time is up. A loader that ignores its context is left behind: it counts
// as failed from then on, and keeps its concurrency slot until it returns.
func (r *Rebuilder) load(ctx context.Context, job Job, keys []string) loaded {
	p := job.Policy
	ctx, cancel := context.WithTimeout(ctx, p.LoadTimeout)
	defer cancel()
	defer context.AfterFunc(r.closed, cancel)()

	permit, err := p.Gate.Admit(ctx)
	if err != nil {
		p.Counters.RefusedLoads.Add(1)
		return loaded{err: cmp.Or(r.interruption(ctx, p), err), refused: true}
	}
	p.Counters.Loads.Add(1)
	var once sync.Once
	report := func(failed bool) {
		once.Do(func() {
			if permit.Report(failed); failed {
				p.Counters.FailedLoads.Add(1)
			}
		})
	}

	result := make(chan loaded, 1)
	go func() {
		outcome := loaded{err: errors.New("twinring: the loader's goroutine exited")}
		defer func() {
			report(outcome.err != nil || ctx.Err() != nil)
			permit.Release()
			result <- outcome
		}()
		outcome.values, outcome.err = shielded(func() (map[string][]byte, error) { return job.Load(ctx, keys) })
		if _, outcome.unconfirmed = errors.AsType[nestedNotFoundError](outcome.err); errors.Is(outcome.err, ErrNotFound) {
			outcome.err = nil
		}
	}()
	select {
	case outcome := <-result:
		if outcome.err == nil || r.closed.Err() == nil {
			return outcome
		}
	case <-ctx.Done():
		report(true)
	}
	return loaded{err: r.interruption(ctx, p)}
}

// interruption says why a load's context has ended, and is nil if it has not.
func (r *Rebuilder) interruption(ctx context.Context, p *Policy) error {
	switch {
	case r.closed.Err() != nil:
		return tier.Unavailable(batch.ErrClosed)
	case ctx.Err() != nil:
		return fmt.Errorf("twinring: the load took more than %v: %w", p.LoadTimeout, ctx.Err())
	}
	return nil
}

// shielded turns a panic in the user's code into an error, since it would
// otherwise end the process from a goroutine that the user cannot guard. Only the
// runtime's own messages are quoted, as another may hold a cached value.
func shielded[T any](call func() (T, error)) (result T, err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case runtime.Error:
			err = fmt.Errorf("twinring: panic: %w\n%s", cause, debug.Stack())
		default:
			err = fmt.Errorf("twinring: panic with a value of type %T\n%s", cause, debug.Stack())
		}
	}()
	return call()
}

// finish stores what was loaded for l's key, and ends the lease.
func (r *Rebuilder) finish(l *lease) {
	f, p := l.flight, l.flight.job.Policy
	switch value, found := f.values[l.key]; {
	case f.err == nil && found:
		l.Fill(value, p.TTL(f.job.TTL))
		if err := l.Refusal(); err != nil && p.Counters.RefusedFills.Add(1) == 1 && p.Logger != nil {
			p.Logger.Warn("twinring: a loaded value cannot be cached, so every call loads it; later ones are only counted", "bytes", len(value), "cause", err)
		}
	case f.err == nil && !f.unconfirmed && p.NoRowTTL > 0:
		l.FillNoRow(p.NoRowTTL)
	default:
		l.Release()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.loading[l.key] == l {
		delete(r.loading, l.key)
	}
}
