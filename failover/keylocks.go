package failover

import (
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/twinring/twinring/ring"
)

const (
	// maxGroup keeps the replies to a group's commands within the socket buffers.
	maxGroup = 2048
	// While a key has a slow replica, a group of Sets may start this long after the one before, and
	// up to maxLanes may be on their way. Each would otherwise wait for a round trip besides its own.
	overlapEvery = 4 * time.Millisecond
	maxLanes     = 32

	maxSpareLocks = 8
)

// An op is a write that waits for its key's lock and, afterwards, its result.
type op struct {
	ring.Command
	// creates marks the add of an Update: an ordinary value, where Add's may be a lock.
	creates   bool
	decidedBy Source
	route     route

	exclusive bool            // it only wants the lock
	left      <-chan struct{} // closed if its caller stops waiting
	wake      chan struct{}
	// These are set for the op that serves a group.
	group []*op
	lane  uint8  // differs between groups that overlap
	hold  uint64 // numbers this holding of the lock in its shard, since ops and locks are used again
}

// servesWith reports whether the two writes are of one kind, and so can be served together.
func (o *op) servesWith(other *op) bool {
	return !o.exclusive && !other.exclusive && (o.Verb == other.Verb || o.isConditionalStore() && other.isConditionalStore())
}

func (o *op) isConditionalStore() bool { return o.Verb >= ring.Add && o.Verb != ring.Touch }

// isAbandoned reports whether o's caller has gone on, and may have made a write that must not overtake o.
func (o *op) isAbandoned() bool {
	select {
	case <-o.left:
		return true
	default:
		return false
	}
}

// keyLocks let one write to a key run at a time in this process, so that every tier sees them in one
// order. Whoever gets a lock also serves the waiting writes of the same kind, or a hot key would be
// limited to one write per round trip. Sets that overlap are the exception, and are settled as if
// they came from different processes.
type keyLocks struct {
	seed   maphash.Seed
	shards [64]lockShard
}

type lockShard struct {
	sync.Mutex
	locks map[string]*keyLock // a key is present while it is locked
	spare []*keyLock          // a few that were given up
	holds uint64
}

type keyLock struct {
	holders  []*op // each serves a group
	waiting  []*op
	started  time.Time // when the last group that had to wait did
	lastLane uint8
	pacing   bool

	first [2]*op // backs holders and the first group in the usual case, to save allocations
}

func newKeyLocks() *keyLocks {
	l := &keyLocks{seed: maphash.MakeSeed()}
	for i := range l.shards {
		l.shards[i].locks = make(map[string]*keyLock)
	}
	return l
}

// with runs work while it holds the key's lock.
func (l *keyLocks) with(key string, work func()) {
	l.submit(key, &op{exclusive: true}, func([]*op) { work() })
}

// submit returns once o has been served, by this call of serve or by another's.
func (l *keyLocks) submit(key string, o *op, serve func(group []*op)) {
	l.join(key, o)
	l.serveInTurn(key, o, serve)
}

// join gives o the lock if that is free, and reports whether it did. Otherwise it puts o in line.
func (l *keyLocks) join(key string, o *op) (locked bool) {
	shard := l.shardOf(key)
	shard.Lock()
	defer shard.Unlock()
	k, busy := shard.locks[key]
	if o.wake = nil; busy {
		o.wake, k.waiting = make(chan struct{}), append(k.waiting, o)
		shard.admit(k)
	} else {
		shard.lock(key, o)
	}
	return !busy
}

// serveInTurn follows join. A caller that join gave the lock to may serve o itself instead, and then calls unlock.
func (l *keyLocks) serveInTurn(key string, o *op, serve func(group []*op)) {
	if o.wake != nil {
		if <-o.wake; o.group == nil {
			return
		}
	}
	serve(o.group)
	l.unlock(key, o)
}

func (l *keyLocks) shardOf(key string) *lockShard {
	return &l.shards[maphash.String(l.seed, key)%uint64(len(l.shards))]
}

