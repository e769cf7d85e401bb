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

	"github.com/twinring/twinring/internal/redisinfo"
	"github.com/twinring/twinring/internal/redisscript"
	"github.com/twinring/twinring/internal/tier"
)

const maxBacklog = 10_000

var (
	errMissedAdds = errors.New("some adds have yet to reach Redis")
	errNotPrimary = errors.New("not a Redis primary")

	errNoReplicationID = errors.New("INFO gives no master_replid, so a filter that has lost keys could not be told")
)

// A link is a filter's way to Redis. After a failure it is down: calls fail at
// once, until Redis has taken every add that it missed.
type link struct {
	rdb     redis.UniversalClient
	keys    redisKeys
	timeout time.Duration
	log     *slog.Logger
	health  *tier.Health
	scripts redisscript.Sender

	mu      sync.Mutex
	backlog []digest // adds that Redis may have missed
	dropped int      // how many more did not fit
}

func newLink(rdb redis.UniversalClient, keys redisKeys, timeout time.Duration, log *slog.Logger) *link {
	l := &link{rdb: rdb, keys: keys, timeout: timeout, log: log}
	l.health = tier.NewHealth(l.sendBacklog, l.healthChanged)
	return l
}

// call is send for a request, unless the link is down.
func (l *link) call(ctx context.Context, scripts ...*redis.Cmd) (server string, err error) {
	if err := cmp.Or(l.health.Status().Err, l.missedAdds()); err != nil {
		return "", err
	}
	return l.send(ctx, l.timeout, scripts...)
}

// send is run on a goroutine of its own, because go-redis ignores cancellation, and by default
// deadlines too. The outcome counts even if the caller has left, or callers with short deadlines
// would never learn that Redis is frozen. After an error the scripts must not be looked at.
func (l *link) send(ctx context.Context, timeout time.Duration, scripts ...*redis.Cmd) (server string, err error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	replied, failed := make(chan string, 1), make(chan error, 1)
	began := l.health.Status()
	giveUp := func(err error) {
		if !redis.IsTryAgainError(err) { // only a rebuild meets that, and Redis is not at fault
			l.health.Fail(began, err)
		}
		failed <- err
	}
	timer := time.AfterFunc(timeout, func() { giveUp(fmt.Errorf("no answer from Redis in %v", timeout)) })
	go func() {
		server, err := l.run(context.WithoutCancel(ctx), timeout, scripts)
		switch {
		case !timer.Stop():
		case err != nil:
			giveUp(err)
		default:
			replied <- server
		}
	}()
	select {
	case server := <-replied:
		return server, nil
	case err := <-failed:
		return "", err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// run runs scripts, whose nil replies are no errors. It returns the replication id of the
// server that ran them, which is empty if a Cluster sent them on to another.
func (l *link) run(ctx context.Context, timeout time.Duration, scripts []*redis.Cmd) (server string, err error) {
	ctx, cancel := redisinfo.PerRoundTrip(ctx, timeout)
	defer cancel()
	var commands []redis.Cmder
	for _, script := range scripts {
		commands = append(commands, script)
	}
	info := redis.NewStringCmd(ctx, "info", "replication")
	err = l.scripts.Send(commands, func(commands []redis.Cmder) error {
		return redisinfo.Pipeline(ctx, l.rdb, l.keys.live, commands, []redis.Cmder{info})
	})
	if err != nil {
		return "", redisinfo.Redact(err)
	}
	for _, cmd := range append(commands, info) {
		if err := cmd.Err(); err != nil && !errors.Is(err, redis.Nil) {
			return "", redisinfo.Redact(err)
		}
	}
	if info.Err() == nil && redisinfo.Field(info, "role") != "master" {
		return "", errNotPrimary
	}
	if server = redisinfo.Field(info, "master_replid"); server == "" && info.Err() == nil {
		return "", errNoReplicationID
	}
	return server, nil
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
		scripts := l.keys.inEach(addScript, l.backlog[:sent])
		if dropped > 0 {
			scripts, sent = l.keys.inEach(dropScript, nil), len(l.backlog)
		}
		l.mu.Unlock()

		if _, err := l.run(ctx, l.timeout, scripts); errors.Is(err, redis.ErrClosed) {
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
