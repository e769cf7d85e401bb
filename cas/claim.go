package cas

import (
	"context"

	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

// A claim is how the contest to load one key came out. The zero claim means that
// the key has changed, and should be read again.
type claim struct {
	taken  bool    // someone is loading the key
	flight *flight // that load, if it is in this process
	holder uint64  // the id of its lease, if it is not ours
	outage error   // why the key could not be cached, if that forbids loading it
	found  failover.Result
	err    error
}

// A boarding lets callers join the flight that is loading a key.
type boarding struct {
	flight     *flight
	generation uint32
}

// launch claims each of f's keys, and starts f for those that it wins. Once
// begun, that goes on without the caller, whose leases would otherwise dangle.
func (r *Rebuilder) launch(ctx context.Context, f *flight) ([]claim, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	claims, claimed := make([]claim, len(f.leases)), make(chan struct{})

	r.mu.Lock()
	if r.closed.Err() != nil {
		r.mu.Unlock()
		return nil, tier.Unavailable(batch.ErrClosed)
	}
	r.running.Go(func() {
		ctx := context.WithoutCancel(ctx)
		batch.Each(len(claims), func(i int) { claims[i] = r.claim(ctx, f, &f.leases[i]) })
		close(claimed)
		r.fly(ctx, f)
	})
	r.mu.Unlock()

	if err := tier.Await(ctx, claimed); err != nil {
		return nil, err
	}
	return claims, nil
}

// claim tries to win l's key for f.
func (r *Rebuilder) claim(ctx context.Context, f *flight, l *lease) claim {
	if l.Reservation != nil { // the key is not cached, so there is no contest
		return claim{taken: true, flight: f}
	}
	if r.chain.NoRow(ctx, l.key) {
		return claim{err: ErrNotFound}
	}
	var err error
	holder := l.holder
	if holder == 0 {
		var won *failover.Reservation
		if won, holder, err = r.chain.Reserve(l.key, f.id); won != nil {
			return r.board(ctx, f, l, won)
		}
	}
	// Joining by the lease's id, and not by the key, keeps a caller out of a load
	// that began before a write: that write would have removed the marker.
	c := claim{taken: holder != 0, holder: holder, err: err}
	r.mu.Lock()
	defer r.mu.Unlock()
	if b, ok := r.flights[l.key]; ok && b.flight.id == holder {
		c.flight = b.flight
	}
	return c
}

// board puts a key that has been won on f, unless it turns out to need no load.
func (r *Rebuilder) board(ctx context.Context, f *flight, l *lease, won *failover.Reservation) claim {
	if won.Outage() != nil && (f.job.MustCache || f.job.Policy.OffInOutage) {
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
	generation := r.chain.Generation(l.key)
	r.mu.Lock()
	defer r.mu.Unlock()
	// With every tier down, this process's own writes are all that it can see.
	if b, ok := r.flights[l.key]; ok && !won.Binding() && b.generation == generation {
		return claim{taken: true, flight: b.flight, holder: b.flight.id}
	}
	l.Reservation, r.flights[l.key] = won, boarding{f, generation}
	return claim{taken: true, flight: f}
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
		defer caller.waitFor(c.flight.task)()
	}
	if c.holder != 0 {
		// The lease's id also finds a load by another client of the same pool.
		if err := caller.cycle(key, func(t *task) bool { return t.lease == c.holder }); err != nil {
			return &loaded{err: err}, nil
		}
	}
	if c.flight == nil {
		return nil, nil
	}
	return &c.flight.loaded, tier.Await(ctx, c.flight.done)
}
