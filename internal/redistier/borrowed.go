package redistier

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/internal/redisinfo"
	"github.com/twinring/twinring/internal/tier"
)

// A borrowed client's call may go on for this many timeouts, while the server answers others.
const (
	smallCallLasts = 4
	largeCallLasts = 25
)

// liveness is the evidence that a server is at work, where its sockets are not ours to watch.
type liveness struct {
	answered tier.LastTime
	asking   atomic.Bool
}

// within runs do, which moves about weight bytes, with a timeout for each round trip.
//
// A go-redis client ignores deadlines unless it was told otherwise, so a borrowed one is left to
// finish by itself. Its call may need a new connection or be a long transfer, which we cannot
// see. So it is late only once the server has answered nothing at all for a timeout, though it was asked.
func (sh *shard) within(ctx context.Context, weight int, do func(context.Context) error) error {
	timeout := sh.cfg.Timeout
	bounded, cancel := redisinfo.PerRoundTrip(ctx, timeout)
	defer cancel()
	if !sh.cfg.Borrowed {
		return do(bounded)
	}
	lasts := smallCallLasts * timeout
	if weight >= largeCall {
		lasts = largeCallLasts * timeout
	}
	result := make(chan error, 1)
	go func() { result <- sh.noteAnswer(do(bounded)) }()
	asked := false
	for waited := timeout / 2; waited <= lasts; waited += timeout / 2 {
		due := time.Now().Add(timeout / 2)
		select {
		case err := <-result:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(timeout / 2):
		}
		if asked && !sh.liveness.answered.Within(timeout) && !tier.Overslept(due, timeout) {
			break
		}
		if asked = !sh.liveness.answered.Within(timeout / 2); asked && !sh.liveness.asking.Swap(true) {
			go sh.askIfAlive()
		}
	}
	return context.DeadlineExceeded
}

func (sh *shard) askIfAlive() {
	defer sh.liveness.asking.Store(false)
	ctx, cancel := redisinfo.PerRoundTrip(context.Background(), sh.cfg.Timeout)
	defer cancel()
	_ = sh.noteAnswer(sh.cfg.Client.Exists(ctx, sh.spareKey()).Err())
}

func (sh *shard) noteAnswer(err error) error {
	if err == nil {
		sh.liveness.answered.Note()
	}
	return err
}
