package guard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/redis/go-redis/v9"
)

const maxBacklog = 10_000

// A link is a filter's way to Redis. After a failure it is down: calls fail at
// once while a timer retries, until Redis has taken every add that it missed.
type link struct {
	rdb     redis.UniversalClient
	keys    []string
	timeout time.Duration
	log     *slog.Logger

	mu      sync.Mutex
	down    error     // why, or nil while up
	upSince time.Time // the end of the last outage
	backlog []digest  // adds that Redis may have missed
	dropped int       // how many more did not fit
}

// call runs a script for a request, unless the link is down.
func (l *link) call(ctx context.Context, script *redis.Script, args []any) (*redis.Cmd, error) {
	l.mu.Lock()
	down := l.down
	l.mu.Unlock()
	if down != nil {
		return nil, down
	}
	return l.send(ctx, l.timeout, script, args)
}

// send runs a script; a nil reply is not an error. The script gets a goroutine
// because go-redis ignores cancellation, and by default deadlines too. Its
// outcome counts even if the caller has left, or callers with short deadlines
// would never learn that Redis is frozen.
func (l *link) send(ctx context.Context, timeout time.Duration, script *redis.Script, args []any) (*redis.Cmd, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	replied, failed := make(chan *redis.Cmd, 1), make(chan error, 1)
	sent := time.Now()
	giveUp := func(err error) {
		l.blame(err, sent)
		failed <- err
	}
	timer := time.AfterFunc(timeout, func() { giveUp(fmt.Errorf("no answer from Redis in %v", timeout)) })
	go func() {
		reply, err := l.run(context.WithoutCancel(ctx), timeout, script, args)
		switch {
		case !timer.Stop():
		case err != nil:
			giveUp(err)
		default:
			replied <- reply
		}
	}()
	select {
	case reply := <-replied:
		return reply, nil
	case err := <-failed:
		return nil, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *link) run(ctx context.Context, timeout time.Duration, script *redis.Script, args []any) (*redis.Cmd, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply := script.Run(ctx, l.rdb, l.keys, args...)
	if err := reply.Err(); err != nil && !errors.Is(err, redis.Nil) {
		return nil, err
	}
	return reply, nil
}

// blame takes the link down, unless it has recovered since the call was sent:
//
//  1. Two calls wait for a frozen Redis. The first times out.
//  2. Redis answers a probe, and the link comes up.
//  3. The second times out, which says nothing about Redis now.
func (l *link) blame(cause error, sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !sent.Before(l.upSince) {
		l.takeDown(cause)
	}
}

// fail takes the link down, and keeps the adds that Redis missed.
func (l *link) fail(cause error, missed []digest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fit := min(len(missed), maxBacklog-len(l.backlog))
	l.backlog = append(l.backlog, missed[:fit]...)
	l.dropped += len(missed) - fit
	l.takeDown(cause)
}

// takeDown is called with mu held.
func (l *link) takeDown(cause error) {
	if l.down == nil {
		l.down = cause
		l.log.Warn("Redis failed the filter; every key passes until it answers", "error", cause)
		l.retryLater(backoff.NewExponentialBackOff(
			backoff.WithInitialInterval(10*time.Millisecond),
			backoff.WithMaxInterval(500*time.Millisecond),
			backoff.WithMaxElapsedTime(0)))
	}
}

func (l *link) retryLater(pause backoff.BackOff) {
	time.AfterFunc(pause.NextBackOff(), func() {
		if err := l.catchUp(); err != nil && !errors.Is(err, redis.ErrClosed) {
			l.retryLater(pause)
		}
	})
}

// catchUp sends Redis the backlog and brings the link up. With no backlog, its
// one empty add is the probe.
func (l *link) catchUp() error {
	for {
		l.mu.Lock()
		sent, dropped := min(len(l.backlog), batchSize), l.dropped
		script, args := addScript, scriptArgs(l.backlog[:sent])
		if dropped > 0 {
			script, args, sent = dropScript, nil, len(l.backlog)
		}
		l.mu.Unlock()

		if _, err := l.run(context.Background(), l.timeout, script, args); err != nil {
			return err
		}
		if dropped > 0 {
			l.log.Warn("deleted the filter, which had missed too many adds; rebuild it", "missed", sent+dropped)
		}
		if l.settle(sent, dropped) {
			l.log.Info("Redis answers the filter again")
			return nil
		}
	}
}

// settle forgets adds that are dealt with, and brings the link up if no more
// have failed meanwhile.
func (l *link) settle(sent, dropped int) (up bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.backlog, l.dropped = l.backlog[sent:], l.dropped-dropped
	if len(l.backlog) > 0 || l.dropped > 0 {
		return false
	}
	l.down, l.upSince, l.backlog = nil, time.Now(), nil
	return true
}
