package failover

import (
	"context"
	"hash/maphash"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

const (
	// A caller's read earns its mirror one credit. A bump costs bumpCost, and the reads of a copy cost
	// copyCost more, so that keeping warm adds at most a fifth to the reads.
	bumpCost  = 5
	copyCost  = 6 * bumpCost
	maxCredit = maxBumps * bumpCost
	// maxBumps is how many may wait for their turn.
	maxBumps = 4096
	// bumpsPerLife is how often a key is bumped in the time that its mirror keeps an unread item.
	bumpsPerLife = 3
	// askEvictionsEvery is in timeouts.
	askEvictionsEvery = 25

	// A client renews up to renewalBurst Redis copies at once, and then renewalRate a second. It leaves
	// that to others for its first renewAfter, so that a short job does not renew all that it reads.
	renewalBurst = 1024
	renewalRate  = 10
	renewAfter   = time.Minute
)

// warmth is a mirror's part of a keeper's state.
type warmth struct {
	every  atomic.Int64 // the time between two bumps of a key, or zero while the mirror evicts nothing
	credit atomic.Int64
	bumps  atomic.Uint64

	// Only [keeper.run] uses these.
	parts map[string]tier.Occupancy
	asked time.Time
}

// A bump is a read of one key from a mirror, on behalf of callers who read it from the master.
type bump struct {
	key    string
	mirror *replica
	renews bool // Redis is to keep its copy for another while
}

// A keeper keeps the keys that callers read in the mirrors. Those get writes but no reads, so they
// would evict, or let run out, exactly the keys that are read most and written least.
type keeper struct {
	*pool
	reconciler *reconciler
	queue      chan bump
	seed       maphash.Seed
	began      time.Time

	wasRead  atomic.Bool  // since evictions were last asked for
	evicting atomic.Bool  // some mirror is
	renewals atomic.Int64 // how many may be queued now
	age      atomic.Int64 // the time since began, as of the last tick
	// recent has, for some keys, the high half of a hash, and the age in timeouts at which the key was last
	// bumped. Forgetting one only costs a bump. It is nil until there is work.
	recent atomic.Pointer[[1 << 16]atomic.Uint64]
}

func newKeeper(p *pool, r *reconciler) *keeper {
	return &keeper{pool: p, reconciler: r, queue: make(chan bump, maxBumps), seed: maphash.MakeSeed(), began: time.Now()}
}

// noteReads never waits. While no mirror evicts and no renewal is allowed, it does nothing.
func (k *keeper) noteReads(readings ...*reading) {
	if !k.wasRead.Load() { // a load costs far less than a store that all callers share
		k.wasRead.Store(true)
	}
	renewing := k.renewals.Load() > 0
	if !renewing && !k.evicting.Load() {
		return
	}
	for _, r := range readings {
		for _, m := range r.replicas()[1:] {
			hit, every := r.Source == Master, time.Duration(m.warmth.every.Load())
			if every > 0 && m.warmth.credit.Add(1) >= bumpCost && hit && k.offer(bump{r.key, m, false}, every) {
				m.warmth.credit.Add(-bumpCost)
			}
			if renewing && hit && m.tier == Redis && time.Duration(k.age.Load()) >= min(renewAfter, r.rule.RedisTTL/4) &&
				k.offer(bump{r.key, m, true}, r.rule.RedisTTL/2) {
				renewing = k.renewals.Add(-1) > 0
			}
		}
	}
}

// offer queues b, unless the same was queued less than an interval ago, or there is no room.
func (k *keeper) offer(b bump, interval time.Duration) bool {
	recent := k.recent.Load()
	if recent == nil {
		k.recent.CompareAndSwap(nil, new([1 << 16]atomic.Uint64))
		recent = k.recent.Load()
	}
	hash, now := maphash.Comparable(k.seed, b), uint32(time.Duration(k.age.Load())/k.cfg.Timeout)
	slot := &recent[hash%uint64(len(recent))]
	last := slot.Load()
	if last>>32 == hash>>32 && time.Duration(now-uint32(last))*k.cfg.Timeout < interval ||
		len(k.queue) == cap(k.queue) || !slot.CompareAndSwap(last, hash>>32<<32|uint64(now)) {
		return false
	}
	b.key = strings.Clone(b.key) // it may be a slice of something much larger
	select {
	case k.queue <- b:
		return true
	default:
		return false
	}
}

func (k *keeper) run(ctx context.Context) {
	if k.hasOneTier() || k.cfg.Observer {
		return
	}
	shortest := 4 * renewAfter
	for _, rule := range k.cfg.Rules {
		shortest = min(shortest, rule.RedisTTL)
	}
	var asked time.Time
	var granted int64
	for tier.Sleep(ctx, k.cfg.Timeout/4) {
		age := time.Since(k.began)
		k.age.Store(int64(age))
		if earned := renewalBurst + int64(age.Seconds()*renewalRate); age >= shortest/4 && k.journal.Shared() {
			k.renewals.Store(min(k.renewals.Load()+earned-granted, renewalBurst))
			granted = earned
		}
		if time.Since(asked) > askEvictionsEvery*k.cfg.Timeout && k.wasRead.Swap(false) {
			asked = time.Now()
			k.askEvictions(ctx)
		}
		bumps := make([]bump, len(k.queue))
		for i := range bumps {
			bumps[i] = <-k.queue
		}
		k.bumpAll(ctx, bumps)
	}
}

// askEvictions works out how long each mirror keeps an item that nobody reads: the time that it
// would take, at its present rate, to evict all that the evicting parts of its memory hold.
func (k *keeper) askEvictions(ctx context.Context) {
	mirrors := slices.DeleteFunc(k.serving(), func(m *replica) bool { return m.tier == Master })
	batch.Each(len(mirrors), func(i int) {
		var parts map[string]tier.Occupancy
		if !mirrors[i].isDown() {
			parts, _ = mirrors[i].Occupancy(ctx) // one that does not say is not kept warm
		}
		w, items, evicted, every := &mirrors[i].warmth, uint64(0), uint64(0), 0.0
		for name, now := range parts {
			if before, known := w.parts[name]; known && now.Evicted > before.Evicted {
				items, evicted = items+now.Items, evicted+now.Evicted-before.Evicted
			}
		}
		if evicted > 0 {
			every = float64(time.Since(w.asked)) * float64(items) / float64(evicted) / bumpsPerLife
			every = min(max(every, float64(k.cfg.Timeout)), float64(24*time.Hour))
		}
		w.parts, w.asked = parts, time.Now()
		w.every.Store(int64(every))
		w.credit.Store(min(w.credit.Load(), maxCredit))
	})
	k.evicting.Store(slices.ContainsFunc(mirrors, func(m *replica) bool { return m.warmth.every.Load() > 0 }))
}

// bumpAll copies the keys that turn out to be missing. Nothing is retried, since callers will read a hot key again.
func (k *keeper) bumpAll(ctx context.Context, bumps []bump) {
	fleet := k.fleet.Load()
	bumps = slices.DeleteFunc(bumps, func(b bump) bool {
		return b.mirror.readable(b.key) != nil || b.mirror.isBacklogged() || !fleet.writes(b.key, b.mirror.tier)
	})
	if len(bumps) == 0 || !fleet.known || fleet.obstacle(false) != nil {
		return
	}
	transfers := make([]transfer, len(bumps))
	batch.Each(len(bumps), func(i int) {
		b := bumps[i]
		b.mirror.warmth.bumps.Add(1)
		if node, ok := b.mirror.store.(bumper); ok {
			found, reads, err := node.bump(b.key)
			if b.mirror.warmth.credit.Add(-bumpCost * int64(reads-1)); found || err != nil {
				return
			}
		}
		transfers[i] = transfer{b.key, b.mirror, k.keep(b)} // whose first look at a Redis copy is a bump
	})
	transfers = slices.DeleteFunc(transfers, func(t transfer) bool { return t.to == nil })
	_ = k.detach(context.WithoutCancel(ctx), func() { k.reconciler.reconcile(ctx, transfers, false, func(int, error) {}) })
}

// keep is the strategy of a keeper. A copy that differs from the master's item is left to run out.
func (k *keeper) keep(b bump) strategy {
	return func(rt *route, target snapshot) error {
		redis, canRenew := target.replica.store.(renewer)
		switch {
		case !k.journal.Complete():
			return errSkipped
		case !target.found || target.expired:
			if !b.renews {
				b.mirror.warmth.credit.Add(-copyCost)
			}
			return k.reconciler.addFrom(Master, false)(rt, target)
		case !b.renews || !canRenew || !target.expires.IsZero():
			return errPresent
		}
		if source, err := rt.master().inspectClean(rt.key); err != nil || !source.isValue() || !source.matches(&target) {
			return errSkipped
		}
		return redis.Renew(rt.key, target.stamp, rt.rule.RedisTTL)
	}
}
