package failover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/cespare/xxhash/v2"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/spool"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

const (
	// A healing's position counts the parts of the rings' keys, and then those of the keys that only Redis has.
	redisKeysAt = spool.Parts
	// unfinishedAt means that it has done all it can, but for a source that is down or cannot list its keys.
	unfinishedAt = 2 * spool.Parts
	// fullAfter is how many evictions show that a node has no room for the colder keys that only Redis has.
	fullAfter = 100
)

var errTargetChanged = errors.New("its target has restarted or been flushed")

// A healing is one sweep, for all the servers of a tier that need one.
type healing struct {
	*healer
	target Source
	needs  []need
	down   []*replica // the sources that it goes without

	sweep     sweep
	report    SyncReport
	unlisted  bool                // some source could not list its keys
	evictions map[*replica]uint64 // of the rings' nodes, when the turn of Redis's keys came; nil until then
	announced time.Time
	lacking   sync.Map // the backups that lack something which a master has been given from Redis
}

// id is the same in every client that would run the same sweep.
func (j *healing) id() uint64 {
	var text string
	if runs := j.needs[0].runs; runs != nil {
		text = fmt.Sprint(runs.current.Load())
	}
	for _, n := range j.needs {
		var newest int64
		for _, e := range slices.Concat(n.overflows, n.refills) {
			newest = max(newest, cmp.Or(e.Version(), e.At().UnixNano()))
		}
		text += fmt.Sprintln(n.name, n.id.Incarnation, n.corrects, newest)
	}
	for _, m := range j.down {
		text += m.name
	}
	return xxhash.Sum64String(text) | 1
}

func (j *healing) describe() string {
	var words []string
	for _, n := range j.needs {
		words = append(words, map[bool]string{false: "refilling ", true: "correcting "}[n.corrects]+n.name)
	}
	return strings.Join(words, ", ")
}

func (j *healing) needOf(m *replica) *need {
	if i := slices.IndexFunc(j.needs, func(n need) bool { return n.replica == m }); i >= 0 {
		return &j.needs[i]
	}
	return nil
}

func (j *healing) run(ctx context.Context, lease *sweepLease) (err error) {
	var (
		record journal.Process
		runs   []uint64
	)
	if j.target == Redis {
		if record, runs, err = j.readRuns(ctx, j.needs[0].replica); err != nil {
			return err
		}
		if known := j.needs[0].runs.current.Load(); known != nil && !slices.Equal(*known, runs) {
			j.needs[0].runs.sawOther.Store(true)
			return errTargetChanged
		}
	}
	first, err := j.resume(lease, j.id())
	if err != nil {
		return err
	}
	if j.unlisted = first == unfinishedAt && len(j.down) == 0; first < unfinishedAt {
		began := time.Now()
		j.cfg.Logger.InfoContext(ctx, "twinring: a sweep has started", "sweep", j.describe(), "resumed", first > 0)
		if err := j.walk(ctx, lease, first); err != nil {
			return err
		}
		j.cfg.Logger.InfoContext(ctx, "twinring: a sweep has ended", "sweep", j.describe(), "keys", lease.progress().Done, "changed", j.report.Copied, "took", time.Since(began))
	}
	if j.target == Redis && j.needs[0].isSuspectRedis() {
		if err := j.believeRuns(ctx, j.needs[0].replica, record, runs); err != nil {
			return err
		}
	}
	defer j.surveyor.request()
	for _, n := range j.needs {
		err = errors.Join(err, j.finish(ctx, lease, n))
	}
	return err
}

// resume returns the position at which this sweep was left, by any client.
func (j *healing) resume(lease *sweepLease, id uint64) (int, error) {
	lease.update(func(state *journal.Lease) {
		state.Progress, state.Checkpoint = journal.Progress{What: j.describe()}, journal.Checkpoint{Name: j.target.String()}
	})
	last, err := lease.renew()
	if !lease.shared {
		last = j.kept[j.target]
	}
	if last.Job != id {
		last = journal.Checkpoint{Job: id}
	}
	j.kept[j.target] = journal.Checkpoint{Name: j.target.String(), Job: id, Position: last.Position}
	return last.Position, err
}

func (j *healing) reach(lease *sweepLease, position int) {
	j.kept[j.target].Position = position
	lease.update(func(state *journal.Lease) { state.Checkpoint = j.kept[j.target] })
}

