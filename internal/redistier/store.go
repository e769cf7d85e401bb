// Package redistier keeps the long-lived copy of each item in Redis. Concurrent
// calls share a pipeline, and none waits longer than the timeout.
package redistier

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

const (
	senders       = 2
	maxBatch      = 256 << 10
	commandWeight = 1 << 10 // a reply's size is not known, so this also caps the count
	hashSlots     = 16384
)

// Config describes a Store.
type Config struct {
	Client redis.UniversalClient
	// Borrowed means that Client is the user's. It is not closed, and is not
	// relied on to keep a deadline.
	Borrowed  bool
	Namespace string
	Timeout   time.Duration
}

// A Store is one namespace of one Redis.
type Store struct {
	cfg    Config
	prefix string
	health *tier.Health
	queue  *batch.Queue[*call]
}

// New returns a store without contacting Redis. Whenever Redis goes down or comes
// back, that is signalled on changes if there is room.
func New(cfg Config, changes chan<- struct{}) *Store {
	s := &Store{cfg: cfg, prefix: cfg.Namespace + ":v:"}
	s.health = tier.NewHealth(s.probe, func(*tier.Status) { tier.Signal(changes) })
	s.queue = batch.New(senders, maxBatch, s.run)
	return s
}

// Namespace starts every key that belongs to this pool.
func (s *Store) Namespace() string { return s.cfg.Namespace }

// Status says whether Redis is up, and since when.
func (s *Store) Status() *tier.Status { return s.health.Status() }

// ProbeNow probes Redis now, if it is down.
func (s *Store) ProbeNow(ctx context.Context) { s.health.ProbeNow(ctx) }

// Abandon takes Redis out for good, so that the calls queued for it fail at once.
func (s *Store) Abandon() { s.health.Abandon(batch.ErrClosed) }

// Close finishes the calls in flight.
func (s *Store) Close() error {
	s.queue.Close()
	s.health.Close()
	if s.cfg.Borrowed {
		return nil
	}
	return s.cfg.Client.Close()
}

// A call is one caller's commands, sent in order.
type call struct {
	commands []*redis.Cmd
	weight   int
	err      error
	done     chan struct{}
}

// Weight is roughly how many bytes the call moves.
func (c *call) Weight() int { return c.weight }

func (c *call) finish(err error) {
	c.err = err
	close(c.done)
}

// Do sends commands that carry size bytes, and returns once they have their
// replies or cannot have them. After an error they must not be looked at.
func (s *Store) Do(ctx context.Context, size int, commands ...*redis.Cmd) error {
	if err := s.Status().Err; err != nil {
		return err
	}
	c := &call{commands: commands, weight: size + len(commands)*commandWeight, done: make(chan struct{})}
	// go-redis cannot be interrupted, so a caller that can be cancelled must not run it.
	if ctx.Done() != nil || !s.queue.RunAlone(c) {
		if err := s.queue.Add(ctx, c); err != nil {
			return tier.Unavailable(err)
		}
	}
	if err := tier.Await(ctx, c.done); err != nil {
		return err
	}
	return c.err
}

// DoNow is Do past the queue, for a rare call that must not wait behind this process's own writes.
func (s *Store) DoNow(ctx context.Context, size int, commands ...*redis.Cmd) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c := &call{commands: commands, weight: size, done: make(chan struct{})}
	s.run([]*call{c})
	return c.err
}

func (s *Store) run(calls []*call) {
	status := s.Status()
	if status.Err != nil {
		for _, c := range calls {
			c.finish(status.Err)
		}
		return
	}
	pipe, weight := s.cfg.Client.Pipeline(), 0
	for _, c := range calls {
		weight += c.weight
		for _, cmd := range c.commands {
			_ = pipe.Process(context.Background(), sentOnce{cmd})
		}
	}
	timeout := s.cfg.Timeout * time.Duration(1+weight/(4<<20))
	deadline := time.Now().Add(timeout)
	lost := s.within(context.Background(), timeout, func(ctx context.Context) error {
		_, err := pipe.Exec(ctx)
		if _, replied := errors.AsType[redis.Error](err); replied {
			return nil // each command has its own verdict
		}
		return err
	})
	for _, c := range calls {
		err := lost
		for i := 0; err == nil && i < len(c.commands); i++ {
			err = verdict(c.commands[i].Err())
		}
		if err != nil && !errors.Is(err, tier.ErrNoRoom) {
			err = fmt.Errorf("redis: %w", err)
			if !tier.IsTimeout(err) || !tier.Overslept(deadline, timeout) {
				s.health.Fail(status, err)
			}
			err = tier.OutcomeUnknown(err)
		}
		c.finish(err)
	}
}

// sentOnce keeps a Cluster client, or one that the user configured, from sending a
// command again after a broken connection. That would hide that its first copy can
// still land, after a later write.
type sentOnce struct{ *redis.Cmd }

func (sentOnce) NoRetry() bool { return true }

// verdict sorts one command's error. Any refusal but a full server's, such as a
// replica's or a loading server's, makes Redis unusable.
func verdict(err error) error {
	switch {
	case err == nil, errors.Is(err, redis.Nil):
		return nil
	case redis.IsOOMError(err), strings.Contains(err.Error(), "OOM command not allowed"):
		return tier.ErrNoRoom
	}
	if text, _, quotesValue := strings.Cut(err.Error(), ", with args"); quotesValue {
		return errors.New(text)
	}
	return err
}

// within runs do with a deadline. A go-redis client ignores deadlines unless it
// was told otherwise, so a borrowed one is left to finish by itself.
func (s *Store) within(ctx context.Context, timeout time.Duration, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if !s.cfg.Borrowed {
		return do(ctx)
	}
	result := make(chan error, 1)
	go func() { result <- do(ctx) }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// probe writes from a script, as a replica or a user without that right would pass a ping.
func (s *Store) probe(ctx context.Context) error {
	return s.within(ctx, s.cfg.Timeout, func(ctx context.Context) error {
		if cluster, ok := s.cfg.Client.(*redis.ClusterClient); ok {
			err := eachPrimary(ctx, cluster, func(ctx context.Context, c *redis.Client) error { return c.Ping(ctx).Err() })
			if err != nil {
				return err
			}
		}
		return s.cfg.Client.Eval(ctx, "return redis.call('del', KEYS[1])", []string{s.prefix}).Err()
	})
}

// eachPrimary reloads the slot map, so that it follows a failover, and visits the
// servers that hold slots. ForEachMaster alone also visits a dead primary that has
// been replaced, for as long as the cluster remembers it.
func eachPrimary(ctx context.Context, cluster *redis.ClusterClient, visit func(context.Context, *redis.Client) error) error {
	if err := cluster.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil }); err != nil {
		return err
	}
	var (
		seen   = make(map[*redis.Client]bool)
		visits errgroup.Group
	)
	for i := range hashSlots {
		// These two-byte keys hash to every slot, and the look-up is local.
		primary, err := cluster.MasterForKey(ctx, string([]byte{byte(i >> 8), byte(i)}))
		if err != nil {
			return errors.Join(err, visits.Wait())
		}
		if !seen[primary] {
			seen[primary] = true
			visits.Go(func() error { return visit(ctx, primary) })
		}
	}
	return visits.Wait()
}

// Command builds a command for Do.
func Command(args ...any) *redis.Cmd { return redis.NewCmd(context.Background(), args...) }
