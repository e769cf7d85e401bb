package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/tier"
)

const maxBacklog = 10_000

var errMissedAdds = errors.New("some adds have yet to reach Redis")

// A link is a filter's way to Redis. After a failure it is down: calls fail at
// once, until Redis has taken every add that it missed.
type link struct {
	rdb     redis.UniversalClient
	keys    []string
	timeout time.Duration
	log     *slog.Logger
	health  *tier.Health

	mu      sync.Mutex
	backlog []digest // adds that Redis may have missed
	dropped int      // how many more did not fit
}

func newLink(rdb redis.UniversalClient, keys []string, timeout time.Duration, log *slog.Logger) *link {
	l := &link{rdb: rdb, keys: keys, timeout: timeout, log: log}
	l.health = tier.NewHealth(l.sendBacklog, l.healthChanged)
	return l
}

// call runs a script for a request, unless the link is down.
func (l *link) call(ctx context.Context, script *redis.Script, args []any) (*redis.Cmd, error) {
	if err := cmp.Or(l.health.Status().Err, l.missedAdds()); err != nil {
		return nil, err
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
	began := l.health.Status()
	giveUp := func(err error) {
		l.health.Fail(began, err)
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

// fail takes the link down, and keeps the adds that Redis missed.
func (l *link) fail(cause error, missed []digest) {
	l.mu.Lock()
	fit := min(len(missed), maxBacklog-len(l.backlog))
	l.backlog = append(l.backlog, missed[:fit]...)
	l.dropped += len(missed) - fit
	l.mu.Unlock()
	l.health.Fail(l.health.Status(), cause)
}

func (l *link) missedAdds() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.backlog) > 0 || l.dropped > 0 {
		return errMissedAdds
	}
	return nil
}

// healthChanged takes a link that has come up down again if it still has a backlog.
// Nothing else would send that:
//
//  1. A probe sends the last of the backlog.
//  2. An add finds the link down, and joins the backlog.
//  3. The link comes up.
func (l *link) healthChanged(now *tier.Status) {
	if now.Err != nil {
		l.log.Warn("Redis failed the filter; every key passes until it answers", "error", now.Err)
	} else if err := l.missedAdds(); err != nil {
		l.health.Fail(now, err)
	} else {
		l.log.Info("Redis answers the filter again")
	}
}

// sendBacklog is the link's probe. With no backlog it sends one empty add.
func (l *link) sendBacklog(ctx context.Context) error {
	for {
		l.mu.Lock()
		sent, dropped := min(len(l.backlog), batchSize), l.dropped
		script, args := addScript, scriptArgs(l.backlog[:sent])
		if dropped > 0 {
			script, args, sent = dropScript, nil, len(l.backlog)
		}
		l.mu.Unlock()

		if _, err := l.run(ctx, l.timeout, script, args); errors.Is(err, redis.ErrClosed) {
			return backoff.Permanent(err)
		} else if err != nil {
			return err
		}
		if dropped > 0 {
			l.log.Warn("deleted the filter, which had missed too many adds; rebuild it", "missed", sent+dropped)
		}
		l.mu.Lock()
		l.backlog, l.dropped = slices.Clone(l.backlog[sent:]), l.dropped-dropped
		l.mu.Unlock()
		if l.missedAdds() == nil {
			return nil
		}
	}
}
