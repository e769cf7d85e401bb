package failover

import (
	"hash/maphash"
	"sync"

	"github.com/twinring/twinring/ring"
)

// maxGroup keeps a group of small commands within one batch.
const maxGroup = 256

// A kind says which writes can share a turn.
type kind uint8

const (
	solitary kind = iota
	setting
	deleting
	touching
	deciding
)

// An op is a write waiting for its turn and, afterwards, its result.
type op struct {
	ring.Command
	kind kind
	// creates marks the add of an Update: an ordinary value, where Add's may be a lock.
	creates bool
	decider Source

	wake   chan struct{}
	served bool
}

// turns lets one write to a key run at a time in this process, so that every
// tier sees them in the order they came. Neighbours of one kind in the queue are
// served together, or a hot key would be limited to one write per round trip.
type turns struct {
	seed   maphash.Seed
	shards [64]struct {
		sync.Mutex
		waiting map[string][]*op // a key is present while it is someone's turn
	}
}

func newTurns() *turns {
	t := &turns{seed: maphash.MakeSeed()}
	for i := range t.shards {
		t.shards[i].waiting = make(map[string][]*op)
	}
	return t
}

// alone runs work in a turn of its own.
func (t *turns) alone(key string, work func()) {
	t.take(key, &op{}, func([]*op) { work() })
}

// take returns once o has been served, by this call of serve or by another's.
func (t *turns) take(key string, o *op, serve func(group []*op)) {
	shard := &t.shards[maphash.String(t.seed, key)%uint64(len(t.shards))]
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
		for len(waiting) > 0 && o.kind != solitary && waiting[0].kind == o.kind && len(group) < maxGroup {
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
