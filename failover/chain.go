// Package failover chains the tiers: a master ring, a backup ring and Redis.
// Reads fall through them, writes fan out to them, and what one of them missed
// is repaired before it is read again. docs/architecture.md defines its terms.
//
// It serves package client, which is the one that programs should use.
package failover

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// Config describes a chain. Package client documents and checks each setting.
type Config struct {
	Master ring.Config
	Backup *ring.Config
	Redis  *redistier.Config
	// Membership is nil if the rings never change.
	Membership *Membership
	// NoBackupRule means that some rule keeps its keys out of the backup.
	NoBackupRule bool
	Rule         func(key string) *Rule
	// Rules has what Rule chooses from, by prefix, for telling other clients which tiers this one writes.
	Rules map[string]*Rule

	Timeout         time.Duration
	WarmFor         time.Duration
	JournalLimit    int
	JournalBytes    int64
	FlushOnOverflow bool
	LocalBytes      int64
	Observer        bool
	Operator        bool
	NoAutoSweep     bool
	// Layout describes the rings, for finding clients that disagree about them.
	Layout string
	Logger *slog.Logger
}

func (cfg *Config) sharesLists() bool { return cfg.Membership != nil && cfg.Redis != nil }

// A Rule says how some keys are kept.
type Rule struct {
	// Name labels the keys in a [VerifyReport].
	Name          string
	Backup, Redis bool
	RedisTTL      time.Duration
	// MaxStale is how long past its expiry a copy may be served. Negative is never.
	MaxStale time.Duration
	// LocalTTL is how long the local tier serves a value. Zero keeps it out.
	LocalTTL time.Duration
	// Hedge is how long a read waits for the master before it asks the backup too. Zero turns that off.
	Hedge time.Duration
	// ReadsExpiry has every read learn [Finding.Expires], which takes a meta command for each key.
	ReadsExpiry bool
	// Shared keeps markers out of the rings.
	Shared bool
}

// A Chain is the tiers of one pool. It is safe for concurrent use.
type Chain struct {
	// Each part uses only those above it.
	pool        *pool
	local       *local
	invalidator *invalidator
	surveyor    *surveyor
	reconciler  *reconciler
	settler     *settler
	replayer    *replayer
	healer      *healer
	member      *member // nil if the rings never change
	keeper      *keeper
	reader      *reader
	writer      *writer
	decider     *decider

	batchRoom *semaphore.Weighted // see [maxBatchedWrites]

	stop        context.CancelFunc
	stopExtras  context.CancelFunc // ends the work that no promise to a caller needs
	background  sync.WaitGroup
	closing     sync.Once
	closeBy     time.Time
	closeTimers []*time.Timer
}

// New returns a chain that knows which servers are up and what they have missed.
// Finding that out takes up to one timeout if some are frozen.
func New(cfg Config) *Chain {
	ctx, stop := context.WithCancel(context.Background())
	p := newPool(cfg)
	c := &Chain{pool: p, local: newLocal(cfg.LocalBytes), batchRoom: semaphore.NewWeighted(maxBatchedWrites), stop: stop}
	c.invalidator = newInvalidator(p, c.local)
	c.surveyor = newSurveyor(p)
	c.reconciler = newReconciler(p)
	c.settler = &settler{pool: p, reconciler: c.reconciler, queue: c.reconciler.unsettled, busy: make(map[task]int)}
	c.replayer = &replayer{pool: p, surveyor: c.surveyor, reconciler: c.reconciler}
	c.healer = &healer{pool: p, surveyor: c.surveyor, reconciler: c.reconciler, kept: make(map[string]journal.Checkpoint)}
	c.keeper = newKeeper(p, c.reconciler)
	c.reader = &reader{pool: p, surveyor: c.surveyor, reconciler: c.reconciler, keeper: c.keeper}
	c.writer = &writer{pool: p, reconciler: c.reconciler}
	c.decider = &decider{c.writer}

	if cfg.Membership != nil {
		c.member = newMember(p, c.surveyor, c.healer, c.settler.queue)
		c.surveyor.before, c.healer.swept = c.member.catchUp, func() { tier.Signal(c.member.wake) }
		c.member.begin(ctx)
		c.background.Go(func() { c.member.run(ctx) })
	}
	extras, stopExtras := context.WithCancel(ctx)
	c.stopExtras = stopExtras
	subscribing, tried := context.WithTimeout(ctx, cfg.Timeout)
	defer tried()
	if c.local.cache != nil && p.redis != nil && !cfg.Observer && !cfg.Operator {
		c.background.Go(func() { c.invalidator.listen(extras, tried) })
	} else {
		tried()
	}
	_ = c.Ping(ctx) // dead servers are no reason not to start
	c.surveyor.begin(ctx)
	<-subscribing.Done() // or the first copies would miss their messages
	c.background.Go(func() { c.invalidator.publishAsNeeded(ctx) })
	c.background.Go(func() { c.surveyor.watch(ctx) })
	c.background.Go(func() {
		c.surveyor.run(ctx, func(lastSurvey time.Time) {
			c.replayer.start(ctx, lastSurvey)
			c.healer.start(extras)
		})
	})
	c.background.Go(func() { c.surveyor.vetter.run(ctx) })
	c.background.Go(func() { c.settler.run(ctx) })
	c.background.Go(func() { p.renewCutOffFlags(ctx) })
	c.background.Go(func() { c.keeper.run(extras) })
	return c
}

// Closing gives up on the rings after this many timeouts, and on Redis after this
// many. The time between is for telling Redis what was left undone.
const (
	closeRingsAfter = 20
	closeRedisAfter = 25
)

// BeginClose starts the time that Close may take, for a caller with work of its own
// to end first. Once that has run out, every call to a server fails at once.
func (c *Chain) BeginClose() {
	c.closing.Do(func() {
		c.stopExtras()
		c.settler.queue.closing.Store(true)
		c.closeBy = time.Now().Add(closeRedisAfter * c.pool.cfg.Timeout)
		c.closeTimers = append(c.closeTimers, time.AfterFunc(closeRingsAfter*c.pool.cfg.Timeout, func() {
			for _, node := range nodesOf(c.pool.replicas()) {
				node.Abandon()
			}
		}))
		if redis := c.pool.redis; redis != nil {
			c.closeTimers = append(c.closeTimers, time.AfterFunc(time.Until(c.closeBy), redis.Abandon))
		}
	})
}

// Close waits for the writes in flight and settles them, hands the journal to
// Redis, and stops every goroutine. It takes at most 30 timeouts. Later calls fail
// as unavailable.
func (c *Chain) Close() error {
	c.BeginClose()
	if !c.pool.writes.Close() {
		return nil
	}
	for _, timer := range c.closeTimers {
		defer timer.Stop()
	}
	c.stop()
	c.background.Wait()
	c.replayer.running.Wait()
	c.healer.running.Wait()
	_ = c.invalidator.publish() // the last writes' keys

	ctx, cancel := context.WithDeadline(context.Background(), c.closeBy)
	defer cancel()
	c.surveyor.noteCall()
	c.surveyor.surveyAndVet(ctx)
	c.settler.drain(ctx)
	c.replayer.drain(ctx)
	c.settler.drain(ctx) // the copies that the replay added have a second look to come
	c.settler.handOver()
	c.replayer.warnOfUnshared()
	c.surveyor.vetter.pings.Wait()
	if c.local.clear(); c.member != nil {
		c.member.close(ctx)
	}
	return c.pool.close()
}
