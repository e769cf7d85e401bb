package cas

import (
	"context"

	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/internal/tier"
)

// A claim is how the contest to load one key came out. The zero claim means that
// the key has changed, and should be read again.
type claim struct {
	flight *flight // the key's load, if that is in this process
	holder uint64  // the id of its lease, if it is not ours
	outage error   // why the key could not be cached, if that forbids loading it
	found  failover.Result
	err    error
}

// claim tries to win l's key for its flight.
func (r *Rebuilder) claim(ctx context.Context, l *lease) claim {
	if l.Reservation != nil { // the key is not cached, so there is no contest
		return claim{flight: l.flight}
	}
	if r.chain.NoRow(ctx, l.key) {
		return claim{err: ErrNotFound}
	}
	c := claim{holder: l.holder}
	if c.holder == 0 {
		var won *failover.Reservation
		if won, c.holder, c.err = r.chain.Reserve(l.key, l.flight.id); won != nil {
			return r.accept(ctx, l, won)
		}
	}
	// Joining by the lease's id, and not by the key, keeps a caller out of a load
	// that began before a write: that write would have removed the marker.
	r.mu.Lock()
	defer r.mu.Unlock()
	if other, ok := r.loading[l.key]; ok && other.flight.id == c.holder {
		c.flight = other.flight
	}
	return c
}

// accept has l's flight load a key that has been won, unless it turns out to need no load.
func (r *Rebuilder) accept(ctx context.Context, l *lease, won *failover.Reservation) claim {
	if job := l.flight.job; won.Outage() != nil && (job.MustCache || job.Policy.OffInOutage) {
		return claim{outage: won.Outage()}
	}
	if won.DecidedByRedis() {
		// Redis grants its lease whether or not the last holder has just filled the key.
		w := Want{Key: l.key}
		if w.Finding, w.Err = r.chain.Find(ctx, l.key); w.Source == 0 && r.chain.NoRow(ctx, l.key) {
			w.NoRow = true
		}
		if w.Satisfied() {
			won.Release()
			return claim{found: w.Result, err: w.Err}
		}
	}
	l.generation = r.chain.Generation(l.key)
	r.mu.Lock()
	defer r.mu.Unlock()
	// With every tier down, this process's own writes are all that it can see.
	if other, ok := r.loading[l.key]; ok && !won.Binding() && other.generation == l.generation {
		return claim{flight: other.flight, holder: other.flight.id}
	}
	l.Reservation, r.loading[l.key] = won, l
	return claim{flight: l.flight}
}

// await returns the outcome of the key's load, or nil if that is not in this
// process. A wait that would close a cycle is a failed outcome; the error is ctx's.
//
// The wait is recorded before the search, so that this cannot happen:
//
//  1. x's loader finds that y's does not wait for it.
//  2. y's loader finds that x's does not wait for it.
//  3. Each waits for the other.
func (c claim) await(ctx context.Context, key string) (*loaded, error) {
	caller := taskOf(ctx)
	if c.flight != nil {
		defer caller.waitFor(&c.flight.task)()
	}
	// The lease's id also finds a load by another client of the same pool.
	if err := caller.cycle(key, func(t *task) bool { return c.holder != 0 && t.id == c.holder }); err != nil {
		return &loaded{err: err}, nil
	}
	if c.flight == nil {
		return nil, nil
	}
	return &c.flight.loaded, tier.Await(ctx, c.flight.done)
}
