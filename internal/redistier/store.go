// Package redistier keeps the long-lived copy of each item in Redis. Concurrent
// calls share a pipeline, and no round trip lasts longer than the timeout.
package redistier

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/latency"
	"github.com/twinring/twinring/internal/redisinfo"
	"github.com/twinring/twinring/internal/redisscript"
	"github.com/twinring/twinring/internal/spare"
	"github.com/twinring/twinring/internal/tier"
)

var (
	// ErrMoving means that a Cluster refused a command for a whole timeout, because its keys were being
	// moved to another server. That is no fault of Redis's, which stays in use.
	ErrMoving = errors.New("the keys' slot is moving to another server of the Cluster")
	// ErrRefused means that Redis answered a command with an error. It stays in use if it takes others.
	ErrRefused = errors.New("redis refused a command")
)

// Config describes a Store.
type Config struct {
	Client redis.UniversalClient
	// Borrowed means that Client is the user's. It is not closed, and is not
	// relied on to keep a deadline.
	Borrowed  bool
	Namespace string
	Timeout   time.Duration
	// Dispensable, if not nil, reports whether other tiers can stand in for Redis. Only then is it held out for flapping.
	Dispensable func() bool
}

// A Store is one namespace of one Redis.
type Store struct {
	cfg     Config
	prefix  string
	changes chan<- struct{}

	// first is the only shard, unless Redis is a Cluster. Then it stands for all of them until they are known.
	first   *shard
	cluster *cluster // nil for any other Redis

	clock      redisinfo.Clock
	scripts    redisscript.Sender
	roundTrips latency.Meter
	skipped    atomic.Uint64
	refusal    atomic.Pointer[tier.Status] // the latest
	sparePuts  spare.Pool[put]
}

// New returns a store without contacting Redis. Whenever Redis goes down or comes
// back, that is signalled on changes if there is room.
func New(cfg Config, changes chan<- struct{}) *Store {
	s := &Store{cfg: cfg, prefix: cfg.Namespace + ":v:", changes: changes}
	if client, ok := cfg.Client.(*redis.ClusterClient); ok {
		s.cluster = &cluster{store: s, client: client}
	}
	s.first = newShard(s, "", s.prefix)
	return s
}

// Namespace starts every key that belongs to this pool.
func (s *Store) Namespace() string { return s.cfg.Namespace }

// Timeout is that of a round trip.
func (s *Store) Timeout() time.Duration { return s.cfg.Timeout }

// Status says whether Redis is up, and since when. A Cluster is up while any of
// its shards is, and has a new status whenever one of them returns.
func (s *Store) Status() *tier.Status {
	if s.cluster != nil {
		return s.cluster.status()
	}
	return s.first.health.Status()
}

// StatusAt is Status, unless the shard that holds this Redis key is down.
func (s *Store) StatusAt(key string) *tier.Status { return s.statusWith(s.shardAt(key)) }

// StatusOf is StatusAt for a cache key.
func (s *Store) StatusOf(key string) *tier.Status { return s.statusWith(s.shardOf(key)) }

func (s *Store) statusWith(sh *shard) *tier.Status {
	if status := sh.health.Status(); status.Err != nil {
		return status
	}
	return s.Status()
}

// refusalLasts, in timeouts, is how long a refusal is reported for.
const refusalLasts = 150

// PartialFault says why some keys fail though Redis is up, or returns nil.
func (s *Store) PartialFault() error {
	for _, sh := range s.shards() {
		if err := sh.health.Status().Err; err != nil {
			return err
		}
	}
	if refusal := s.refusal.Load(); refusal != nil && time.Since(refusal.Since) < refusalLasts*s.cfg.Timeout {
		return refusal.Err
	}
	return nil
}

// RoundTrips measures how long Redis takes to answer small calls.
func (s *Store) RoundTrips() *latency.Meter { return &s.roundTrips }

// Skipped counts the calls that gave up waiting for their turn.
func (s *Store) Skipped() uint64 { return s.skipped.Load() }

