package failover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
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
	placed *placement // when it began
	target Source
	needs  []need
	down   []*replica // the sources that it goes without
	// onlyStandby leaves alone the keys that a server is read for. It is for the copy of a move.
	onlyStandby bool

	sweep     sweep
	report    SyncReport
	unlisted  bool                // some source could not list its keys
	evictions map[*replica]uint64 // of the rings' nodes, when the turn of Redis's keys came; nil until then
	announced time.Time
	visited   time.Time   // when the last batch ended
	lacking   sync.Map    // the nodes that will still lack something which Redis has
	usedRedis atomic.Bool // as a source
}

// name is that of its checkpoint.
func (j *healing) name() string {
	if j.onlyStandby {
		return "move"
	}
	return j.target.String()
}

// id is the same in every client that would run the same sweep.
func (j *healing) id() uint64 {
	hash := xxhash.New()
	fmt.Fprint(hash, j.placed.homesID())
	if runs := j.needs[0].runs; runs != nil {
		fmt.Fprint(hash, runs.current.Load())
	}
	for _, n := range j.needs {
		var newest int64
		for _, e := range slices.Concat(n.overflows, n.refills) {
			newest = max(newest, cmp.Or(e.Version(), e.At().UnixNano()))
		}
		fmt.Fprintln(hash, n.name, n.id.Incarnation, n.corrects, newest)
	}
	for _, m := range j.down {
		fmt.Fprint(hash, m.name)
	}
	return hash.Sum64() | 1
}

func (j *healing) describe() string {
	if j.onlyStandby {
		return "copying to the " + j.target.String() + " ring's new list"
	}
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
			j.needs[0].runs.due.Store(true)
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
	if j.usedRedis.Load() { // a copy that is taken back at its second look must not leave a final miss, which would free a lock
		j.awaitSecondLooks(ctx)
	}
	defer j.surveyor.request()
	for _, n := range j.needs {
		err = errors.Join(err, j.finish(ctx, lease, n))
	}
	return err
}

func (j *healing) awaitSecondLooks(ctx context.Context) {
	tier.Sleep(ctx, time.Until(j.visited.Add(2*j.fastWrite)))
}

// resume returns the position at which this sweep was left, by any client.
func (j *healing) resume(lease *sweepLease, id uint64) (int, error) {
	lease.update(func(state *journal.Lease) {
		state.Progress, state.Checkpoint = journal.Progress{What: j.describe()}, journal.Checkpoint{Name: j.name()}
	})
	last, err := lease.renew()
	if !lease.shared {
		last = j.kept[j.name()]
	}
	if last.Job != id {
		last = journal.Checkpoint{Job: id}
	}
	j.kept[j.name()] = journal.Checkpoint{Name: j.name(), Job: id, Position: last.Position}
	return last.Position, err
}

func (j *healing) reach(lease *sweepLease, position int) {
	checkpoint := j.kept[j.name()]
	checkpoint.Position = position
	j.kept[j.name()] = checkpoint
	lease.update(func(state *journal.Lease) { state.Checkpoint = checkpoint })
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
	serving := j.placed.serving()
	for _, m := range j.placed.replicas() {
		isSource := m.can.decide && (m.tier != j.target || slices.Contains(serving, m) && j.placed.hasStandbyIn(j.target))
		if n := j.needOf(m); n != nil && n.corrects || isSource {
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
	if len(redis) == 0 || j.target == Redis || (j.target == Backup || j.onlyStandby) && !slices.ContainsFunc(j.replicasOf(Master), j.cannotTellMisses) {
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
	n := j.needOf(m)
	isSource := n == nil || !n.corrects
	if isSource && (j.goesWithout(m) || m.isDown() && !slices.Contains(j.placed.serving(), m)) {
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

func (j *healing) wants(rt *route) bool { return len(j.targetsOf(rt)) > 0 }

// targetsOf leaves out a home unless every live client writes the key to some other.
func (j *healing) targetsOf(rt *route) (targets []*replica) {
	fleet := j.fleet.Load()
	for _, to := range rt.written() {
		n := j.needOf(to)
		if n != nil && (to == rt.standby || !j.onlyStandby) && (n.corrects || fleet.writes(rt.key, j.target)) &&
			slices.ContainsFunc(rt.replicas(), func(m *replica) bool { return m != to && fleet.writes(rt.key, m.tier) }) {
			targets = append(targets, to)
		}
	}
	return targets
}

// mayGoOn says why the sweep has to stop. It waits while callers need a server's link.
func (j *healing) mayGoOn(ctx context.Context) error {
	if time.Since(j.announced) > renewSweepEvery*j.cfg.Timeout {
		if err := j.announce(ctx, nil); err != nil {
			return err
		}
		j.announced = time.Now()
	}
	if j.yieldToCallers(ctx); j.placed.homesID() != j.placement.Load().homesID() {
		return errMoved
	}
	if slices.ContainsFunc(j.needs, func(n need) bool { return n.Identity() != n.id }) {
		return errTargetChanged
	}
	return j.fleet.Load().obstacle(j.sweepsAreAsked())
}

func (j *healing) visit(ctx context.Context, keys []string) (failed []string, err error) {
	if err := j.mayGoOn(ctx); err != nil {
		return nil, backoff.Permanent(err)
	}
	j.surveyor.catchUp(ctx)
	var transfers []transfer
	for _, key := range keys {
		rt, _ := j.route(key)
		for _, to := range j.targetsOf(&rt) {
			transfers = append(transfers, transfer{key, to, j.restore})
		}
	}
	if j.evictions != nil {
		var targets []*replica
		for _, n := range j.needs {
			targets = append(targets, n.replica)
		}
		now := evictionsOf(ctx, targets)
		transfers = slices.DeleteFunc(transfers, func(t transfer) bool { return now[t.to] > j.evictions[t.to]+fullAfter })
	}
	failed, err = j.reconciler.sweepKeys(ctx, transfers, j.sweep.waits > 0 && j.evictions == nil, &j.report)
	j.visited = time.Now()
	return failed, err
}

// finish tells the pool that a server can be believed. If a source was missing, it stays owed a
// refill: until that source is back or, if it cannot list its keys, for as long as reads can refill it.
func (j *healing) finish(ctx context.Context, lease *sweepLease, n need) error {
	if n.Identity() != n.id {
		return errTargetChanged
	}
	switch {
	case j.onlyStandby:
		return j.finishCopy(ctx, n)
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
