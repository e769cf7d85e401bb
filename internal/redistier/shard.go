package redistier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/redisinfo"
	"github.com/twinring/twinring/internal/tier"
)

const (
	maxBatch = 256 << 10
	// largeCall is the weight from which a call has a queue of its own, so that small ones do not wait for it.
	largeCall = 32 << 10
)

// A shard is one server: all of Redis, or one primary of a Cluster.
type shard struct {
	*Store
	addr         string // empty unless it is known to be a Cluster's primary
	health       *tier.Health
	small, large *batch.Queue[*call]
	spare        atomic.Pointer[string]
	liveness     liveness
}

func newShard(s *Store, addr, spareKey string) *shard {
	sh := &shard{Store: s, addr: addr}
	sh.spare.Store(&spareKey)
	sh.health = tier.NewHealth(sh.probe, s.healthChanged).Damp(tier.Damping{Timeout: s.cfg.Timeout, Dispensable: s.cfg.Dispensable})
	sh.small, sh.large = batch.New(s.cfg.Timeout, maxBatch, sh.runAndMeasure), batch.New(s.cfg.Timeout, maxBatch, sh.run)
	return sh
}

// spareKey belongs on this shard, and is no cache key's.
func (sh *shard) spareKey() string { return *sh.spare.Load() }

func (sh *shard) close() {
	sh.small.Close()
	sh.large.Close()
	sh.health.Close()
}

func (sh *shard) do(ctx context.Context, c *call) error {
	// go-redis cannot be interrupted, so a caller that can be cancelled must not run it.
	if ctx.Done() != nil || !sh.queueFor(c).RunAlone(c) {
		sh.start(ctx, c)
	}
	if err := tier.Await(ctx, c.done); err != nil {
		return err
	}
	return c.err
}

// start queues the call, or ends it. ctx bounds only the wait for room in a full queue.
func (sh *shard) start(ctx context.Context, c *call) {
	if err := sh.health.Status().Err; err != nil {
		c.finish(err)
		return
	}
	c.store = sh.Store
	if err := sh.queueFor(c).Add(ctx, c); err != nil {
		c.finish(tier.Unavailable(err))
	}
}

func (sh *shard) queueFor(c *call) *batch.Queue[*call] {
	if c.weight >= largeCall {
		return sh.large
	}
	return sh.small
}

func (sh *shard) runAndMeasure(calls []*call) time.Duration { return sh.roundTrips.Add(sh.run(calls)) }

// run carries a batch to the server, and judges the shard by how that goes. It returns
// how long the server took, or zero.
func (sh *shard) run(calls []*call) (took time.Duration) {
	status := sh.health.Status()
	err := status.Err
	if err == nil {
		if took, err = sh.send(calls); err == nil {
			sh.answer(status, calls)
			return took
		}
		err = sh.named(err)
		sh.health.Fail(status, err)
		err = tier.OutcomeUnknown(err)
	}
	for _, c := range calls {
		c.finish(err)
	}
	return 0
}

// answer gives each call its verdict. A refusal may concern one key or command, or the whole
// server, as a replica's or a loading server's does. A probe tells which.
func (sh *shard) answer(status *tier.Status, calls []*call) {
	var refused []*call
	for _, c := range calls {
		c.answered = true
		for i := 0; c.err == nil && i < len(c.commands); i++ {
			c.err = sh.verdict(c.commands[i].Err())
		}
		if errors.Is(c.err, ErrRefused) {
			refused = append(refused, c)
		} else {
			c.finish(c.err)
		}
	}
	if len(refused) == 0 {
		return
	}
	if err := sh.tryWrite(context.Background()); err != nil {
		sh.health.Fail(status, err)
	} else {
		sh.refusal.Store(&tier.Status{Err: refused[0].err, Since: time.Now()})
	}
	for _, c := range refused {
		c.finish(c.err)
	}
}

// verdictOn is for one command of a call that has ended, whose own error is only the first.
func (s *Store) verdictOn(c *call, cmd *redis.Cmd) error {
	if c.answered {
		return s.verdict(cmd.Err())
	}
	return c.err
}

// verdict sorts one command's error.
func (s *Store) verdict(err error) error {
	switch {
	case err == nil, errors.Is(err, redis.Nil):
		return nil
	case redisinfo.IsFull(err):
		return tier.ErrNoRoom
	case s.isMoving(err):
		return tier.Unavailable(ErrMoving)
	}
	return tier.Unavailable(fmt.Errorf("%w: %w", ErrRefused, redisinfo.Redact(err)))
}

// send runs the calls' commands, and for one timeout repeats those that meet a moving slot. It
// returns the time of the last round trip, or an error if that got no reply.
func (sh *shard) send(calls []*call) (took time.Duration, lost error) {
	commands := make([]redis.Cmder, 0, max(len(calls), len(calls[0].commands)))
	key, questions, weight := calls[0].key, calls[0].questions, 0
	if i := slices.IndexFunc(calls, func(c *call) bool { return c.asksRun }); i >= 0 && sh.canAsk() {
		info := redis.NewStringCmd(context.Background(), "info", "server")
		key, questions = calls[i].key, []redis.Cmder{info}
		defer func() {
			if lost == nil { // otherwise a borrowed client may still be filling it in
				run := runOf(info)
				for _, c := range calls {
					c.run = run
				}
			}
		}()
	}
	for _, c := range calls {
		weight += c.weight
		for _, cmd := range c.commands {
			commands = append(commands, sentOnce{cmd})
		}
	}
	for began := time.Now(); ; time.Sleep(sh.cfg.Timeout / 20) {
		sent := time.Now()
		if lost = sh.pipeline(context.Background(), key, weight, commands, questions); lost != nil {
			return 0, lost
		}
		commands = slices.DeleteFunc(commands, func(cmd redis.Cmder) bool { return !sh.isMoving(cmd.Err()) })
		if len(commands) == 0 || time.Since(began) > sh.cfg.Timeout {
			return max(time.Since(sent), 1), nil
		}
	}
}

// pipeline's error is for a lost reply.
func (sh *shard) pipeline(ctx context.Context, key string, weight int, commands, questions []redis.Cmder) error {
	return sh.within(ctx, weight, func(ctx context.Context) error {
		return sh.scripts.Send(commands, func(commands []redis.Cmder) error {
			return redisinfo.Pipeline(ctx, sh.cfg.Client, key, commands, questions)
		})
	})
}

// isMoving is false for a client that does not know that its server is part of a Cluster.
func (s *Store) isMoving(err error) bool {
	return s.cluster != nil && err != nil && redisinfo.IsMoving(err)
}

func (sh *shard) probe(ctx context.Context) error {
	if sh.cluster != nil {
		if inUse, err := sh.cluster.follow(ctx, sh); !inUse {
			return err
		}
	}
	return sh.tryWrite(ctx)
}

// tryWrite writes from a script, as a replica or a user without that right would pass a ping.
// It sets the clock too, since this may be another server than before.
func (sh *shard) tryWrite(ctx context.Context) error {
	write, now := Command("eval", "return redis.call('del', KEYS[1])", 1, sh.spareKey()), redisinfo.Question()
	err := sh.within(ctx, 0, func(ctx context.Context) error {
		if err := redisinfo.Pipeline(ctx, sh.cfg.Client, sh.spareKey(), []redis.Cmder{write}, []redis.Cmder{now}); err != nil {
			return err
		}
		sh.clock.Set(now)
		return write.Err()
	})
	return sh.named(err)
}

// named says in err which server it is about.
func (sh *shard) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", strings.TrimSpace("redis "+sh.addr), redisinfo.Redact(err))
}
