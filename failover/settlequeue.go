package failover

import (
	"hash/maphash"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/internal/expiry"
)

// maxUnsettled is how many writes may await settling before writers have to wait.
const maxUnsettled = 1 << 18

// A settleKey tells which writes replace each other in the queue.
type settleKey struct {
	key      string
	source   *replica // the one that the others must agree with
	copiedTo *replica // the one that was given the source's item, or nil for a caller's write
	// unanswered means that the source may or may not have taken a conditional write.
	unanswered bool
	// afterSwitch means that the write has been settled by a home that its key may be leaving.
	afterSwitch bool
	lane        uint8 // of a Set that overlapped others
}

// An unsettled is a write or a copy that this process has made, and has yet to look at again.
type unsettled struct {
	settleKey
	incarnation uint64 // of the source
	digest      uint64
	size        int
	expires     time.Time
	began, due  time.Time
	generation  uint64 // of the placement that it was made by

	token     uint64 // that the source's item had after the write or before the copy, if that is known
	notice    uint64 // the token that the notice of that item had before the copy
	copyToken uint64 // that the copy had, if that is known
	added     bool   // copiedTo had no item before
	rewritten bool   // it has had another token since, which copyToken now is
	// overLostWrite means that the copy replaced a write of ours, and so nobody else's.
	overLostWrite bool
	// heedsCutOff means that a healing has made the copy from Redis: see [cutOffKey].
	heedsCutOff bool
	// awaitsTarget means that copiedTo did not answer, so the copy is looked at once it
	// is back and nothing can land there late.
	awaitsTarget bool
	// mayBeRefilled means that it is a caller's value on a master with two mirrors: see [settler.fillAfterRefill].
	mayBeRefilled bool
	// laterToken is the one that the key had just after a conditional write, if that is known. It may be
	// another write's, but not that of a refill with ours, which no mirror had yet.
	laterToken uint64
}

func newUnsettled(c change, source *replica, incarnation uint64) unsettled {
	w := unsettled{settleKey: settleKey{key: c.key, source: source}, incarnation: incarnation, began: c.at}
	if c.item != nil {
		w.digest, w.size, w.expires = digestOf(c.item), len(c.item.Value), expiry.Time(c.at, c.item.Expiration)
	}
	return w
}

// awaited is the server that w cannot be settled without.
func (w *unsettled) awaited() *replica {
	if w.awaitsTarget {
		return w.copiedTo
	}
	return w.source
}

// willBeSettled is false of a write that waits for its source with no end.
func (w *unsettled) willBeSettled() bool { return !w.unanswered || !w.source.isDown() }

// A settleQueue holds one write for a key, its source and its lane however often it is written, since
// each write of a lane lands everywhere before the next begins.
type settleQueue struct {
	size    atomic.Int64 // of the writes that are queued or being settled
	closing atomic.Bool  // settling is about to stop making room, so nobody waits for any

	seed maphash.Seed

	mu    sync.Mutex
	order []queued
	// byHash finds the same writes by their settleKeys. It is a third the size of a map of those, which every
	// write would pay for in cache misses. Of two keys with one hash, the earlier is merely never superseded.
	byHash map[uint64]*unsettled
	taken  map[uint64]int // counts the batches that are being settled, by the earliest generation in each
}

// A queued has what take needs at hand, since most writes that it passes are not due.
type queued struct {
	*unsettled
	hash      uint64
	notBefore time.Time
}

func newSettleQueue() *settleQueue {
	return &settleQueue{seed: maphash.MakeSeed(), byHash: make(map[uint64]*unsettled), taken: make(map[uint64]int)}
}

// add keeps w.
func (q *settleQueue) add(w *unsettled) {
	hash := maphash.Comparable(q.seed, w.settleKey)
	q.mu.Lock()
	defer q.mu.Unlock()
	if earlier := q.find(w, hash); earlier != nil {
		*earlier = *w
	} else {
		q.insert(w, hash)
	}
}

// putBack is add for a write that was taken, and does nothing if that has been superseded. What is queued may be the earlier one:
//
//  1. We take a write, and its backup is slow to fail. Meanwhile the key is written again, and we take that too.
//  2. We put the first back. If that superseded the second, nobody would settle the value that the backup holds.
func (q *settleQueue) putBack(w *unsettled) {
	hash := maphash.Comparable(q.seed, w.settleKey)
	q.mu.Lock()
	defer q.mu.Unlock()
	if queued := q.find(w, hash); queued == nil {
		q.insert(new(*w), hash) // others may still be reading w
	} else if queued.began.Before(w.began) {
		*queued = *w
	}
}

// superseded reports whether the key has been written again since w was taken.
func (q *settleQueue) superseded(w *unsettled) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	queued := q.find(w, maphash.Comparable(q.seed, w.settleKey))
	return queued != nil && !queued.began.Before(w.began)
}

// find returns the queued write with w's settleKey, or nil. It needs q.mu, as insert does.
func (q *settleQueue) find(w *unsettled, hash uint64) *unsettled {
	if found := q.byHash[hash]; found != nil && found.settleKey == w.settleKey {
		return found
	}
	return nil
}

func (q *settleQueue) insert(w *unsettled, hash uint64) {
	q.byHash[hash], q.order = w, append(q.order, queued{w, hash, w.due})
	q.size.Add(1)
}

// awaitRoom must not be called with a key's lock held, which settling may need.
func (q *settleQueue) awaitRoom() {
	for q.size.Load() >= maxUnsettled && !q.closing.Load() {
		time.Sleep(10 * time.Millisecond)
	}
}

// done says that n of the entries that were taken have been settled or put back.
func (q *settleQueue) done(n int) { q.size.Add(-int64(n)) }

// take removes the entries that are ready, and returns them by source. It may pass over those that are not
// due by that time. The caller calls finished once it has settled or put back all of them.
func (q *settleQueue) take(dueBy time.Time, ready func(*unsettled) bool) (taken map[*replica][]*unsettled, finished func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken, earliest := make(map[*replica][]*unsettled), uint64(math.MaxUint64)
	q.order = slices.DeleteFunc(q.order, func(w queued) bool {
		if w.notBefore.After(dueBy) || !ready(w.unsettled) {
			return false
		}
		taken[w.source], earliest = append(taken[w.source], w.unsettled), min(earliest, w.generation)
		delete(q.byHash, w.hash)
		return true
	})
	if len(q.order) == 0 && len(taken) > 0 {
		q.byHash, q.order = make(map[uint64]*unsettled), nil // a map never gives its memory back
	}
	q.taken[earliest]++
	return taken, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.taken[earliest]--; q.taken[earliest] == 0 {
			delete(q.taken, earliest)
		}
	}
}

// hasEarlier reports whether anything from before a generation is being settled, or is queued and matters.
func (q *settleQueue) hasEarlier(generation uint64, matters func(*unsettled) bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for earliest := range q.taken {
		if earliest < generation {
			return true
		}
	}
	return slices.ContainsFunc(q.order, func(w queued) bool { return w.generation < generation && matters(w.unsettled) })
}
