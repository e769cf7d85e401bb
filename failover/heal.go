package failover

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

const (
	// healRate is the pace, in keys a second, for each server that is being swept, up to healRateServers of them.
	healRate        = 2000
	healRateServers = 4
	// awaitSourceFor, in timeouts, is how long a sweep waits for a source that is down before it does what it can without.
	awaitSourceFor = 150
	// maxHealPause bounds the time between a client's attempts at a sweep that keeps failing.
	maxHealPause = time.Minute
)

// A healer sweeps the servers that have lost their items or cannot be believed. One client
// does so at a time, and one tier at a time, so that no copy is made from another that is not yet settled.
type healer struct {
	*pool
	surveyor   *surveyor
	reconciler *reconciler
	running    sync.WaitGroup
	busy       atomic.Bool
	unlistable sync.Map                   // the identities of the nodes that have refused to list their keys
	failure    atomic.Pointer[error]      // of the last attempt
	lease      atomic.Pointer[sweepLease] // of the attempt under way
	sweptStep  atomic.Uint64              // the last step of a move whose sweep this client has ended
	swept      func()                     // is called after that

	// Whoever has set busy uses these.
	notBefore time.Time
	triedStep uint64 // the last step of a move that was attempted; a later one ignores notBefore
	failures  int
	kept      map[string]journal.Checkpoint // the last that this client has known, by name
}

// A need is why one server has to be swept.
type need struct {
	*replica
	id *ring.Identity
	// corrects means that its items cannot be believed. Otherwise it only lacks some.
	corrects           bool
	overflows, refills []journal.Entry
}

// hasWarmed reports whether reads have had all their time to refill the server.
func (n need) hasWarmed() bool {
	return !slices.ContainsFunc(n.refills, func(e journal.Entry) bool { return time.Since(e.Recorded()) < n.pool.cfg.WarmFor })
}

func (h *healer) cannotList(m *replica) bool {
	_, refused := h.unlistable.Load(m.Identity())
	return refused || m.Identity().Proxy
}

// needOf reports whether m needs a sweep, and is ready for one: no write that it missed can still land.
func (h *healer) needOf(m *replica) (need, bool) {
	n := need{replica: m, id: m.Identity(), overflows: m.missed.PendingFlushes(), refills: m.refills.PendingFlushes()}
	n.corrects = len(n.overflows) > 0 || m.isSuspectRedis()
	if !n.corrects && len(n.refills) == 0 {
		return n, false
	}
	isForReplay := func(e journal.Entry) bool { return e.Key == journal.Flush || h.endsByFlush(m, e) }
	isNew := func(e journal.Entry) bool {
		return time.Since(e.At()) <= h.lateWrite || e.Version() == 0 && h.journal.Shared()
	}
	status := m.Status()
	return n, status.Err == nil && time.Since(status.Since) > h.lateWrite && m.judged.Load() == n.id && m.isOnRecord(n.id) &&
		!slices.ContainsFunc(n.overflows, isForReplay) && !slices.ContainsFunc(slices.Concat(n.overflows, n.refills), isNew) &&
		(!n.corrects || !h.cannotList(m) && (m.tier != Redis || h.ringsAnswer()))
}

// ringsAnswer reports whether every key has a ring that can say what Redis should hold.
func (h *healer) ringsAnswer() bool {
	return h.canDoWithout(Master) || !slices.ContainsFunc(h.replicasOf(Master), isMasterAndOut)
}

// jobFor returns the sweep that a tier is ready for, or nil.
func (h *healer) jobFor(target Source) *healing {
	var needs []need
	pl := h.placement.Load()
	for _, m := range pl.replicas() {
		if m.tier != target {
			continue
		}
		if n, ready := h.needOf(m); ready {
			needs = append(needs, n)
		}
	}
	if len(needs) == 0 || !h.journal.Complete() {
		return nil
	}
	sources := slices.DeleteFunc(pl.serving(), func(m *replica) bool { return m.tier == target && !pl.hasStandbyIn(target) })
	if slices.ContainsFunc(sources, h.isWorthAwaiting) {
		return nil
	}
	job := &healing{healer: h, placed: pl, target: target, needs: needs, down: slices.DeleteFunc(sources, func(m *replica) bool { return !m.isDown() })}
	if last := h.kept[job.name()]; last.Position == unfinishedAt && last.Job == job.id() && (len(job.down) > 0 || !slices.ContainsFunc(needs, need.hasWarmed)) {
		return nil // all that can be done has been
	}
	return job
}

// isWorthAwaiting is true of a source that may soon be back. Without Redis it is also true of one that has just come
// back, since only their writers know which writes it has missed, and they need time to repair those.
func (h *healer) isWorthAwaiting(source *replica) bool {
	status := source.Status()
	if status.Err != nil {
		return time.Since(status.Since) < awaitSourceFor*h.cfg.Timeout
	}
	return !h.journal.Shared() && status.Returned && time.Since(status.Since) < 3*h.lateWrite
}

// start begins to sweep, if that is needed and no other attempt is under way or has just been made.
func (h *healer) start(ctx context.Context) {
	if h.cfg.Observer || h.cfg.Operator && h.waiters.Load() == 0 || !h.sweepsRun() || ctx.Err() != nil || h.busy.Swap(true) {
		return
	}
	step := h.dueSweep(h.placement.Load())
	if step <= h.triedStep && time.Now().Before(h.notBefore) || step == 0 && h.jobFor(Master) == nil && h.jobFor(Backup) == nil && h.jobFor(Redis) == nil {
		h.busy.Store(false)
		return
	}
	h.triedStep = max(h.triedStep, step)
	h.running.Go(func() {
		defer h.busy.Store(false)
		lease := h.newLease("heal", "about to start")
		h.lease.Store(lease)
		defer h.lease.Store(nil)
		err := lease.during(ctx, func(ctx context.Context) error { return h.healAll(ctx, lease) })
		pause := sweepLeaseLife * h.cfg.Timeout
		if err == nil || errors.Is(err, errLeaseHeld) || errors.Is(err, errMoved) || ctx.Err() != nil {
			h.failures = 0
			h.failure.Store(nil)
		} else {
			h.cfg.Logger.WarnContext(ctx, "twinring: a sweep has stopped, and will go on later", "sweep", lease.progress().What, "cause", err)
			pause, h.failures = min(pause<<min(h.failures, 10), maxHealPause), h.failures+1
			h.failure.Store(&err)
		}
		h.notBefore = time.Now().Add(pause/2 + rand.N(pause/2+1))
	})
}

func (h *healer) healAll(ctx context.Context, lease *sweepLease) error {
	if err := h.surveyor.awaitSurvey(ctx); err != nil { // the lease's last holder may have done the work
		return err
	}
	var failure error
	for target := Master; target <= Redis; target++ {
		job := h.jobFor(target)
		if job == nil {
			continue
		}
		err := job.run(ctx, lease)
		failure = cmp.Or(failure, err)
		if job.report.Copied > 0 {
			job.awaitSecondLooks(ctx) // before the copies are sources themselves
		}
	}
	return cmp.Or(h.sweepForMove(ctx, lease), failure)
}

// yieldToCallers waits while they need a server's link. A move may be what relieves that, so it is only slowed down.
func (h *healer) yieldToCallers(ctx context.Context) {
	for began := time.Now(); slices.ContainsFunc(h.replicas(), (*replica).isBacklogged) && tier.Sleep(ctx, h.cfg.Timeout); {
		if h.placement.Load().phase() != journal.Stable && time.Since(began) > h.lateWrite {
			return
		}
	}
}
