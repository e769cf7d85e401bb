package failover

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/ring"
)

// Redis holds the record of the runs under which it was last swept. A snapshot or a replica
// carries that record into another run, and an empty Redis has none. Each read learns which
// run answered it, since go-redis replaces a dead connection without a word.

var errRecordChanged = errors.New("the record of Redis's runs has changed")

// redisRuns is what this process knows of the runs of Redis's shards.
type redisRuns struct {
	replica    *replica
	noIdentity ring.Identity
	current    atomic.Pointer[[]uint64] // as the vetter last found them
	due        atomic.Bool              // they or their record may have changed since

	asking singleflight.Group
	answer atomic.Pointer[runAnswer]
}

// A runAnswer is the record as it was read afresh for some runs. It counts until a survey finds a change.
type runAnswer struct {
	runs     []uint64
	record   journal.Process
	surveyed *journal.Process
}

// isFinal is false of no record, and of one that a client has only begun to make.
func isFinal(record *journal.Process) bool { return record.Address == 0 && record.Exists() }

func distrustsRun(record *journal.Process, run uint64) bool {
	return isFinal(record) && !believes(record, run)
}

// distrusts reports whether the records of that run are suspect. If the run is new to us, it
// asks Redis, which may have restarted empty since the last survey.
func (r *redisRuns) distrusts(run uint64) bool {
	surveyed := r.replica.record.Load()
	if run == 0 || believes(surveyed, run) {
		return false
	}
	for range 3 { // since a question that is under way may be about another run
		if a := r.answer.Load(); a != nil && a.surveyed == surveyed && slices.Contains(a.runs, run) {
			return distrustsRun(&a.record, run)
		}
		if _, err, _ := r.asking.Do("", func() (any, error) { return nil, r.ask(run, surveyed) }); err != nil {
			break
		}
	}
	return distrustsRun(surveyed, run)
}

func (r *redisRuns) ask(run uint64, surveyed *journal.Process) error {
	r.due.Store(true)
	record, err := r.replica.missed.AskProcess(context.Background())
	if err != nil {
		return err
	}
	next := &runAnswer{[]uint64{run}, record, surveyed}
	if last := r.answer.Load(); last != nil && last.surveyed == surveyed && last.record.Same(record) {
		next.runs = append(next.runs, last.runs...)
	}
	r.answer.Store(next)
	return nil
}

// isSuspectRedis reports whether m is a Redis, some shard of which has not been swept in its present run.
func (m *replica) isSuspectRedis() bool {
	if m.runs == nil || m.runs.current.Load() == nil {
		return false
	}
	record := m.record.Load()
	return slices.ContainsFunc(*m.runs.current.Load(), func(run uint64) bool { return distrustsRun(record, run) })
}

// readRuns reads the record, and then the runs. In that order a change to the record fails if Redis restarts before
// it is made. Where there is none, it first makes one that names no run, or this could happen:
//
//  1. We find no record, and the run R.
//  2. Redis restarts, empty.
//  3. There is still no record, so we put R on it, and Redis is suspect for no reason.
func (p *pool) readRuns(ctx context.Context, m *replica) (record journal.Process, runs []uint64, err error) {
	if record, err = m.missed.AskProcess(ctx); err == nil && !record.Exists() && !p.cfg.Observer {
		p.journal.Succeed(ctx, journal.Succession{List: m.missed, New: journal.Process{Address: rand.Uint64() | 1}})
		if record, err = m.missed.AskProcess(ctx); err == nil && !record.Exists() {
			err = errRecordChanged
		}
	}
	if err == nil {
		runs, err = p.redis.Runs(ctx)
	}
	return record, runs, err
}

func (p *pool) believeRuns(ctx context.Context, m *replica, old journal.Process, runs []uint64) error {
	if !p.journal.Succeed(ctx, journal.Succession{List: m.missed, Old: old, New: journal.Process{Believed: runs, Heard: p.redis.Now()}}) {
		return errRecordChanged
	}
	return nil
}

// vetRedis compares Redis's runs with its record. A run that has been replaced leaves the record at
// once, since after a second failover the first server would be believed with the second's data.
func (v *vetter) vetRedis(ctx context.Context, m *replica) error {
	record, runs, err := v.readRuns(ctx, m)
	if err != nil || len(runs) == 0 {
		return err
	}
	before := m.runs.current.Load()
	// If we first see Redis after it was down, a record that is younger than this client is our only sign of a restart.
	changed := before != nil && !slices.Equal(*before, runs) ||
		before == nil && m.Status().Returned && (!isFinal(&record) || v.localRecord(m, record).Heard.After(v.started))
	believed := slices.DeleteFunc(slices.Clone(runs), func(run uint64) bool { return distrustsRun(&record, run) })
	if changed && len(believed) == len(runs) && !v.cfg.Observer { // it has restarted empty, or has been swept since
		healing, err := v.journal.Healing(ctx)
		if err != nil {
			return err
		}
		if !healing.Filled(m.missed) {
			m.oweRefill()
		}
	}
	if replaced := len(believed) < min(len(runs), len(record.Believed)); !v.cfg.Observer && (replaced || !isFinal(&record)) {
		if err := v.believeRuns(ctx, m, record, believed); err != nil {
			return err
		}
	}
	if changed {
		v.redisChanged = time.Now()
	}
	v.noteRecord(m, record) // or the new runs would be held against the old record
	m.runs.current.Store(&runs)
	return nil
}
