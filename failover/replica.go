package failover

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// A replica is one server, with what this process knows of how far it can be trusted.
type replica struct {
	store
	can  abilities
	name string
	tier Source
	pool *pool

	// missed lists the keys whose writes it has missed. Reads bypass it for those.
	missed *journal.List
	// checks lists keys whose writes it took, but whose copies may yet differ.
	checks *journal.List
	// refills has an entry from when it loses its items until a sweep has put them back.
	refills *journal.List

	record atomic.Pointer[journal.Process] // the pool's, with its time by our clock
	judged atomic.Pointer[ring.Identity]   // the last process that [vetter.judgeAlone] has dealt with
	runs   *redisRuns                      // nil for a node

	surveyed     atomic.Pointer[tier.Status]   // its status when the last survey began
	knownAs      atomic.Uint64                 // the incarnation that Redis has on record for it
	flushedAt    atomic.Int64                  // when it last had a pending flush, Unix nanoseconds
	refilled     atomic.Pointer[ring.Identity] // the last process that was found to need no refill
	backlogged   tier.LastTime                 // when a write last gave up waiting for it
	flagged      tier.LastTime                 // when we last tried to give it the cut-off flag
	departed     atomic.Bool
	missedWrites atomic.Uint64
	hedges       atomic.Uint64
	swept        atomic.Uint64
	recentCopies recentCopies

	// These are the state that other parts keep about it, which goes when it leaves the pool.
	warmth    warmth
	surveying surveying
	vetting   vetting
	replaying replaying
	logged    logged
}

func (p *pool) newReplica(s store, name string, source Source) *replica {
	m := &replica{store: s, can: s.abilities(), name: name, tier: source, pool: p}
	names := listsNamed(name)
	m.missed = p.journal.Open(names[0], m.incarnation)
	m.checks = p.journal.Open(names[1], m.incarnation)
	m.refills = p.journal.Open(names[2], m.incarnation)
	m.record.Store(&journal.Process{})
	return m
}

// listsNamed returns the names of a server's lists in the journal.
func listsNamed(server string) []string {
	return []string{server, server + ":checks", server + ":refills"}
}

// depart is for a node that has left the pool.
func (m *replica) depart() {
	m.departed.Store(true)
	m.missed.Close()
	m.checks.Close()
	m.refills.Close()
}

type behindError string

func (e behindError) Error() string { return string(e) + " has missed writes and awaits repair" }

// readable returns nil if m may answer for key, and otherwise the reason. A server
// that has just come back may not, until a survey has told what it missed.
func (m *replica) readable(key string) error {
	status := m.Status()
	if status.Err == nil && (m.surveyed.Load() != status || m.missed.Bypasses(key)) {
		return tier.Unavailable(behindError(m.name))
	}
	return status.Err
}

// isUnfetched reports whether m is bypassed for key only because we have not fetched its list.
func (m *replica) isUnfetched(key string) bool {
	status := m.Status()
	return m.missed.TooLong() && status.Err == nil && m.surveyed.Load() == status && !m.missed.Has(key)
}

// readableOnAsking is readable that asks Redis about key, if m's list has not been fetched.
func (m *replica) readableOnAsking(ctx context.Context, key string, lastResort bool) error {
	err := m.readable(key)
	if err != nil && m.isUnfetched(key) && m.missed.Ask(key).FindsClean(ctx, lastResort) {
		return nil
	}
	return err
}

// isBacklogged reports whether m cannot keep up with this process's callers.
func (m *replica) isBacklogged() bool { return m.backlogged.Within(2 * m.pool.cfg.Timeout) }

func (m *replica) isDown() bool { return m.Status().Err != nil }

func (m *replica) needsFlush() bool { return m.missed.NeedsFlush() }

func (m *replica) incarnation() uint64 { return m.Identity().Incarnation }

