package guard

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

var (
	// ErrRefused matches every refusal by a [Gate], under [errors.Is].
	ErrRefused = errors.New("guard: load refused")
	// ErrRateLimited means that the load would exceed Rate.
	ErrRateLimited = fmt.Errorf("%w: over the rate limit", ErrRefused)
	// ErrBusy means that none of the MaxConcurrent slots came free in time.
	ErrBusy = fmt.Errorf("%w: too many loads in flight", ErrRefused)
	// ErrBreakerOpen means that the origin has been failing and is being rested.
	ErrBreakerOpen = fmt.Errorf("%w: the circuit breaker is open", ErrRefused)
)

// A Gate holds the loads of one process to its [Limits]. It is safe for
// concurrent use and runs no goroutine.
type Gate struct {
	maxWait time.Duration
	slots   slots
	bucket  *bucket
	breaker *breaker
	spare   sync.Mutex // makes the look at what is spare, and the taking of it, one step
}

// NewGate returns a gate for limits that have passed [Limits.Validate].
func NewGate(l Limits) *Gate {
	return &Gate{maxWait: l.MaxWait, slots: newSlots(l), bucket: newBucket(l), breaker: newBreaker(l)}
}

// Enter asks to start a load. The error is a refusal, or ctx's own; neither
// counts against the breaker, and a load refused by one limit takes nothing
// from the others.
//
// Otherwise the caller must call done when the load ends, saying whether the
// origin failed; a missing row is not a failure. Only the first call counts.
func (g *Gate) Enter(ctx context.Context) (done func(failed bool), err error) {
	permit, err := g.Admit(ctx)
	if err != nil {
		return nil, err
	}
	return func(failed bool) {
		permit.Report(failed) // first, so that the slot's next holder sees a breaker this opens
		permit.Release()
	}, nil
}

// Admit is [Gate.Enter] for a caller that may give up on a load that is still
// running. It must call both of the permit's methods.
func (g *Gate) Admit(ctx context.Context) (*Permit, error) { return g.admit(ctx, g.maxWait) }

// AdmitSpare is Admit for a load that nobody is waiting for. It never waits, and leaves
// half of the slots and half of the burst, rounded down, to the other loads.
func (g *Gate) AdmitSpare(ctx context.Context) (*Permit, error) {
	g.spare.Lock()
	defer g.spare.Unlock()
	switch {
	case !g.slots.hasSpare():
		return nil, ErrBusy
	case !g.bucket.hasSpare():
		return nil, ErrRateLimited
	}
	return g.admit(ctx, 0)
}

func (g *Gate) admit(ctx context.Context, maxWait time.Duration) (*Permit, error) {
	// A load that is sure to be refused does not queue for a slot first.
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case g.breaker.isOpen():
		return nil, ErrBreakerOpen
	case g.bucket.isDry():
		return nil, ErrRateLimited
	}

	deadline := time.Now().Add(maxWait)
	if err := g.slots.take(ctx, deadline); err != nil {
		return nil, err
	}
	report, err := g.passLimits(ctx, deadline)
	if err != nil {
		g.slots.free()
		return nil, err
	}
	return &Permit{report: report, slots: g.slots}, nil
}

// passLimits takes the holder of a slot through the breaker and the rate limit.
// The rate comes last: a token cannot be given back, and loads that queued for
// slots after their turns would reach the origin in bunches.
func (g *Gate) passLimits(ctx context.Context, deadline time.Time) (report func(outcome error), err error) {
	report, err = g.breaker.allow()
	if err != nil {
		return nil, err
	}
	err = g.bucket.take(ctx, deadline)
	if err == nil && g.breaker.isOpen() { // it opened while this load waited
		err = ErrBreakerOpen
	}
	if err != nil {
		report(errNeverStarted)
		return nil, err
	}
	return report, nil
}
