package journal

import (
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A debt is an entry about a whole server. Its key starts with a space, which no
// cache key can.
const (
	// Flush is the key of a missed FlushAll.
	Flush = " flush"
	// overflow, followed by the server's incarnation in hex, stands for entries
	// that were dropped.
	overflow = " overflow "
)

// An Entry says that a server may hold the past for a key.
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
	// ours means that this process made that write, so only its own connection
	// coming back bounds when it can land.
	ours bool
	// hearsay means that only other processes recorded it.
	hearsay bool
	// again means that it is to be shared afresh, though no further write was missed.
	again bool
	// mended is the digest of a newer value that this process wrote to the server, or zero.
	mended uint64
}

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

// Hearsay reports whether this process knows of the entry only through Redis.
func (e Entry) Hearsay() bool { return e.hearsay }

// IsDebt reports whether the entry is about every key of its server.
func (e Entry) IsDebt() bool { return isDebt(e.Key) }

// Overflow reports whether the entry stands for dropped ones, and which
// incarnation of the server missed those. That is zero if it was never known.
func (e Entry) Overflow() (incarnation uint64, ok bool) {
	hex, ok := strings.CutPrefix(e.Key, overflow)
	incarnation, _ = strconv.ParseUint(hex, 16, 64)
	return incarnation, ok
}

func isDebt(key string) bool { return strings.HasPrefix(key, " ") }

// A Book is what this process knows of one server's missed writes: its own, and
// those that others have recorded in Redis.
type Book struct {
	journal     *Journal
	name        string
	incarnation func() uint64

	size      atomic.Int64
	backlog   atomic.Int64 // entries in Redis, at the last survey
	overflows atomic.Uint64

	mu       sync.RWMutex
	entries  map[string]entry
	debts    map[string]struct{}
	serial   uint64
	life     string // of the journal in Redis that the versions refer to
	stranded bool   // some entries are waiting to be shared
}

// Holds reports whether, as of the last survey, the server must not be believed about key.
func (b *Book) Holds(key string) bool { return b.Flooded() || b.Lists(key) }

// Clean asks Redis, and reports whether the server has missed no write to key.
func (b *Book) Clean(key string) bool {
	if e, ok := b.Lookup(key); ok && e.version != 0 && !e.ours {
		b.start(confirm, e).Wait() // it may have been cleared since the last survey
	} else {
		b.Ask(key).Wait()
	}
	return !b.Lists(key) && (b.journal.reachable() || !b.Flooded())
}

// Lists reports whether this process knows of an entry or a debt that covers key.
func (b *Book) Lists(key string) bool {
	if b.size.Load() == 0 {
		return false
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	_, listed := b.entries[key]
	return listed || len(b.debts) > 0
}

// Flooded reports whether Redis lists too many entries to keep track of here.
func (b *Book) Flooded() bool { return b.backlog.Load() > maxListed }

// Lookup returns key's entry, if this process knows of one.
func (b *Book) Lookup(key string) (Entry, bool) {
	if b.size.Load() == 0 {
		return Entry{}, false
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	e, ok := b.entries[key]
	return Entry{key, e}, ok
}

// Debts lists the entries that are about the whole server.
func (b *Book) Debts() (debts []Entry) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	for key := range b.debts {
		debts = append(debts, Entry{key, b.entries[key]})
	}
	return debts
}

// Depth is the number of entries, here or in Redis, whichever is more.
func (b *Book) Depth() int { return int(max(b.size.Load(), b.backlog.Load())) }

// Len is the number of entries that this process has recorded or learnt of.
func (b *Book) Len() int { return int(b.size.Load()) }

// Backlog is the number of entries in Redis at the last survey.
func (b *Book) Backlog() int { return int(b.backlog.Load()) }

// Overflows counts the times that this process's entries were dropped.
func (b *Book) Overflows() uint64 { return b.overflows.Load() }

// Own lists up to limit entries that pass ripe and that no other process can be
// relied on to replay.
func (b *Book) Own(limit int, ripe func(Entry) bool) (own []Entry) {
	if b.size.Load() == 0 {
		return nil
	}
	alone := !b.journal.reachable()
	b.mu.RLock()
	defer b.mu.RUnlock()
	for key, e := range b.entries {
		if (alone || e.version == 0 || e.ours) && ripe(Entry{key, e}) {
			if own = append(own, Entry{key, e}); len(own) == limit {
				break
			}
		}
	}
	return own
}

// Returned notes that this process reaches the server again. Its unanswered
// writes can land now, so they are shared afresh, even if already replayed.
func (b *Book) Returned() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unshare(true)
}

func (b *Book) record(key string, unanswered bool) Entry {
	b.mu.Lock()
	defer b.mu.Unlock()
	old, known := b.entries[key]
	if !known && len(b.entries) >= b.journal.limit {
		b.entries, b.debts = nil, nil
		b.put(b.overflowKey(), entry{})
		b.overflows.Add(1)
		b.stranded = true
	}
	return b.put(key, entry{unanswered: unanswered || old.unanswered, ours: unanswered || old.ours})
}

func (b *Book) overflowKey() string { return overflow + strconv.FormatUint(b.incarnation(), 16) }

// The methods below need b.mu.

// learn takes in an entry found in Redis, whose version is odd if unanswered.
func (b *Book) learn(key string, version int64) Entry {
	old, known := b.entries[key]
	if known && (old.version == 0 || old.version >= version) {
		return Entry{key, old}
	}
	return b.put(key, entry{version: version, unanswered: version%2 == 1 || old.ours, ours: old.ours, hearsay: !known || old.hearsay})
}

// follow notes which life of the shared journal Redis is in. A new one may have
// lost anything, so everything known here is shared again.
func (b *Book) follow(life string) {
	if life != b.life {
		b.life = life
		b.unshare(false)
	}
}

func (b *Book) unshare(onlyOurs bool) {
	for key, e := range b.entries {
		if e.version != 0 && (e.ours || !onlyOurs) {
			e.version, e.again = 0, onlyOurs
			b.entries[key], b.stranded = e, true
		}
	}
}

func (b *Book) put(key string, e entry) Entry {
	if b.entries == nil {
		b.entries, b.debts = make(map[string]entry), make(map[string]struct{})
	}
	b.serial++
	e.serial, e.at = b.serial, time.Now().UnixNano()
	key = strings.Clone(key) // it may be a slice of something much larger
	b.entries[key] = e
	if isDebt(key) {
		b.debts[key] = struct{}{}
	}
	b.size.Store(int64(len(b.entries)))
	return Entry{key, e}
}

func (b *Book) drop(key string) {
	delete(b.entries, key)
	delete(b.debts, key)
	b.size.Store(int64(len(b.entries)))
	if len(b.entries) == 0 {
		b.entries, b.debts = nil, nil // a map never gives its memory back
	}
}
