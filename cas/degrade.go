package cas

import (
	"bytes"
	"context"
	"fmt"

	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/internal/batch"
)

// answerWaiter gives a waiter the old copy or the fallback at once, if the policy says to and there is one.
func (r *Rebuilder) answerWaiter(ctx context.Context, p *Policy, w *Want) {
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
		w := wants[i]
		if cause := causeFor(w); cause != nil && !w.Satisfied() {
			w.answer(r.degrade(ctx, p, w.Key, cause, true))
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
	value, err := r.callFallback(ctx, p, key)
	if err != nil {
		return failover.Result{}, fmt.Errorf("%w; and the fallback failed: %w", cause, err)
	}
	return failover.Result{Value: bytes.Clone(value), Source: failover.Default, Stale: true, Cause: cause}, nil
}

// callFallback refuses to run a key's fallback on behalf of that same fallback,
// which would recurse for as long as the origin fails.
func (r *Rebuilder) callFallback(ctx context.Context, p *Policy, key string) ([]byte, error) {
	caller := taskOf(ctx)
	if err := caller.cycle(key, func(t *task) bool { return t.owner == r && t.isFallback() && t.keys[key] }); err != nil {
		return nil, err
	}
	own := &task{owner: r}
	defer caller.waitFor(own)()
	ctx = own.begin(ctx, key)
	defer own.ended.Store(true)
	return shielded(func() ([]byte, error) { return p.Fallback(ctx, key) })
}
