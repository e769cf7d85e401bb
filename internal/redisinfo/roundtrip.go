package redisinfo

import (
	"context"
	"time"
)

// roundTripsPerCall allows for a dial, a new connection's greeting and the command itself.
const roundTripsPerCall = 3

// PerRoundTrip returns a context that gives each round trip of a go-redis call the whole timeout.
// go-redis asks for the deadline before each one, and has no setting that applies to a single call.
// Its other waits, which go by Done, end after a few timeouts.
func PerRoundTrip(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, roundTripsPerCall*timeout)
	return movingDeadline{ctx, timeout}, cancel
}

type movingDeadline struct {
	context.Context //nolint:containedctx // it is one
	timeout         time.Duration
}

func (m movingDeadline) Deadline() (time.Time, bool) { return time.Now().Add(m.timeout), true }
