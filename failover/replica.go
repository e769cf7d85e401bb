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
	can     abilities
	name    string
	tier    Source
	timeout time.Duration
	warmFor time.Duration

	// missed lists the keys whose writes it has missed. Reads bypass it for those.
	missed *journal.List
	// checks lists keys whose writes it took, but whose copies may yet differ.
	checks *journal.List

	surveyed     atomic.Pointer[tier.Status] // its status when the last survey began
	knownAs      atomic.Uint64               // the incarnation that Redis has on record for it
	flushedAt    atomic.Int64                // when it last had a pending flush, Unix nanoseconds
	backloggedAt atomic.Pointer[time.Time]   // when a write last gave up waiting for it
	missedWrites atomic.Uint64
	hedges       atomic.Uint64
}

func newReplica(s store, name string, source Source, j *journal.Journal, timeout, warmFor time.Duration) *replica {
	m := &replica{store: s, can: s.abilities(), name: name, tier: source, timeout: timeout, warmFor: warmFor}
	m.missed = j.Open(name, m.incarnation)
	m.checks = j.Open(name+":checks", m.incarnation)
	return m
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
func (m *replica) isBacklogged() bool {
	at := m.backloggedAt.Load()
	return at != nil && time.Since(*at) < 2*m.timeout
}

func (m *replica) isDown() bool { return m.Status().Err != nil }

func (m *replica) needsFlush() bool { return len(m.missed.PendingFlushes()) > 0 }

func (m *replica) incarnation() uint64 { return m.Identity().Incarnation }

// warming reports whether m was emptied so recently that a miss there says nothing.
func (m *replica) warming() bool {
	id, knownAs := m.Identity(), m.knownAs.Load()
	if (id.Restarted || knownAs != 0 && knownAs != id.Incarnation) && time.Since(id.Started) < m.warmFor {
		return true
	}
	flushedAt := m.flushedAt.Load()
	return flushedAt != 0 && time.Since(time.Unix(0, flushedAt)) < m.warmFor
}

// restartedSince reports whether e is an overflow, and the process that it is about has
// gone. It allows for memcached's uptime, which runs up to three seconds ahead.
func (m *replica) restartedSince(e journal.Entry) bool {
	missedBy, overflowed := e.Overflow()
	id := m.Identity()
	return overflowed && id.Incarnation != 0 && id.Incarnation != missedBy && id.Started.Add(3*time.Second).After(e.Recorded())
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
	return m.inspect(key)
}

// replace swaps what m held for the change. If m will not take the item, it is left with nothing.
func (m *replica) replace(c change, held snapshot) error {
	if c.item == nil && !held.found {
		return nil
	}
	c.strict = true // the item comes from another replica, which does not say whether it is a lock
	err := m.swap(c, held).err
	switch {
	case c.item == nil || !isRefusal(err):
		return err
	case m.can.dropWhenFull:
		return nil
	}
	return m.replace(change{key: c.key}, held)
}

// isRefusal reports whether a healthy server would not hold an item.
func isRefusal(err error) bool {
	return errors.Is(err, ring.ErrTooLarge) || errors.Is(err, tier.ErrNoRoom)
}

// isConflict reports whether a swap failed because the key had changed.
func isConflict(err error) bool {
	return errors.Is(err, memcache.ErrCASConflict) || errors.Is(err, memcache.ErrNotStored) || errors.Is(err, memcache.ErrCacheMiss)
}
