package journal

import (
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A pending flush is an entry about a whole server, which has to be emptied before it
// is read again. Its key starts with a space, which no cache key can.
const (
	// Flush is the key of a missed FlushAll.
	Flush = " flush"
	// overflow, followed by the server's incarnation in hex, stands for entries
	// that were dropped.
	overflow = " overflow "
	// suspect is an overflow whose incarnation has leading zeros, which clients of the first release pass over.
	suspect = overflow + "00"
	// Refill is the only key in a list of refills, and means that the server has lost its items.
	Refill = " refill"
)

// SuspectKey is the key of an entry for a process that may have missed any write.
func SuspectKey(incarnation uint64) string { return suspect + strconv.FormatUint(incarnation, 16) }

// An Entry says that a server may hold an old value for a key.
type Entry struct {
	Key string
	entry
}

type entry struct {
	serial  uint64 // changes whenever the key is recorded again
	version int64  // of the entry in Redis; zero if it is not known to be there
	at      int64  // when this process learnt of it, Unix nanoseconds
	// unanswered means that the missed write may yet land.
	unanswered bool
	// ownWrite means that this process sent that unanswered write. Only this process
	// can tell when its connection is back, and so how late the write can land.
	ownWrite bool
	// foreign means that only other processes recorded it.
	foreign bool
	// sending means that a request to share it is on its way.
	sending bool
	// again means that it is to be shared afresh, though no further write was missed.
	again bool
	// rewritten is the digest of a newer value that this process wrote to the server, or zero.
	rewritten uint64
}

func (e entry) isUnshared() bool { return e.version == 0 && !e.sending }

// At is when this process recorded or learnt of the entry.
func (e Entry) At() time.Time { return time.Unix(0, e.at) }

// Recorded is when the entry was last recorded, by this process's clock or Redis's.
func (e Entry) Recorded() time.Time {
	if e.version == 0 {
		return e.At()
	}
	return time.Unix(0, min(e.at, e.version/2*1000))
}

// Unanswered reports whether the missed write was sent, and so may still land.
func (e Entry) Unanswered() bool { return e.unanswered }

// Foreign reports whether this process knows of the entry only through Redis.
func (e Entry) Foreign() bool { return e.foreign }

// NeedsFlush reports whether the entry is a missed FlushAll or an overflow.
func (e Entry) NeedsFlush() bool { return needsFlush(e.Key) }

// Overflow reports whether the entry stands for dropped ones, and which
// incarnation of the server missed those. That is zero if it was never known.
func (e Entry) Overflow() (incarnation uint64, ok bool) {
	hex, ok := strings.CutPrefix(e.Key, overflow)
	incarnation, _ = strconv.ParseUint(hex, 16, 64)
	return incarnation, ok
}

// Suspect reports whether the entry is an overflow that was recorded under a [SuspectKey].
func (e Entry) Suspect() bool { return strings.HasPrefix(e.Key, suspect) }

// Version is the same in every process, and changes whenever the key is recorded again. It is zero until Redis has the entry.
func (e Entry) Version() int64 { return e.version }

func needsFlush(key string) bool { return strings.HasPrefix(key, " ") }

// A List is what this process knows of one server's missed writes: its own, and
// those that others have recorded in Redis.
type List struct {
	journal     *Journal
	name        string
	incarnation func() uint64

	bytes     atomic.Int64
	size      atomic.Int64
	backlog   atomic.Int64 // entries in Redis, at the last survey
	overflows atomic.Uint64
	closed    atomic.Bool
	// tooLong means that Redis has entries which we have not fetched, usually because they are too many.
	tooLong  atomic.Bool
	surveyed time.Time // when a survey last fetched from it; only surveys use this
	// leasedUntil is when the leases end that were granted before our entries were recorded.
	leasedUntil atomic.Pointer[time.Time]

	mu          sync.RWMutex
	entries     map[string]entry
	flushes     map[string]struct{}
	serial      uint64
	generation  string // of the journal in Redis, to which the versions refer
	hasUnshared bool
	// copied is for surveys, and pulled for replays.
	copied, pulled cursor
	// lost is when Redis was last found to have lost foreign entries, perhaps. restoreDue
	// means that we have yet to ask whether it falls to us to share those.
	lost       time.Time
	lostSerial uint64 // the entries up to this serial were learnt before that
	restoreDue bool
}

// Bypasses reports whether, as of the last survey, the server must not be believed about key.
func (l *List) Bypasses(key string) bool { return l.TooLong() || l.Has(key) }

// Clean asks Redis, and reports whether the server has missed no write to key.
func (l *List) Clean(key string) bool {
	action, e := ask, Entry{Key: key}
	if known, ok := l.Lookup(key); ok && known.version != 0 && !known.ownWrite {
		action, e = confirm, known // it may have been cleared since the last survey
	}
	r := l.start(action, e)
	r.Wait()
	return !l.Has(key) && (r.answered || !l.TooLong())
}

// Has reports whether this process knows of an entry for key, or of a pending flush.
func (l *List) Has(key string) bool {
	if l.size.Load() == 0 {
		return false
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	_, listed := l.entries[key]
	return listed || len(l.flushes) > 0
}

// NeedsFlush reports whether this process knows of a pending flush.
func (l *List) NeedsFlush() bool { return l.size.Load() > 0 && l.Has(Flush) }

// TooLong reports whether Redis lists entries that we have not fetched, so that only Clean can tell about a key.
func (l *List) TooLong() bool { return l.tooLong.Load() }

// Deferred reports whether the list is [List.TooLong] only for now: other processes may have fetched it.
func (l *List) Deferred() bool { return l.TooLong() && l.backlog.Load() <= maxListed }

// Lookup returns key's entry, if this process knows of one.
func (l *List) Lookup(key string) (Entry, bool) {
	if l.size.Load() == 0 {
		return Entry{}, false
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	e, ok := l.entries[key]
	return Entry{key, e}, ok
}

// PendingFlushes lists the entries that are about the whole server.
func (l *List) PendingFlushes() (flushes []Entry) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for key := range l.flushes {
		flushes = append(flushes, Entry{key, l.entries[key]})
	}
	return flushes
}

// Depth is the number of entries, here or in Redis, whichever is more.
func (l *List) Depth() int { return int(max(l.size.Load(), l.backlog.Load())) }

// Len is the number of entries that this process has recorded or learnt of.
func (l *List) Len() int { return int(l.size.Load()) }

// Backlog is the number of entries in Redis at the last survey.
func (l *List) Backlog() int { return int(l.backlog.Load()) }

// Overflows counts the times that this process's entries were dropped.
func (l *List) Overflows() uint64 { return l.overflows.Load() }

// Own lists up to limit entries that pass wanted and that no other process can be
// relied on to replay.
func (l *List) Own(limit int, wanted func(Entry) bool) (own []Entry) {
	if l.size.Load() == 0 {
		return nil
	}
	alone := !l.journal.Reachable()
	l.mu.RLock()
	defer l.mu.RUnlock()
	for key, e := range l.entries {
		if (alone || e.isUnshared() || e.ownWrite) && wanted(Entry{key, e}) {
			if own = append(own, Entry{key, e}); len(own) == limit {
				break
			}
		}
	}
	return own
}

// record returns an entry that its caller must share.
func (l *List) record(key string, unanswered bool) Entry {
	l.journal.keepBoundHere()
	l.mu.Lock()
	defer l.mu.Unlock()
	old, known := l.entries[key]
	if !known && len(l.entries) >= l.journal.limits.Entries {
		l.overflow()
	}
	return l.put(key, entry{unanswered: unanswered || old.unanswered, ownWrite: unanswered || old.ownWrite, sending: true})
}

func (l *List) overflowKey() string { return overflow + strconv.FormatUint(l.incarnation(), 16) }

// The methods below need l.mu.

// learn takes in an entry found in Redis, whose version is odd if unanswered.
func (l *List) learn(key string, version int64) Entry {
	old, known := l.entries[key]
	if known && (old.version == 0 || old.version >= version) {
		return Entry{key, old}
	}
	return l.put(key, entry{version: version, unanswered: version%2 == 1 || old.ownWrite, ownWrite: old.ownWrite, foreign: !known || old.foreign})
}

func (l *List) put(key string, e entry) Entry {
	if l.closed.Load() {
		return Entry{key, e}
	}
	if l.entries == nil {
		l.entries, l.flushes = make(map[string]entry), make(map[string]struct{})
	}
	l.uncount(key)
	l.count(key, e, 1)
	l.serial++
	e.serial, e.at = l.serial, time.Now().UnixNano()
	key = strings.Clone(key) // it may be a slice of something much larger
	l.entries[key] = e
	if needsFlush(key) {
		l.flushes[key] = struct{}{}
	}
	l.size.Store(int64(len(l.entries)))
	return Entry{key, e}
}

func (l *List) drop(key string) {
	l.uncount(key)
	delete(l.entries, key)
	delete(l.flushes, key)
	l.size.Store(int64(len(l.entries)))
	if len(l.entries) == 0 {
		l.entries, l.flushes = nil, nil // a map never gives its memory back
	}
}
