package cas

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

// loaded is how a call of a loader came out.
type loaded struct {
	values map[string][]byte
	err    error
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
		return loaded{err: cmp.Or(r.interruption(ctx, p), err)}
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
		outcome = callLoader(ctx, job.Load, keys)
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

func callLoader(ctx context.Context, load Loader, keys []string) loaded {
	values, err := shielded(func() (map[string][]byte, error) { return load(ctx, keys) })
	if errors.Is(err, ErrNotFound) {
		_, nested := errors.AsType[*nestedNotFoundError](err)
		return loaded{values: values, unconfirmed: nested}
	}
	return loaded{values: values, err: err}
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
