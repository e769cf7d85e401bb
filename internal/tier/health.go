package tier

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// A Spell is an unbroken stretch of being up, or of being down.
type Spell struct {
	// Err is nil while the server is up, and an [ErrUnavailable] while it is not.
	Err   error
	Since time.Time
	// Returned means that the server is up after having been down.
	Returned bool
}

// Health takes a server out at its first fault and probes until it answers.
// A false alarm costs little, as the first probe follows within milliseconds.
type Health struct {
	spell   atomic.Pointer[Spell]
	probe   func(context.Context) error
	changes chan<- struct{}
	failed  chan struct{}
	probing context.Context //nolint:containedctx // it ends with Close or Abandon
	stop    context.CancelFunc
	prober  sync.WaitGroup
}

// NewHealth presumes the server up. Each change is signalled on changes, if
// there is room.
func NewHealth(probe func(context.Context) error, changes chan<- struct{}) *Health {
	ctx, stop := context.WithCancel(context.Background())
	h := &Health{probe: probe, probing: ctx, changes: changes, failed: make(chan struct{}, 1), stop: stop}
	h.spell.Store(&Spell{Since: time.Now()})
	h.prober.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-h.failed:
				h.awaitReturn(ctx)
			}
		}
	})
	return h
}

// Spell returns the current spell. Each has its own address.
func (h *Health) Spell() *Spell { return h.spell.Load() }

// Fail ends the spell in which the failed attempt began. An attempt that has
// outlived its spell says nothing about the present one.
func (h *Health) Fail(during *Spell, cause error) {
	if during.Err == nil && h.spell.CompareAndSwap(during, &Spell{Err: Unavailable(cause), Since: time.Now()}) {
		Signal(h.failed)
		Signal(h.changes)
	}
}

// Retry probes a server that is down now, for a caller that cannot wait for the next probe.
func (h *Health) Retry(ctx context.Context) {
	if down := h.Spell(); down.Err != nil && h.probing.Err() == nil && h.probe(ctx) == nil &&
		h.spell.CompareAndSwap(down, &Spell{Since: time.Now(), Returned: true}) {
		Signal(h.changes)
	}
}

// Abandon takes the server out for good, so that whatever is queued for it fails at once.
func (h *Health) Abandon(cause error) {
	h.stop()
	h.spell.Store(&Spell{Err: Unavailable(cause), Since: time.Now()})
}

// Close stops the probes.
func (h *Health) Close() {
	h.stop()
	h.prober.Wait()
}

func (h *Health) awaitReturn(ctx context.Context) {
	pauses := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(10*time.Millisecond),
		backoff.WithMaxInterval(300*time.Millisecond),
		backoff.WithMaxElapsedTime(0),
	)
	for h.Spell().Err != nil && Sleep(ctx, pauses.NextBackOff()) {
		h.Retry(ctx)
	}
}
