package cas

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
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
	job   Job
	ahead bool // it refreshes values that are still there, so no caller waits for it
	done  chan struct{}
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

// loadAndFill runs f for those of its keys that were won.
func (r *Rebuilder) loadAndFill(ctx context.Context, f *flight, leases []*lease) {
	if won := slices.DeleteFunc(leases, func(l *lease) bool { return l.Reservation == nil }); len(won) > 0 {
		f.loaded = r.loadUnderLeases(ctx, f, won)
		batch.Each(len(won), func(i int) { r.finish(won[i]) })
	}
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
	go func() { result <- r.load(ctx, f, keys) }()
	for renew := time.Tick(renewEvery); ; {
		select {
		case outcome := <-result:
			return outcome
		case <-renew:
			batch.Each(len(leases), func(i int) { leases[i].Renew() })
		}
	}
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
	case f.err == nil && !f.unconfirmed && (p.NoRowTTL > 0 || f.ahead): // a marker that has expired already still ends the old value
		l.FillNoRow(cmp.Or(p.NoRowTTL, -1))
	default:
		l.Release()
	}
	if f.ahead && l.Filled() {
		p.Counters.Refreshes.Add(1)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.loading[l.key] == l {
		delete(r.loading, l.key)
	}
}
