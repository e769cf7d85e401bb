package journal

import (
	"cmp"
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

// Limits bound a journal. A list that would pass either overflows.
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

// isFull spares a short list, which is not to blame for the others' bytes. It needs l.mu.
func (l *List) isFull() bool {
	j := l.journal
	bound := j.limits.bytesHere()
	return len(l.entries) >= j.limits.Entries || l.bytes > bound/256 && j.bytes.Load() > bound
}

// count adds an entry to the totals, or with a sign of -1 takes it off. It needs l.mu, as does uncount.
func (l *List) count(key string, e entry, sign int64) {
	bytes := sign * (entryBytes + int64(len(key)))
	l.bytes += bytes
	if l.journal.bytes.Add(bytes); !e.foreign {
		l.journal.own.Add(sign)
	}
}

func (l *List) uncount(key string) {
	if e, known := l.entries[key]; known {
		l.count(key, e, -1)
	}
}
