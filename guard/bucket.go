package guard

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// A bucket is the rate limit. Nil is no limit.
type bucket struct {
	paced bool

	// The limiter counts a stretch of time twice if its callers' clock readings
	// reach it out of order, so the clock is read under this lock.
	mu      sync.Mutex
	limiter *rate.Limiter
}

func newBucket(l Limits) *bucket {
	if l.Rate <= 0 {
		return nil
	}
	return &bucket{paced: l.Paced, limiter: rate.NewLimiter(rate.Limit(l.Rate), l.bucketSize())}
}

// isDry reports whether there is no token now and no waiting for one.
func (b *bucket) isDry() bool {
	return b != nil && !b.paced && b.limiter.Tokens() < 1
}

func (b *bucket) hasSpare() bool {
	return b == nil || b.limiter.Tokens() >= float64(b.limiter.Burst()/2+1)
}

// take takes a token. A paced load waits for one that comes before both the
// deadline and ctx's own.
func (b *bucket) take(ctx context.Context, deadline time.Time) error {
	if b == nil {
		return nil
	}
	if d, ok := ctx.Deadline(); ok && d.Before(deadline) {
		deadline = d
	}
	turn, wait := b.reserve(deadline)
	if turn == nil {
		return ErrRateLimited
	}
	if wait == 0 {
		return nil
	}
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		b.mu.Lock()
		defer b.mu.Unlock()
		turn.Cancel()
		return ctx.Err()
	}
}

// reserve returns the next turn and the wait for it, or nil if that is too long.
func (b *bucket) reserve(deadline time.Time) (*rate.Reservation, time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	turn := b.limiter.ReserveN(now, 1)
	wait := turn.DelayFrom(now)
	if wait > 0 && (!b.paced || wait > deadline.Sub(now)) {
		turn.CancelAt(now)
		return nil, 0
	}
	return turn, wait
}
