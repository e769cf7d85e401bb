package fake

import (
	"encoding/binary"
	"encoding/hex"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// Redis is one Redis server, with one database and no limit on its memory.
type Redis struct {
	mu      sync.Mutex
	scripts *Scripts // made at the first script, unless it was given

	runID       string
	started     time.Time
	now         time.Time // stands still during a command, and so during a script
	clients     int64
	keys        map[string]*entry
	loaded      map[string]*script         // by SHA-1
	subscribers map[string][]*redisSession // by channel
}

type kind string

const (
	kindString kind = "string"
	kindHash   kind = "hash"
	kindZSet   kind = "zset"
)

// An entry is the value of one key.
type entry struct {
	kind    kind
	expires int64 // Unix milliseconds; zero is never
	text    string
	bits    []byte  // stands in for text from one SETBIT to the next, so that each need not copy it
	fields  []field // in the order they were added, as in a small Redis hash
	zset    *zset
}

// NewRedis returns an empty server that has just started.
func NewRedis() *Redis { return NewRedisWith(nil) }

// NewRedisWith is NewRedis that runs its Lua on scripts, and so neither starts an
// interpreter nor compiles what an earlier server has run.
func NewRedisWith(scripts *Scripts) *Redis {
	r := &Redis{scripts: scripts}
	r.Restart()
	return r
}

// Connect opens a connection to the present process.
func (r *Redis) Connect() Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.clients++
	return &redisSession{Redis: r, connectedTo: r.runID, id: r.clients}
}

// Restart replaces the process with a new one, which has no keys and no scripts.
func (r *Redis) Restart() {
	r.mu.Lock()
	defer r.mu.Unlock()
	var id [20]byte
	for i := 0; i < len(id); i += 4 {
		binary.BigEndian.PutUint32(id[i:], rand.Uint32())
	}
	r.runID, r.started, r.clients = hex.EncodeToString(id[:]), time.Now(), 0
	r.keys, r.loaded = make(map[string]*entry), make(map[string]*script)
	r.subscribers = make(map[string][]*redisSession)
}

// Snapshot returns a function that gives the server its present keys back. Call that just after a Restart.
func (r *Redis) Snapshot() (load func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	saved := make(map[string]*entry, len(r.keys))
	for key, e := range r.keys {
		clone := *e
		clone.bits = slices.Clone(e.bits)
		if clone.fields = slices.Clone(e.fields); e.zset != nil {
			clone.zset = &zset{scores: maps.Clone(e.zset.scores), sorted: slices.Clone(e.zset.sorted)}
		}
		saved[key] = &clone
	}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.keys = saved
	}
}

// Evict drops key as memory pressure would, and reports whether it was there.
func (r *Redis) Evict(key string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.now = time.Now()
	return r.remove(key)
}

// Peek returns a copy of key's value, if that is a string.
func (r *Redis) Peek(key string) (value []byte, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.now = time.Now()
	e := r.find(key)
	if e == nil || e.kind != kindString {
		return nil, false
	}
	return []byte(e.text), true
}

// The methods below need r.mu.

// find returns key's entry unless it has expired.
func (r *Redis) find(key string) *entry {
	e := r.findBits(key)
	if e != nil && e.bits != nil {
		e.text, e.bits = string(e.bits), nil
	}
	return e
}

// findBits is find that leaves a bitmap as it is. Redis still serves a key in the millisecond of its expiry.
func (r *Redis) findBits(key string) *entry {
	e := r.keys[key]
	if e != nil && e.expires != 0 && e.expires < r.now.UnixMilli() {
		delete(r.keys, key)
		return nil
	}
	return e
}

func (r *Redis) create(key string, k kind) *entry {
	e := &entry{kind: k}
	r.keys[key] = e
	return e
}

func (r *Redis) remove(key string) bool {
	found := r.find(key) != nil
	delete(r.keys, key)
	return found
}
