// Package failover chains the tiers: a master ring, a backup ring and Redis.
// Reads fall through them, writes fan out to them, and what one of them missed
// is repaired before it is believed again.
//
// It serves package client, which is the one that programs should use.
package failover

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/internal/batch"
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
	Rule   func(key string) *Rule

	Timeout         time.Duration
	WarmFor         time.Duration
	JournalLimit    int
	FlushOnOverflow bool
	LocalBytes      int64
	Observer        bool
	// Layout describes the rings, for finding clients that disagree about them.
	Layout string
	Logger *slog.Logger
}

// A Rule says how some keys are kept.
type Rule struct {
	Backup, Redis bool
	RedisTTL      time.Duration
	// MaxStale is how long past its expiry a copy may be served. Negative is never.
	MaxStale time.Duration
	// LocalTTL is how long the local tier serves a value. Zero keeps it out.
	LocalTTL time.Duration
	// Shared keeps markers out of the rings.
	Shared bool
}

// A Chain is the tiers of one pool. It is safe for concurrent use.
type Chain struct {
	cfg Config
	// inFlight is the longest that a fast write takes, from its start until every tier
	// has it or is journalled. Copiers wait that long, and a slower write confirms itself.
	inFlight time.Duration
	// lateLanding is how long after a server's return an unanswered write may still run.
	lateLanding time.Duration

	rings   []memberRing
	redis   *member // nil without Redis
	store   *redistier.Store
	members []*member
	journal *journal.Journal
	local   *local

	turns    *turns
	settling *settleQueue

	surveyNow  chan struct{}
	lastSurvey atomic.Pointer[surveyMark]

	writes     batch.InFlight
	detached   *batch.Workers
	stop       context.CancelFunc
	stopped    <-chan struct{}
	background sync.WaitGroup

	closing       sync.Once
	closeBy       time.Time
	countdown     sync.WaitGroup
	stopCountdown context.CancelFunc
}

type memberRing struct {
	*ring.Ring
	members []*member
}

// New returns a chain that knows which servers are up and what they have missed.
// Finding that out takes up to one timeout if some are frozen.
func New(cfg Config) *Chain {
	c := &Chain{
		cfg:         cfg,
		inFlight:    cfg.Timeout * 3 / 2,
		lateLanding: cfg.Timeout * 5,
		local:       newLocal(cfg.LocalBytes),
		detached:    batch.NewWorkers(),
		turns:       newTurns(),
		settling:    newSettleQueue(),
		surveyNow:   make(chan struct{}, 1),
	}
	changes := make(chan struct{}, 1)
	if cfg.Redis != nil {
		c.store = redistier.New(*cfg.Redis, changes)
	}
	c.journal = journal.New(c.store, cfg.JournalLimit)
	c.addRing(Master, ring.New(cfg.Master, changes))
	if cfg.Backup != nil {
		c.addRing(Backup, ring.New(*cfg.Backup, changes))
	}
	if c.store != nil {
		c.redis = c.addMember(&member{name: "redis", tier: Redis, spell: c.store.Status})
	}

	ctx, stop := context.WithCancel(context.Background())
	c.stop, c.stopped = stop, ctx.Done()
	c.lastSurvey.Store(&surveyMark{time.Now(), make(chan struct{})})
	_ = c.Ping(ctx) // dead servers are no reason not to start
	c.survey(ctx)
	c.background.Go(func() { c.watch(ctx, changes) })
	c.background.Go(func() { c.keepSettling(ctx) })
	if !cfg.Observer {
		for _, m := range c.members {
			c.background.Go(func() { c.keepRepairing(ctx, m) })
		}
	}
	return c
}

func (c *Chain) addRing(source Source, r *ring.Ring) {
	added := memberRing{Ring: r}
	for _, node := range r.Nodes() {
		added.members = append(added.members, c.addMember(&member{name: node.Name(), tier: source, node: node, spell: node.Status}))
	}
	c.rings = append(c.rings, added)
}

func (c *Chain) addMember(m *member) *member {
	m.book = c.journal.Open(m.name, m.incarnation)
	m.checks = c.journal.Open(m.name+":checks", m.incarnation)
	m.warmFor = c.cfg.WarmFor
	m.surveyedAgain = make(chan struct{}, 1)
	c.members = append(c.members, m)
	return m
}

// detach runs work to its end even if ctx ends first, since a write that stopped
// halfway would leave the tiers apart. After an error, work may still be running.
func (c *Chain) detach(ctx context.Context, work func()) error {
	if err := ctx.Err(); err != nil {
		return tier.Unavailable(err)
	}
	if !c.writes.Begin() {
		return tier.Unavailable(batch.ErrClosed)
	}
	if ctx.Done() == nil {
		defer c.writes.End()
		work()
		return nil
	}
	done := make(chan struct{})
	err := c.detached.Go(ctx, func() {
		defer c.writes.End()
		work()
		close(done)
	})
	if err != nil {
		c.writes.End()
		return tier.Unavailable(err)
	}
	if err := tier.Await(ctx, done); err != nil {
		return tier.OutcomeUnknown(err)
	}
	return nil
}