// warming reports whether m was emptied, so that a miss there says nothing. That lasts
// until a sweep has refilled it or, where none will, for a set time.
//
// A miss is final only if this is false both before and after the read. Otherwise:
//
//  1. The master answers us with a miss, which is slow on its way.
//  2. A sweep refills the key and ends, and a survey tells us so.
//  3. We take the miss for a delete.
func (m *replica) warming() bool {
	if m.refills.Depth() > 0 && m.pool.sweepsRun() {
		return true
	}
	id, warmFor := m.Identity(), m.pool.cfg.WarmFor
	if m.replacesAnother(id) && id != m.refilled.Load() && time.Since(id.Started) < warmFor {
		return true
	}
	flushedAt := m.flushedAt.Load()
	return flushedAt != 0 && m.can.decide && time.Since(time.Unix(0, flushedAt)) < warmFor
}

// replacesAnother reports whether this client, or Redis, has known m as another process.
func (m *replica) replacesAnother(id *ring.Identity) bool {
	knownAs := m.knownAs.Load()
	return id.Restarted || knownAs != 0 && knownAs != id.Incarnation
}

// oweRefill has a sweep put back the items that m has lost.
func (m *replica) oweRefill() {
	if !m.pool.hasOneTier() {
		m.refills.Record(journal.Refill, false).Wait()
	}
}

// restartedSince reports whether e is an overflow, and the process that it is about has
// gone.
func (m *replica) restartedSince(e journal.Entry) bool {
	missedBy, overflowed := e.Overflow()
	id := m.Identity()
	if e.Suspect() && id.Started.Before(e.Recorded()) { // the name may just have moved on to another live process
		return false
	}
	return overflowed && id.Incarnation != 0 && id.Incarnation != missedBy && !id.StartedBefore(e.Recorded()) && !id.Restored
}

// inspect reads key, whether or not m can be trusted about it.
func (m *replica) inspect(key string) (snapshot, error) {
	held, err := m.store.inspect(key)
	held.replica, held.Key = m, key
	return held, err
}

// inspectClean reads key for copying, and fails if m has missed a write to it. The
// journal must be asked first, or this could happen:
//
//  1. We read the old value from m, which has missed a write.
//  2. Z repairs m, and clears the entry.
//  3. We find no entry, and copy the old value.
func (m *replica) inspectClean(key string) (snapshot, error) {
	if err := m.Status().Err; err != nil {
		return snapshot{}, err
	}
	if !m.missed.Clean(key) {
		return snapshot{}, behindError(m.name)
	}
	wasWarming := m.warming()
	held, err := m.inspect(key)
	if held.warming = wasWarming || m.warming(); err == nil && (held.suspect || m.isDistrusted()) {
		return snapshot{}, suspectError(m.name)
	}
	return held, err
}

// replace swaps what m held for the change. If m will not take the item, it is left with nothing.
func (m *replica) replace(c change, held snapshot) error {
	if c.item == nil && !held.found {
		return nil
	}
	c.strict = mayBeLockOrLateCopy(c.item, &held)
	err := m.swap(c, held).err
	switch {
	case c.item == nil || !isRefusal(err):
		return err
	case m.can.dropWhenFull:
		return nil
	}
	return m.replace(change{key: c.key}, held)
}

// mayBeLockOrLateCopy reports whether a copy has to be a strict record. The replica that it comes from does not say whether
// it is a lock, and strictness also marks what may have raced with a delete. An item that never expires, and replaces
// a Set of ours which lost to it, cannot be served too long and has undone no delete. Marking that one could lose it:
//
//  1. Our Set loses to Z's on the master, and we give Redis Z's value. A repair adds that to the backup.
//  2. The master restarts before the repair's second look.
//  3. Redis cannot confirm the backup's copy, so both are taken back.
func mayBeLockOrLateCopy(item *memcache.Item, replaced *snapshot) bool {
	return !replaced.lostWrite || replaced.strict || item == nil || item.Expiration != 0
}

// isRefusal reports whether a healthy server would not hold an item.
func isRefusal(err error) bool {
	return errors.Is(err, ring.ErrTooLarge) || errors.Is(err, tier.ErrNoRoom)
}

// isConflict reports whether a swap failed because the key had changed.
func isConflict(err error) bool {
	return errors.Is(err, memcache.ErrCASConflict) || errors.Is(err, memcache.ErrNotStored) || errors.Is(err, memcache.ErrCacheMiss)
}
