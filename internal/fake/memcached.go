package fake

import (
	"math/rand/v2"
	"sync"
	"time"
)

const (
	// firstTick is where memcached's clock starts, so that a new item never looks
	// as if it had just been bumped.
	firstTick = 62
	// maxRelative is the longest expiration that is not a Unix time.
	maxRelative = 30 * 24 * 60 * 60
	maxKeySize  = 250
	maxItemSize = 1 << 20
)

// Memcached is one memcached server.
type Memcached struct {
	mu       sync.Mutex
	capacity int

	pid       int64
	started   time.Time
	tick      int64 // the coarse clock, in seconds
	flushAt   int64 // the tick of a delayed flush_all, or zero
	lastCAS   uint64
	evictions int64

	items          map[string]*item
	newest, oldest *item
}

// NewMemcached returns an empty server that has just started.
func NewMemcached() *Memcached {
	// The pid tells apart servers that start in the same second.
	m := &Memcached{pid: rand.Int64N(1 << 30)}
	m.Restart()
	return m
}

// Connect opens a connection to the present process.
func (m *Memcached) Connect() Session {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &memcachedSession{Memcached: m, connectedTo: m.pid}
}

// Restart replaces the process with a new, empty one of the same capacity.
func (m *Memcached) Restart() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pid++
	m.started, m.lastCAS, m.evictions = time.Now(), 0, 0
	m.flush()
}

// Evict drops key as memory pressure would, and reports whether it was there.
func (m *Memcached) Evict(key string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.readClock()
	it := m.find([]byte(key))
	if it != nil {
		m.evict(it)
	}
	return it != nil
}

// Peek returns a copy of key's value, without counting as a read.
func (m *Memcached) Peek(key string) (value []byte, flags uint32, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.readClock()
	it := m.find([]byte(key))
	if it == nil {
		return nil, 0, false
	}
	return []byte(it.value), it.flags, true
}

// SetCapacity has the server evict the least recently used items beyond this
// many, from now on. Zero is no limit.
func (m *Memcached) SetCapacity(items int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.readClock()
	m.capacity = items
	m.trim()
}

// The methods below need m.mu.

func (m *Memcached) readClock() {
	m.tick = firstTick + int64(time.Since(m.started)/time.Second)
	if m.flushAt != 0 && m.flushAt <= m.tick {
		m.flush()
	}
}

func (m *Memcached) unixTime(tick int64) int64 { return m.started.Unix() - firstTick + tick }

// deadline converts an expiration to the tick at which it ends, or zero for never.
func (m *Memcached) deadline(expiration int32) int64 {
	switch {
	case expiration == 0:
		return 0
	case expiration < 0:
		return 1
	case expiration > maxRelative:
		return max(1, int64(expiration)-m.unixTime(0))
	}
	return m.tick + int64(expiration)
}

func (m *Memcached) nextCAS() uint64 {
	m.lastCAS++
	return m.lastCAS
}
