package failover

import (
	"slices"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/ring"
)

// The journal lists the writes that a process missed while it was a node. It knows nothing of those
// that went to another process in its place. So the pool keeps a record of which process it believes
// for each node, and any other that has been running for a while is suspect.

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
	m.recentCopies.doubt()
}
