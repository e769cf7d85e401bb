package failover

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// A pool is the servers as this process sees them. Every part of a chain works on it.
type pool struct {
	cfg Config
	// fastWrite is the longest that a fast write takes, from its start until every tier
	// has it or is journalled. Copiers wait that long, and a slower write confirms itself.
	fastWrite time.Duration
	// lateWrite is how long after a server's return an unanswered write may still land there.
	lateWrite time.Duration

	placement atomic.Pointer[placement]
	redis     *redistier.Store // nil if there is none
	// registration is nil unless the lists are shared.
	registration *registration
	journal      *journal.Journal
	locks        *keyLocks
	changes      chan struct{} // signalled when a server goes down or comes back
	fleet        atomic.Pointer[fleet]
	waiters      atomic.Int32 // callers of [Chain.AwaitWhole], for whom sweeps are not unasked

	writes   batch.InFlight
	detached batch.Workers
}

func newPool(cfg Config) *pool {
	p := &pool{
		cfg:       cfg,
		fastWrite: cfg.Timeout * 3 / 2,
		lateWrite: cfg.Timeout * 5,
		locks:     newKeyLocks(),
		changes:   make(chan struct{}, 1),
	}
	var redis *redistier.Store
	if cfg.Redis != nil {
		redisConfig := *cfg.Redis
		redisConfig.Dispensable = func() bool { return p.canDoWithout(Redis) }
		redis = redistier.New(redisConfig, p.changes)
	}
	p.redis = redis
	limits := journal.Limits{Entries: cfg.JournalLimit, Bytes: cfg.JournalBytes}
	p.journal = journal.New(redis, limits, p.lateWrite)
	if cfg.sharesLists() {
		p.registration = newRegistration(limits)
	}
	p.fleet.Store(&fleet{known: redis == nil})
	tiers := []tierServers{{source: Master, serving: p.openRing(Master, cfg.Master, nil)}}
	if cfg.Backup != nil {
		tiers = append(tiers, tierServers{source: Backup, serving: p.openRing(Backup, *cfg.Backup, nil)})
	}
	if cfg.Membership != nil {
		for i := range tiers {
			tiers[i].serving.list = cfg.Membership.Started.of(tiers[i].source)
		}
	}
	if cfg.Redis != nil {
		tiers = append(tiers, tierServers{source: Redis, serving: p.openRedis(redis)})
	}
	p.place(placement{tiers: tiers})
	return p
}

// openRing reuses those of the open replicas that are in the ring.
func (p *pool) openRing(source Source, cfg ring.Config, open []*replica) serverSet {
	cfg.Dispensable, cfg.Keep = func() bool { return p.canDoWithout(source) }, nodesOf(open)
	r := ring.New(cfg, p.changes)
	s := serverSet{home: r.Home}
	for _, node := range r.Nodes() {
		if i := slices.IndexFunc(open, func(m *replica) bool { return m.node() == node }); i >= 0 {
			s.replicas = append(s.replicas, open[i])
		} else {
			s.replicas = append(s.replicas, p.newReplica(newMemcachedStore(node), node.Name(), source))
		}
	}
	return s
}

func (p *pool) openRedis(redis *redistier.Store) serverSet {
	store := redisStore{redis, new(redisRuns)}
	only := p.newReplica(store, "redis", Redis)
	store.runs.replica, only.runs = only, store.runs
	return serverSet{replicas: []*replica{only}, home: func(string) int { return 0 }}
}

// canDoWithout reports whether every call can be served without one tier: the other rings must have every key, and be whole.
func (p *pool) canDoWithout(source Source) bool {
	others := slices.DeleteFunc(p.serving(), func(m *replica) bool { return m.tier == source || !m.can.decide })
	return len(others) > 0 && (source != Master || !p.cfg.NoBackupRule) &&
		!slices.ContainsFunc(others, func(m *replica) bool { return m.isDown() || m.needsFlush() })
}

func (p *pool) close() (err error) {
	p.detached.Close()
	p.journal.Close()
	for _, m := range p.replicas() {
		err = errors.Join(err, m.close())
	}
	return err
}

// mayLandLate reports whether e's write could still reach m at that time. One that was sent
// and not answered can land after a good probe, so its key stays bypassed for a while longer.
func (p *pool) mayLandLate(m *replica, e journal.Entry, at time.Time) bool {
	return e.Unanswered() && min(at.Sub(e.At()), at.Sub(m.Status().Since)) <= p.lateWrite
}

// mayBePartial reports whether e's write may have missed the other ring too, without
// this process being able to tell. Its key stays bypassed, as a repair could do this:
//
//  1. Z's write misses both rings. We learn of the backup's entry, and lose Redis.
//  2. We take the master for clean, and copy its old value to the backup.
//  3. Z, which has dealt with the backup, repairs the master from it.
func (p *pool) mayBePartial(e journal.Entry) bool {
	return e.Foreign() && !e.NeedsFlush() && !p.journal.Complete()
}

// detach runs work to its end even if ctx ends first, since a write that stopped
// halfway would leave the tiers apart. After an error, work may still be running.
func (p *pool) detach(ctx context.Context, work func()) error {
	if err := ctx.Err(); err != nil {
		return tier.Unavailable(err)
	}
	if !p.writes.Begin() {
		return tier.Unavailable(batch.ErrClosed)
	}
	if ctx.Done() == nil {
		defer p.writes.End()
		work()
		return nil
	}
	done := make(chan struct{})
	err := p.detached.Go(ctx, func() {
		defer p.writes.End()
		work()
		close(done)
	})
	if err != nil {
		p.writes.End()
		return tier.Unavailable(err)
	}
	if err := tier.Await(ctx, done); err != nil {
		return tier.OutcomeUnknown(err)
	}
	return nil
}
