package cas

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"

	"github.com/twinring/twinring/guard"
	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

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
func (r *Rebuilder) load(ctx context.Context, f *flight, keys []string) loaded {
	p := f.job.Policy
	ctx, cancel := context.WithTimeout(ctx, p.LoadTimeout)
	defer cancel()
	defer context.AfterFunc(r.closed, cancel)()

	permit, err := f.admit(ctx)
	if err != nil {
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
		outcome.values, outcome.err = shielded(func() (map[string][]byte, error) { return f.job.Load(ctx, keys) })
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

// admit does not count a refresh that is put off, since that has cost no caller anything.
func (f *flight) admit(ctx context.Context) (*guard.Permit, error) {
	p := f.job.Policy
	if f.ahead {
		return p.Gate.AdmitSpare(ctx)
	}
	permit, err := p.Gate.Admit(ctx)
	if err != nil {
		p.Counters.RefusedLoads.Add(1)
	}
	return permit, err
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
