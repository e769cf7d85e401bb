package failover

import (
	"hash/maphash"
	"sync"

	"github.com/twinring/twinring/ring"
)

// maxGroup keeps a group of small commands within one batch.
const maxGroup = 256

// An op is a write that waits for its key's lock and, afterwards, its result.
type op struct {
	ring.Command
	// creates marks the add of an Update: an ordinary value, where Add's may be a lock.
	creates   bool
	decidedBy Source

	exclusive bool // it only wants the lock
	wake      chan struct{}
	served    bool
}

// servesWith reports whether the two writes are of one kind, and so can be served together.
func (o *op) servesWith(other *op) bool {
	return !o.exclusive && !other.exclusive && (o.Verb == other.Verb || o.isConditionalStore() && other.isConditionalStore())
}

func (o *op) isConditionalStore() bool { return o.Verb >= ring.Add && o.Verb != ring.Touch }

// keyLocks let one write to a key run at a time in this process, so that every tier
// sees them in the order they came. Whoever gets a lock also serves the writes of the same
// kind that are next in line, or a hot key would be limited to one write per round trip.
type keyLocks struct {
	seed   maphash.Seed
	shards [64]struct {
		sync.Mutex
		waiting map[string][]*op // a key is present while it is locked
	}
}

func newKeyLocks() *keyLocks {
	l := &keyLocks{seed: maphash.MakeSeed()}
	for i := range l.shards {
		l.shards[i].waiting = make(map[string][]*op)
	}
	return l
}

// with runs work while it holds the key's lock.
func (l *keyLocks) with(key string, work func()) {
	l.submit(key, &op{exclusive: true}, func([]*op) { work() })
}

// submit returns once o has been served, by this call of serve or by another's.
func (l *keyLocks) submit(key string, o *op, serve func(group []*op)) {
	shard := &l.shards[maphash.String(l.seed, key)%uint64(len(l.shards))]
	group := []*op{o}

	shard.Lock()
	waiting, busy := shard.waiting[key]
	if busy {
		o.wake = make(chan struct{})
		shard.waiting[key] = append(waiting, o)
		shard.Unlock()
		if <-o.wake; o.served {
			return
		}
		shard.Lock()
		waiting = shard.waiting[key]
		for len(waiting) > 0 && o.servesWith(waiting[0]) && len(group) < maxGroup {
			group, waiting[0], waiting = append(group, waiting[0]), nil, waiting[1:]
		}
		shard.waiting[key] = waiting
	} else {
		shard.waiting[key] = nil
	}
	shard.Unlock()

	serve(group)

	for _, other := range group[1:] {
		other.served = true
		close(other.wake)
	}
	shard.Lock()
	defer shard.Unlock()
	if waiting := shard.waiting[key]; len(waiting) > 0 {
		close(waiting[0].wake)
		waiting[0], shard.waiting[key] = nil, waiting[1:]
	} else {
		delete(shard.waiting, key)
	}
}
