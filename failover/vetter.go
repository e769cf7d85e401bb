package failover

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/ring"
)

// maxFormer is how many replaced processes a record names. Older ones are told by their age.
const maxFormer = 3

// A vetter journals what a server's change of process calls for, a refill or a correction, and then puts
// the new process on record. It also announces this client. That can take a dozen round trips, so it has
// its own goroutine: surveys that waited for it would be overdue whenever a slow Redis came back.
type vetter struct {
	*pool
	surveyAgain func()
	wake        chan struct{}
	pings       sync.WaitGroup
	due         atomic.Bool // a survey has read the records since they were last vetted

	mu sync.Mutex // guards each replica's stored record

	// Surveys do not use these, so they need no lock.
	started      time.Time
	announcedAt  time.Time
	redisChanged time.Time // when its runs last did
}

func newVetter(p *pool, surveyAgain func()) *vetter {
	return &vetter{pool: p, surveyAgain: surveyAgain, wake: make(chan struct{}, 1), started: time.Now()}
}

// run works each time that it is woken.
func (v *vetter) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-v.wake:
			v.vetIfDue(ctx)
			v.announceIfDue(ctx)
		}
	}
}

// vetting is a replica's part of a vetter's state.
type vetting struct {
	stored  journal.Process // the record as Redis has it
	pinging atomic.Bool
	alive   atomic.Pointer[sighting]
}

// A sighting is a process that answered after a record had been read.
type sighting struct {
	id     *ring.Identity
	record journal.Process
}

// readRecords takes in those that the last survey found.
func (v *vetter) readRecords() {
	for _, m := range v.replicas() {
		if v.noteRecord(m, m.missed.Process()) && m.runs != nil {
			m.runs.due.Store(true)
		}
	}
}

func (v *vetter) noteRecord(m *replica, record journal.Process) (changed bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if changed = !record.Same(m.vetting.stored); changed {
		m.vetting.stored = record
		m.record.Store(v.localRecord(m, record))
	}
	return changed
}

func (v *vetter) recordOf(m *replica) journal.Process {
	v.mu.Lock()
	defer v.mu.Unlock()
	return m.vetting.stored
}

// localRecord ignores the record of another address, as a client with other lists makes.
func (v *vetter) localRecord(m *replica, record journal.Process) *journal.Process {
	if m.runs == nil && record.Address != addressOf(m) {
		return &journal.Process{}
	}
	record.Heard = record.Heard.Add(-v.journal.ClockLead())
	return &record
}

func addressOf(m *replica) uint64 { return xxhash.Sum64String(m.Addr()) }

func (v *vetter) vetIfDue(ctx context.Context) {
	if !v.due.Swap(false) || !v.journal.Reachable() {
		return
	}
	var adopted []journal.Succession
	var changed []*replica
	for _, m := range v.replicas() {
		id := m.Identity()
		if m.judged.Load() != id || m.isDown() {
			continue
		}
		m.refills.Share(ctx)
		switch record := v.recordOf(m); {
		case m.isOnRecord(id) || !record.Exists() && v.cfg.Observer:
		case !record.Exists():
			if m.replacesAnother(id) && m.refilled.Load() != id && m.refills.Depth() == 0 { // we may only just have learnt that
				m.oweRefill()
			}
			adopted = append(adopted, v.succession(m, id, record))
		case record.Address == addressOf(m) || len(v.fleet.Load().layouts) == 0:
			changed = append(changed, m)
		}
	}
	v.putOnRecord(ctx, adopted...)
	batch.Each(len(changed), func(i int) { v.judgeByRecord(ctx, changed[i]) })
	for _, m := range v.replicasOf(Redis) {
		if due := m.runs.due.Swap(false); (v.redis.MayHaveNewRun() || due) && v.vetRedis(ctx, m) != nil {
			m.runs.due.Store(true)
		}
	}
}

// judgeAlone acts on what this client has seen of a new process, which needs no Redis. It ends each survey.
func (v *vetter) judgeAlone(m *replica) {
	id, record := m.Identity(), m.record.Load()
	if m.judged.Load() != id && id.StartedBefore(id.FormerUsed) && id.Incarnation != 0 { // others may have been using it already, even if it is empty
		m.recentCopies.doubt()
	}
	switch {
	case m.judged.Load() == id || v.cfg.Observer:
	case m.distrustsAlone(id):
		m.distrust(id)
	case believes(record, id.Incarnation) && (len(record.Former) > 0 || m.refills.Depth() > 0): // the pool has noticed too
	case m.replacesAnother(id) && id.Incarnation != 0:
		m.oweRefill()
	}
	m.judged.Store(id)
}

// judgeByRecord is for a process that is not the one on record. That is not enough to go by:
//
//  1. We know the node as P, and make no call for a while.
//  2. The node restarts as Q, which Z puts on record.
//  3. We take P for a process that the name has come back to, and have Q swept.
//
// So it first has to answer a ping, in the background, which would show Q.
func (v *vetter) judgeByRecord(ctx context.Context, m *replica) {
	id, state, surveyed := m.judged.Load(), &m.vetting, v.recordOf(m)
	if seen := state.alive.Load(); seen == nil || seen.id != id || !seen.record.Same(surveyed) {
		if next := (&sighting{id, surveyed}); !state.pinging.Swap(true) {
			v.pings.Go(func() {
				defer state.pinging.Store(false)
				if m.ping(ctx) == nil {
					state.alive.Store(next)
					v.surveyAgain()
				}
			})
		}
		return
	}
	if v.cfg.Observer {
		return
	}
	state.alive.Store(nil)
	record, err := m.missed.AskProcess(ctx)
	if err != nil || !record.Same(surveyed) || m.Identity() != id {
		return
	}
	list, key := m.refills, journal.Refill
	switch {
	case believes(&record, id.Incarnation): // only its address is spelt differently
	case distrusts(v.localRecord(m, record), id):
		m.distrust(id)
		list, key = m.missed, journal.SuspectKey(id.Incarnation)
	default:
		m.oweRefill()
	}
	if e, listed := list.Lookup(key); !listed || e.Version() != 0 { // the record tells others that the entry is in Redis
		v.putOnRecord(ctx, v.succession(m, id, record))
	}
}

func (v *vetter) succession(m *replica, id *ring.Identity, old journal.Process) journal.Succession {
	next := journal.Process{Address: addressOf(m), Believed: []uint64{id.Incarnation}, Heard: m.LastHeard().Add(v.journal.ClockLead())}
	next.Former = slices.DeleteFunc(slices.Concat(old.Believed, old.Former), func(former uint64) bool { return former == id.Incarnation })
	next.Former = next.Former[:min(len(next.Former), maxFormer)]
	return journal.Succession{List: m.missed, Old: old, New: next}
}

func (v *vetter) putOnRecord(ctx context.Context, changes ...journal.Succession) {
	if len(changes) > 0 && v.journal.Succeed(ctx, changes...) {
		v.surveyAgain()
	}
}

// heardSince returns when each believed process was last known to be running, if that is after t.
func (v *vetter) heardSince(t time.Time) map[*journal.List]time.Time {
	heard := make(map[*journal.List]time.Time)
	for _, m := range v.replicas() {
		if at := m.LastHeard(); at.After(t) && believes(m.record.Load(), m.incarnation()) {
			heard[m.missed] = at
		}
	}
	return heard
}
