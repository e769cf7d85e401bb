package failover

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
)

// These are in timeouts. A lease's life is how long a client that dies holds up the next.
const (
	sweepLeaseLife  = 20
	renewSweepEvery = 5
)

var errLeaseHeld = errors.New("another client is running that sweep")

// SweepProgress says in What a sweep does, and how many of its Total keys are Done. The total changes as keys are listed.
type SweepProgress struct {
	What  string `json:"what"`
	Done  int    `json:"done"`
	Total int    `json:"total"`
}

// Sweeps returns those that are running in any client of the pool. Without Redis there is no telling.
func (c *Chain) Sweeps(ctx context.Context) ([]SweepProgress, error) {
	healing, err := c.pool.journal.Healing(ctx)
	return sweepsOf(healing), err
}

func sweepsOf(healing journal.Healing) (running []SweepProgress) {
	for _, name := range slices.Sorted(maps.Keys(healing.Running)) {
		running = append(running, SweepProgress(healing.Running[name]))
	}
	return running
}

// A sweepLease keeps other clients from running the same sweep, and tells them how far it has come.
type sweepLease struct {
	*pool
	shared bool

	mu    sync.Mutex
	state journal.Lease
}

// newLease returns one that binds no one if it has no name, or there is no Redis.
func (p *pool) newLease(name, what string) *sweepLease {
	l := &sweepLease{pool: p, shared: name != "" && p.journal.Shared()}
	l.state = journal.Lease{Name: name, Holder: rand.Text(), Life: sweepLeaseLife * p.cfg.Timeout, Progress: journal.Progress{What: what}}
	return l
}

// during takes the lease, and renews it while work runs. Work's context ends if another client gets it. Redis
// being out of reach stops nothing, since the lease only saves work.
func (l *sweepLease) during(ctx context.Context, work func(context.Context) error) error {
	if _, err := l.renew(); errors.Is(err, errLeaseHeld) {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for tier.Sleep(ctx, renewSweepEvery*l.cfg.Timeout) {
			if _, err := l.renew(); errors.Is(err, errLeaseHeld) {
				cancel(err)
			}
		}
	})
	err := work(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	cancel(nil)
	renewer.Wait()
	l.update(func(state *journal.Lease) { state.Life = 0 })
	_, _ = l.renew() // otherwise it runs out
	return err
}

// inTurn is during for a sweep that an operator has asked for, which waits for one of its kind to end.
func (p *pool) inTurn(ctx context.Context, name, what string, work func(context.Context, *sweepLease) error) error {
	for {
		l, began := p.newLease(name, what), false
		err := l.during(ctx, func(ctx context.Context) error {
			began = true
			return work(ctx, l)
		})
		if began {
			return err
		}
		if !tier.Sleep(ctx, p.cfg.Timeout) {
			return ctx.Err()
		}
	}
}

func (l *sweepLease) renew() (journal.Checkpoint, error) {
	l.mu.Lock()
	state := l.state
	l.mu.Unlock()
	if !l.shared {
		return journal.Checkpoint{}, nil
	}
	held, last, err := l.journal.Hold(state)
	if err == nil && !held {
		err = errLeaseHeld
	}
	return last, err
}

func (l *sweepLease) update(change func(*journal.Lease)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.state)
}

func (l *sweepLease) count(done, total int) {
	l.update(func(state *journal.Lease) { state.Done, state.Total = state.Done+done, state.Total+total })
}

func (l *sweepLease) progress() SweepProgress {
	l.mu.Lock()
	defer l.mu.Unlock()
	return SweepProgress(l.state.Progress)
}