// Queued is the number of calls that have yet to be sent.
func (s *Store) Queued() (n int) {
	for _, sh := range s.shards() {
		n += sh.small.Len() + sh.large.Len()
	}
	return n
}

// Now is the time by Redis's clock, for scripts.
func (s *Store) Now() time.Time { return s.clock.Now() }

// ProbeAt probes the shard that holds key now, if it is down.
func (s *Store) ProbeAt(ctx context.Context, key string) { s.shardAt(key).health.ProbeNow(ctx) }

// Ping returns nil if every shard answers.
func (s *Store) Ping(ctx context.Context) error {
	s.shardAt(s.prefix) // which finds a Cluster's shards
	shards := s.shards()
	errs := make([]error, len(shards))
	batch.Each(len(shards), func(i int) {
		errs[i] = shards[i].do(ctx, newCall(0, nil, Command("exists", shards[i].spareKey())))
	})
	return cmp.Or(errs...)
}

// Abandon takes Redis out for good, so that the calls queued for it fail at once.
func (s *Store) Abandon() {
	for _, sh := range s.endShards() {
		sh.health.Abandon(batch.ErrClosed)
	}
}

// Close finishes the calls in flight.
func (s *Store) Close() error {
	for _, sh := range s.endShards() {
		sh.close()
	}
	if s.cfg.Borrowed {
		return nil
	}
	return s.cfg.Client.Close()
}

func (s *Store) shardAt(key string) *shard {
	if s.cluster != nil {
		return s.cluster.shardAt(key)
	}
	return s.first
}

// shardOf is shardAt for a cache key.
func (s *Store) shardOf(key string) *shard {
	if s.cluster != nil {
		return s.cluster.shardAt(s.prefix + key)
	}
	return s.first
}

// shards returns those that are in use.
func (s *Store) shards() []*shard {
	if s.cluster != nil {
		return s.cluster.shards()
	}
	return []*shard{s.first}
}

// endShards returns all that there have been, and lets there be no more.
func (s *Store) endShards() []*shard {
	if s.cluster != nil {
		return append(s.cluster.end(), s.first)
	}
	return []*shard{s.first}
}

func (s *Store) healthChanged(now *tier.Status) {
	if s.cluster != nil && now.Err == nil {
		s.cluster.noteReturn()
	}
	tier.Signal(s.changes)
}

// Do sends commands that carry size bytes to the shard that holds key, and returns once they
// have their replies or cannot have them. After an error they must not be looked at.
func (s *Store) Do(ctx context.Context, key string, size int, commands ...*redis.Cmd) error {
	return s.shardAt(key).do(ctx, newCall(size, nil, commands...))
}

// DoNow is Do past the queue, for commands that must not wait behind this process's own writes. It
// then asks the same server for these sections of INFO, and sets the clock when that is due.
func (s *Store) DoNow(ctx context.Context, key string, sections []string, commands ...*redis.Cmd) (Info, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c, info := newCall(0, nil, commands...), make(Info, len(sections))
	for i, section := range sections {
		info[i] = redis.NewStringCmd(ctx, "info", section)
		c.questions = append(c.questions, info[i])
	}
	now, due := redisinfo.Question(), s.clock.Due()
	if c.key = key; due {
		c.questions = append(c.questions, now)
	}
	if s.shardAt(key).runAndMeasure([]*call{c}); c.err != nil {
		return nil, c.err
	}
	if due {
		s.clock.Set(now)
	}
	return info, nil
}

// Info is the replies to some sections of INFO.
type Info []*redis.StringCmd

// Field returns "" if Redis did not say.
func (info Info) Field(name string) string {
	for _, section := range info {
		if value := redisinfo.Field(section, name); value != "" {
			return value
		}
	}
	return ""
}

// Command builds a command for Do. An EVAL is sent by its script's hash.
func Command(args ...any) *redis.Cmd { return redis.NewCmd(context.Background(), args...) }