// walk deals with the keys that the rings have, and then with those that only Redis has.
func (j *healing) walk(ctx context.Context, lease *sweepLease, first int) error {
	j.sweep = sweep{pool: j.pool, lease: lease, wants: j.wants, visit: j.visit, rate: healRate * min(len(j.needs), healRateServers)}
	if slices.ContainsFunc(j.needs, func(n need) bool { return n.corrects }) {
		j.sweep.waits = j.fastWrite
	}
	if err := j.mayGoOn(ctx); err != nil {
		return err
	}
	keys, inRedis := new(spool.Spool), new(spool.Spool)
	defer keys.Close()
	defer inRedis.Close()
	for _, m := range j.replicas() {
		if n := j.needOf(m); n != nil && n.corrects || m.can.decide && m.tier != j.target {
			if err := j.list(ctx, m, keys); err != nil {
				return err
			}
		}
	}
	if err := j.sweep.walk(ctx, keys, nil, first, func(part int) { j.reach(lease, part) }); err != nil {
		return err
	}
	// A master's miss is final, so a backup has no use for what only Redis has, unless a master has lost it too.
	redis := j.replicasOf(Redis)
	if len(redis) == 0 || j.target == Redis || j.target == Backup && !slices.ContainsFunc(j.replicasOf(Master), j.cannotTellMisses) {
		return nil
	}
	if err := j.list(ctx, redis[0], inRedis); err != nil {
		return err
	}
	j.evictions = evictionsOf(ctx, slices.Concat(j.replicasOf(Master), j.replicasOf(Backup)))
	return j.sweep.walk(ctx, inRedis, keys, max(first-redisKeysAt, 0), func(part int) { j.reach(lease, redisKeysAt+part) })
}

func (j *healing) cannotTellMisses(m *replica) bool { return m.warming() || isMasterAndOut(m) }

// list passes over a source that cannot be used, but fails for a target.
func (j *healing) list(ctx context.Context, m *replica, keys *spool.Spool) error {
	isSource := j.needOf(m) == nil
	if isSource && j.goesWithout(m) {
		return nil
	}
	id, err := m.Identity(), ring.ErrNoListing
	if !j.cannotList(m) {
		err = j.sweep.list(ctx, m, keys)
	}
	if errors.Is(err, ring.ErrNoListing) {
		if m.can.decide { // Redis has no identity, and may have refused for a passing reason
			j.unlistable.Store(id, true)
		}
		if isSource {
			j.unlisted = true
			return nil
		}
	}
	return err
}

// goesWithout is true of a source that is down for good, and of one that awaits a sweep or a flush itself.
func (j *healing) goesWithout(m *replica) bool {
	return slices.Contains(j.down, m) || m.needsFlush() || m.isSuspectRedis()
}

// wants leaves a key alone unless every live client writes it to some other tier.
func (j *healing) wants(rt *route) bool {
	to, _ := rt.in(j.target)
	n, fleet := j.needOf(to), j.fleet.Load()
	return n != nil && (n.corrects || fleet.writes(rt.key, j.target)) &&
		slices.ContainsFunc(rt.replicas(), func(m *replica) bool { return m != to && fleet.writes(rt.key, m.tier) })
}

// mayGoOn says why the sweep has to stop. It waits while callers need a server's link.
func (j *healing) mayGoOn(ctx context.Context) error {
	if time.Since(j.announced) > renewSweepEvery*j.cfg.Timeout {
		if err := j.announce(ctx, nil); err != nil {
			return err
		}
		j.announced = time.Now()
	}
	for slices.ContainsFunc(j.replicas(), (*replica).isBacklogged) && tier.Sleep(ctx, j.cfg.Timeout) {
		continue
	}
	if slices.ContainsFunc(j.needs, func(n need) bool { return n.Identity() != n.id }) {
		return errTargetChanged
	}
	return j.fleet.Load().obstacle(j.waiters.Load() > 0)
}

func (j *healing) visit(ctx context.Context, keys []string) (failed []string, err error) {
	if err := j.mayGoOn(ctx); err != nil {
		return nil, backoff.Permanent(err)
	}
	j.surveyor.catchUp(ctx)
	transfers := j.transfersTo(j.target, keys, j.restore)
	if j.evictions != nil {
		var targets []*replica
		for _, n := range j.needs {
			targets = append(targets, n.replica)
		}
		now := evictionsOf(ctx, targets)
		transfers = slices.DeleteFunc(transfers, func(t transfer) bool { return now[t.to] > j.evictions[t.to]+fullAfter })
	}
	return j.reconciler.sweepKeys(ctx, transfers, j.sweep.waits > 0 && j.evictions == nil, &j.report)
}

// finish tells the pool that a server can be believed. If a source was missing, it stays owed a
// refill: until that source is back or, if it cannot list its keys, for as long as reads can refill it.
func (j *healing) finish(ctx context.Context, lease *sweepLease, n need) error {
	if n.Identity() != n.id {
		return errTargetChanged
	}
	switch {
	case n.corrects && len(j.down) > 0:
		n.oweRefill()
	case len(j.down) > 0 || j.unlisted && !n.hasWarmed() && n.tier == Master:
		j.reach(lease, unfinishedAt)
		_, _ = lease.renew() // otherwise another client does it all again
	default:
		if !j.unlisted {
			if err := n.missed.SetFilled(ctx); err != nil {
				return err
			}
		}
		for _, e := range n.refills {
			n.replica.refills.Clear(e)
		}
	}
	for _, e := range n.overflows {
		n.missed.Clear(e)
	}
	return nil
}