// lock needs the shard's lock, and a key that is free.
func (shard *lockShard) lock(key string, o *op) {
	var k *keyLock
	if last := len(shard.spare) - 1; last >= 0 {
		k, shard.spare = shard.spare[last], shard.spare[:last]
	} else {
		k = new(keyLock)
	}
	k.first, o.hold = [2]*op{o, o}, shard.nextHold()
	shard.locks[key], k.holders, o.group = k, k.first[:1:1], k.first[1:]
}

func (shard *lockShard) nextHold() uint64 {
	shard.holds++
	return shard.holds
}

func (l *keyLocks) unlock(key string, o *op) {
	shard := l.shardOf(key)
	shard.Lock()
	defer shard.Unlock()
	for _, other := range o.group[1:] {
		close(other.wake)
	}
	k := shard.locks[key]
	k.holders = slices.DeleteFunc(k.holders, func(holder *op) bool { return holder == o })
	if shard.admit(k); len(k.holders) > 0 {
		return
	}
	if delete(shard.locks, key); !k.pacing && len(shard.spare) < maxSpareLocks {
		*k, shard.spare = keyLock{}, append(shard.spare, k)
	}
}

// barrier returns a function that reports whether all who hold a lock now have given it up. It is for one goroutine at a time.
func (l *keyLocks) barrier() (passed func() bool) {
	type hold struct {
		shard  *lockShard
		lock   *keyLock
		number uint64
	}
	var holds []hold
	for i := range l.shards {
		shard := &l.shards[i]
		shard.Lock()
		for _, k := range shard.locks {
			for _, holder := range k.holders {
				holds = append(holds, hold{shard, k, holder.hold})
			}
		}
		shard.Unlock()
	}
	return func() bool {
		holds = slices.DeleteFunc(holds, func(h hold) bool {
			h.shard.Lock()
			defer h.shard.Unlock()
			return !slices.ContainsFunc(h.lock.holders, func(holder *op) bool { return holder.hold == h.number })
		})
		return len(holds) == 0
	}
}

// admit starts the next group, if it may start. It needs the shard's lock.
func (shard *lockShard) admit(k *keyLock) {
	switch {
	case len(k.waiting) == 0:
	case len(k.holders) == 0:
		k.start(0, shard.nextHold())
	case k.pacing || !k.mayOverlap():
	case time.Since(k.started) >= overlapEvery:
		k.start(k.freeLane(), shard.nextHold())
	default:
		k.pacing = true
		time.AfterFunc(overlapEvery-time.Since(k.started), func() {
			shard.Lock()
			defer shard.Unlock()
			k.pacing = false
			shard.admit(k)
		})
	}
}

func (k *keyLock) mayOverlap() bool {
	next := k.waiting[0]
	return next.Verb == ring.Set && next.servesWith(k.holders[0]) && len(k.holders) < maxLanes &&
		slices.ContainsFunc(next.route.written(), func(m *replica) bool { return m.RoundTrips().Typical() > 3*overlapEvery }) &&
		!slices.ContainsFunc(k.holders, func(holder *op) bool { return slices.ContainsFunc(holder.group, (*op).isAbandoned) })
}

// freeLane takes the lanes in turn, so that while a key stays hot each lane's write is superseded before it is due to be settled.
func (k *keyLock) freeLane() uint8 {
	for {
		k.lastLane = (k.lastLane + 1) % maxLanes
		if !slices.ContainsFunc(k.holders, func(holder *op) bool { return holder.lane == k.lastLane }) {
			return k.lastLane
		}
	}
}

// start gives the lock to the first in line, with the others of its kind. Their callers
// are all still waiting, so none can tell in which order they came.
func (k *keyLock) start(lane uint8, hold uint64) {
	first, mayOvertake := k.waiting[0], true
	k.waiting = slices.DeleteFunc(k.waiting, func(o *op) bool {
		joins := o == first || mayOvertake && len(first.group) < maxGroup && first.servesWith(o)
		if joins {
			first.group = append(first.group, o)
		} else if o.isAbandoned() {
			mayOvertake = false
		}
		return joins
	})
	first.lane, first.hold, k.holders, k.started = lane, hold, append(k.holders, first), time.Now()
	close(first.wake)
}
