package cas

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/internal/batch"
)

// renewEvery leaves time for two renewals to fail before a lease runs out.
const renewEvery = failover.ReservationLife / 6

// A flight is one call of a loader. It belongs to no caller, so one that leaves
// strands no one.
type flight struct {
	id     uint64 // of its leases
	job    Job
	leases []lease
	task   *task

	done chan struct{}
	loaded
}

type lease struct {
	key    string
	holder uint64 // whose marker the caller's read found
	*failover.Reservation
}

func (r *Rebuilder) newFlight(job Job, wants []*Want) *flight {
	id := rand.Uint64() | 1
	f := &flight{id: id, job: job, leases: make([]lease, len(wants)), task: &task{owner: r, lease: id}, done: make(chan struct{})}
	for i, w := range wants {
		f.leases[i] = lease{key: w.Key, holder: w.Lease}
		if w.Uncached {
			f.leases[i].Reservation = r.chain.Unreserved()
		}
	}
	return f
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
		case f.err == nil && !f.unconfirmed && p.NoRowTTL > 0:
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

// loadUnderLease renews the leases for as long as the load takes.
func (r *Rebuilder) loadUnderLease(ctx context.Context, f *flight) loaded {
	keys := make([]string, len(f.leases))
	for i, l := range f.leases {
		keys[i] = l.key
	}
	ctx = f.task.begin(ctx, keys...)
	defer f.task.end()

	result := make(chan loaded, 1)
	go func() { result <- r.load(ctx, f.job, keys) }()
	renew := time.NewTicker(renewEvery)
	defer renew.Stop()
	for {
		select {
		case outcome := <-result:
			return outcome
		case <-renew.C:
			batch.Each(len(f.leases), func(i int) { f.leases[i].Renew() })
		}
	}
}
