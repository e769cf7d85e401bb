package journal

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/twinring/twinring/internal/redistier"
)

const (
	// entryBytes is about what an entry takes besides its key, in Redis or here.
	entryBytes = 110
	// defaultBytes is the bound on all lists together, unless the limit on one needs more.
	defaultBytes = 256 << 20
	// minBytes is what the journal may take of however small a Redis.
	minBytes = 1 << 20
	// askMemoryEvery is how soon a change of Redis's maxmemory is followed.
	askMemoryEvery = 10 * time.Second
)

// Limits bound a journal. Past the first a list overflows, and past the second the largest does.
type Limits struct {
	// Entries is for each list.
	Entries int
	// Bytes is for all lists together. If it is zero, they may take 256 bytes for each of Entries,
	// or 256 MiB if that is more, but no more than a quarter of Redis's maxmemory.
	Bytes int64
}

func (l Limits) bytesHere() int64 {
	return cmp.Or(l.Bytes, max(defaultBytes, 256*min(int64(l.Entries), 1<<40)))
}

// redisMemory is Redis's maxmemory, which is zero if it has none or does not say.
type redisMemory struct {
	bytes int64
	asked time.Time
}

func (j *Journal) bytesInRedis() int64 {
	if m := j.memory.Load(); j.limits.Bytes == 0 && m.bytes > 0 {
		return min(j.limits.bytesHere(), max(m.bytes/4, minBytes))
	}
	return j.limits.bytesHere()
}

func (j *Journal) shouldAskMemory() bool {
	return j.limits.Bytes == 0 && time.Since(j.memory.Load().asked) > askMemoryEvery
}

func (j *Journal) noteMemory(info redistier.Info) {
	bytes, _ := strconv.ParseInt(info.Field("maxmemory"), 10, 64)
	j.memory.Store(&redisMemory{bytes, time.Now()})
}

// keepBoundHere has the largest list overflow if all of them together are past the bound. The
// one that happened to grow last may be that of a server which has only been away for a moment.
func (j *Journal) keepBoundHere() {
	if j.bytes.Load() <= j.limits.bytesHere() {
		return
	}
	l := slices.MaxFunc(j.allLists(), func(a, b *List) int { return cmp.Compare(a.bytes.Load(), b.bytes.Load()) })
	l.mu.Lock()
	defer l.mu.Unlock()
	if j.bytes.Load() > j.limits.bytesHere() {
		l.overflow()
	}
}

// keepBoundInRedis is the same for the list that an edit of l has named. If a client with other
// rings has made that one, l has to do. If this fails, the next edit names it again.
func (l *List) keepBoundInRedis(largest string) {
	j := l.journal
	if i := slices.IndexFunc(j.allLists(), func(other *List) bool { return other.name == largest }); i >= 0 {
		l = j.allLists()[i]
	}
	_, _ = j.do(context.Background(), nil, redistier.Command(l.scriptArgs(overflowScript, j.bytesInRedis(), l.overflowKey())...))
}

// overflow needs l.mu.
func (l *List) overflow() {
	for key := range l.entries {
		l.uncount(key)
	}
	l.entries, l.flushes, l.copied, l.pulled = nil, nil, cursor{}, cursor{}
	l.put(l.overflowKey(), entry{})
	l.overflows.Add(1)
	l.hasUnshared = true
}

// count adds an entry to the totals, or with a sign of -1 takes it off. It needs l.mu, as does uncount.
func (l *List) count(key string, e entry, sign int64) {
	bytes := sign * (entryBytes + int64(len(key)))
	l.bytes.Add(bytes)
	if l.journal.bytes.Add(bytes); !e.foreign && key != Refill {
		l.journal.own.Add(sign)
	}
}

func (l *List) uncount(key string) {
	if e, known := l.entries[key]; known {
		l.count(key, e, -1)
	}
}
