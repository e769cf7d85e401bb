package tier

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// A Status says whether a server is up. Every change makes a new one, so comparing
// two pointers tells whether a server that was up has been out in between.
type Status struct {
	// Err is nil while the server is up, and an [ErrUnavailable] while it is not, with the latest cause.
	Err   error
	Since time.Time
	// Returned means that the server is up after having been down.
	Returned bool
}

// Spell is the former name of [Status].
type Spell Status

// ErrFlapping is why a server that answers is held out.
var ErrFlapping = errors.New("it keeps timing out, and is held out until it has answered steadily")

// A server that times out this often, and is never up for steadyAfter timeouts in between, is flapping.
const (
	flappingAfter = 3
	steadyAfter   = 25
)

// Damping holds a flapping server out until it is steady. Each of its returns would
// cost callers another timeout, and be too short for a repair.
type Damping struct {
	Timeout time.Duration
	// Dispensable reports whether the other tiers can stand in for the server. If it is nil, they never can.
	Dispensable func() bool
}

// Health takes a server out at its first fault, and probes it until it answers.
// A false alarm costs little, as the first probe follows within milliseconds.
// It has a goroutine only while the server is down.
type Health struct {
	status  atomic.Pointer[Status]
	probe   func(context.Context) error
	changed func(*Status)

	damping     Damping
	flaps       atomic.Int32
	steadySince atomic.Pointer[time.Time] // when its unbroken run of answered probes began

	probing context.Context //nolint:containedctx // it ends with Close or Abandon
	stop    context.CancelFunc
	mu      sync.Mutex // keeps a prober from starting while Close waits for them
	probers sync.WaitGroup
}

// NewHealth presumes the server up. It calls changed, which must not block, with each
// new status. A probe that returns a [backoff.Permanent] error is the last.
func NewHealth(probe func(context.Context) error, changed func(*Status)) *Health {
	h := &Health{probe: probe, changed: changed}
	h.probing, h.stop = context.WithCancel(context.Background())
	h.status.Store(&Status{Since: time.Now()})
	return h
}

// Damp turns damping on, before the first use of h.
func (h *Health) Damp(d Damping) *Health {
	h.damping = d
	return h
}

// Status returns the server's present status.
func (h *Health) Status() *Status { return h.status.Load() }

// Fail takes the server out, unless it has been out since the failed attempt began.
// began is the status of that moment. Without it this would happen:
//
//  1. Two calls wait for a frozen server. The first times out.
//  2. The server answers a probe, and is up again.
//  3. The second times out, and takes a healthy server out.
func (h *Health) Fail(began *Status, cause error) {
	down := &Status{Err: Unavailable(cause), Since: time.Now()}
	if began.Err != nil || !h.status.CompareAndSwap(began, down) {
		return
	}
	if down.Since.Sub(began.Since) > steadyAfter*h.damping.Timeout {
		h.flaps.Store(0)
	}
	if h.steadySince.Store(nil); IsTimeout(cause) { // a refused connection costs callers nothing
		h.flaps.Add(1)
	}
	h.changed(down)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.probing.Err() == nil {
		h.probers.Go(func() { h.probeUntilUp(down) })
	}
}

// ProbeNow is for a caller that cannot wait for the next probe of a server that is down.
func (h *Health) ProbeNow(ctx context.Context) {
	if status := h.Status(); status.Err != nil && h.probing.Err() == nil {
		_ = h.probeOnce(ctx, status) // the status tells the outcome
	}
}

// Abandon takes the server out for good, so that whatever is queued for it fails at once.
func (h *Health) Abandon(cause error) {
	h.stop()
	h.status.Store(&Status{Err: Unavailable(cause), Since: time.Now()})
}

// Close stops the probes.
func (h *Health) Close() {
	h.mu.Lock()
	h.stop()
	h.mu.Unlock()
	h.probers.Wait()
}

func (h *Health) probeUntilUp(down *Status) {
	pauses := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(10*time.Millisecond),
		backoff.WithMaxInterval(300*time.Millisecond),
		backoff.WithMaxElapsedTime(0),
	)
	probe := func() error {
		err := h.probeOnce(h.probing, down)
		for errors.Is(err, ErrFlapping) && Sleep(h.probing, h.damping.Timeout/2) {
			pauses.Reset()
			err = h.probeOnce(h.probing, down)
		}
		return err
	}
	if Sleep(h.probing, pauses.NextBackOff()) {
		_ = backoff.Retry(probe, backoff.WithContext(pauses, h.probing))
	}
}

// holdOut takes in a probe's outcome, and returns why the server stays out, if it does.
func (h *Health) holdOut(probeErr error) error {
	if probeErr != nil {
		h.steadySince.Store(nil)
		return probeErr
	}
	if h.flaps.Load() < flappingAfter || h.damping.Dispensable == nil || !h.damping.Dispensable() {
		return nil
	}
	h.steadySince.CompareAndSwap(nil, new(time.Now()))
	if since := h.steadySince.Load(); since != nil && time.Since(*since) >= steadyAfter*h.damping.Timeout {
		return nil
	}
	return ErrFlapping
}

// probeOnce keeps the cause up to date: a server that was dead may now be refusing our password.
func (h *Health) probeOnce(ctx context.Context, down *Status) error {
	if !h.replace(down, nil) {
		return nil // someone else's probe was answered
	}
	err := h.holdOut(h.probe(ctx))
	switch up := (&Status{Since: time.Now(), Returned: true}); {
	case err == nil && h.replace(down, up):
		h.changed(up)
	case err != nil && ctx.Err() == nil:
		h.replace(down, &Status{Err: Unavailable(err), Since: down.Since})
	}
	return err
}

// replace reports whether the outage that down describes is still going on, and if so
// makes next the status, unless that is nil.
func (h *Health) replace(down, next *Status) bool {
	for {
		now := h.Status()
		if now.Err == nil || !now.Since.Equal(down.Since) || h.probing.Err() != nil {
			return false
		}
		if next == nil || h.status.CompareAndSwap(now, next) {
			return true
		}
	}
}
