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

// The journal lists the writes that a process missed while it was a node. It knows nothing of those
// that went to another process in its place. So the pool keeps a record of which process it believes
// for each node, and any other that has been running for a while is suspect.

// maxFormer is how many replaced processes a record names. Older ones are told by their age.
const maxFormer = 3

type suspectError string

func (e suspectError) Error() string {
	return string(e) + " may have gone back in time, and awaits a sweep"
}

// isSuspectNode reports whether the process that last answered for m is suspect, and the journal has yet to say so.
func (m *replica) isSuspectNode() bool {
	id := m.Identity()
	return id != m.judged.Load() && m.distrustsAlone(id) || distrusts(m.record.Load(), id)
}

// isDistrusted is asked after a reply, which may have come from a new process. The journal may have been told of that meanwhile.
func (m *replica) isDistrusted() bool { return m.isSuspectNode() || m.needsFlush() }

// distrustsAlone goes by what this client has seen. With only one tier, nothing better could be served.
// A client that has slept through a change that the pool has dealt with has written nothing to the old process since.
func (m *replica) distrustsAlone(id *ring.Identity) bool {
	record := m.record.Load()
	if believes(record, id.Incarnation) && id.FormerUsed.Add(m.pool.lateWrite).Before(record.Heard) {
		return false
	}
	return (id.Suspect || id.Restored && id.Restarted && !believes(record, id.Incarnation)) && !m.pool.hasOneTier()
}

func believes(record *journal.Process, incarnation uint64) bool {
	return slices.Contains(record.Believed, incarnation)
}

// distrusts goes by the pool's record. With none, a process is believed, so that a pool can be adopted.
func distrusts(record *journal.Process, id *ring.Identity) bool {
	return len(record.Believed) > 0 && id.Incarnation != 0 && !believes(record, id.Incarnation) &&
		(slices.Contains(record.Former, id.Incarnation) || id.Restored || !id.Empty && id.StartedBefore(record.Heard))
}

// isOnRecord reports whether the pool has dealt with whatever brought that process in.
func (m *replica) isOnRecord(id *ring.Identity) bool {
	return id.Incarnation == 0 || !m.pool.journal.Shared() || believes(m.record.Load(), id.Incarnation)
}

func (m *replica) distrust(id *ring.Identity) {
	m.missed.Record(journal.SuspectKey(id.Incarnation), false).Wait()
}

// A vetter journals what a server's change of process calls for, a refill or a correction, and
// then puts the new process on record. It runs after each survey.
type vetter struct {
	*pool
	surveyAgain func()
	pings       sync.WaitGroup

	states       map[*replica]*vetting
	runsDue      bool      // Redis's runs are to be compared with the record
	redisChanged time.Time // when they, or the record, last changed
}

type vetting struct {
	record  journal.Process // as Redis has it
	pinging atomic.Bool
	alive   atomic.Pointer[sighting]
}

// A sighting is a process that answered after a record had been read.
type sighting struct {
	id     *ring.Identity
	record journal.Process
}

func (v *vetter) stateOf(m *replica) *vetting {
	if v.states[m] == nil {
		v.states[m] = new(vetting)
	}
	return v.states[m]
}

// readRecords takes in those that the last survey found.
func (v *vetter) readRecords() {
	for _, m := range v.replicas() {
		if record, state := m.missed.Process(), v.stateOf(m); !record.Same(state.record) {
			if state.record = record; m.runs != nil {
				v.runsDue = true
			}
			m.record.Store(v.localRecord(m, record))
		}
	}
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

func (v *vetter) vet(ctx context.Context, withRedis bool) {
	var adopted []journal.Succession
	var changed []*replica
	for _, m := range v.replicas() {
		id, state := m.Identity(), v.stateOf(m)
		if v.judgeAlone(m, id); !withRedis || m.isDown() {
			continue
		}
		switch m.refills.Share(ctx); {
		case m.isOnRecord(id) || !state.record.Exists() && v.cfg.Observer:
		case !state.record.Exists():
			if m.replacesAnother(id) && m.refilled.Load() != id && m.refills.Depth() == 0 { // we may only just have learnt that
				m.oweRefill()
			}
			adopted = append(adopted, v.succession(m, id, state.record))
		case state.record.Address == addressOf(m) || len(v.fleet.Load().layouts) == 0:
			changed = append(changed, m)
		}
	}
	v.putOnRecord(ctx, adopted...)
	batch.Each(len(changed), func(i int) { v.judgeByRecord(ctx, changed[i]) })
	for _, m := range v.replicasOf(Redis) {
		if withRedis && (m.runs.sawOther.Swap(false) || v.redis.MayHaveNewRun() || v.runsDue) {
			v.runsDue = v.vetRedis(ctx, m) != nil
		}
	}
}

// judgeAlone acts on what this client has seen of a new process, which needs no Redis.
func (v *vetter) judgeAlone(m *replica, id *ring.Identity) {
	record := m.record.Load()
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
	id, state := m.Identity(), v.states[m]
	if seen := state.alive.Load(); seen == nil || seen.id != id || !seen.record.Same(state.record) {
		if next := (&sighting{id, state.record}); !state.pinging.Swap(true) {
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
	if err != nil || !record.Same(state.record) {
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
