package cas

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

// renewEvery leaves time for two renewals to fail before a lease runs out.
const renewEvery = failover.ReservationLife / 6

// A flight is one call of a loader. It belongs to no caller, so one that leaves
// strands no one.
type flight struct {
	id     uint64 // of its leases
	job    Job
	leases []lease

	done chan struct{}
	loaded
}

type loaded struct {
	values map[string][]byte
	err    error
}

type lease struct {
	key    string
	holder uint64 // whose marker the caller's read found
	*failover.Reservation
}

func (r *Rebuilder) fly(ctx context.Context, f *flight) {
	defer close(f.done)
	f.leases = slices.DeleteFunc(f.leases, func(l lease) bool { return l.Reservation == nil })
	if len(f.leases) == 0 {
		return
	}
	f.loaded = r.loadUnderLease(ctx, f)

	p := f.job.Policy
	batch.Each(len(f.leases), func(i int) {
		l := f.leases[i]
		switch value, found := f.values[l.key]; {
		case f.err == nil && found:
			l.Fill(value, p.TTL(f.job.TTL))
		case f.err == nil && p.NoRowTTL > 0:
			l.FillNoRow(p.NoRowTTL)
		default:
			l.Release()
		}
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range f.leases {
		if r.flights[l.key].flight == f {
			delete(r.flights, l.key)
		}
	}
}

// loadUnderLease renews the leases until the loader returns or its time is up.
// A loader that ignores its context is left behind.
func (r *Rebuilder) loadUnderLease(ctx context.Context, f *flight) loaded {
	p := f.job.Policy
	ctx, cancel := context.WithTimeout(ctx, p.LoadTimeout)
	defer cancel()
	result := make(chan loaded, 1)
	go func() {
		outcome := loaded{err: errors.New("twinring: the loader's goroutine exited")}
		defer func() { result <- outcome }()
		outcome.values, outcome.err = f.load(ctx)
	}()
	renew := time.NewTicker(renewEvery)
	defer renew.Stop()
	for {
		select {
		case outcome := <-result:
			return outcome
		case <-renew.C:
			batch.Each(len(f.leases), func(i int) { f.leases[i].Renew() })
		case <-ctx.Done():
			return loaded{err: fmt.Errorf("twinring: the load took more than %v: %w", p.LoadTimeout, ctx.Err())}
		case <-r.closed.Done():
			return loaded{err: tier.Unavailable(batch.ErrClosed)}
		}
	}
}

// load calls the loader, within the origin's limits.
func (f *flight) load(ctx context.Context) (values map[string][]byte, err error) {
	p := f.job.Policy
	leave, err := p.Gate.Enter(ctx)
	if err != nil {
		p.Counters.RefusedLoads.Add(1)
		return nil, err
	}
	p.Counters.Loads.Add(1)
	failed := true
	defer func() {
		if leave(failed); failed {
			p.Counters.FailedLoads.Add(1)
		}
	}()
	keys := make([]string, len(f.leases))
	for i, l := range f.leases {
		keys[i] = l.key
	}
	values, err = shielded(func() (map[string][]byte, error) { return f.job.Load(ctx, keys) })
	if errors.Is(err, ErrNotFound) {
		err = nil
	}
	failed = err != nil || ctx.Err() != nil
	return values, err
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
