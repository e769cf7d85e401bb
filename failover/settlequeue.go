package failover

import (
	"math"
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
	lane       uint8 // of a Set that overlapped others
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

	token, notice uint64 // the tokens that the source's item and its notice had before the copy
	copyToken     uint64 // that the copy had, if that is known
	added         bool   // copiedTo had no item before
	rewritten     bool   // it has had another token since, which copyToken now is
	// overLostWrite means that the copy replaced a write of ours, and so nobody else's.
	overLostWrite bool
	// awaitsTarget means that copiedTo did not answer, so the copy is looked at once it
	// is back and nothing can land there late.
	awaitsTarget bool
	// mayBeRefilled means that Redis took a caller's value too, and that the master may lose and regain it
	// unseen: it is being refilled, or the write was slow enough for a sync to come between.
	mayBeRefilled bool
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

// isShownBy reports whether a read of w's source shows that w is still the last write there.
func (w *unsettled) isShownBy(held *snapshot) bool {
	return !w.unanswered && !w.awaitsTarget && held.incarnation == w.incarnation && held.content() == w.digest &&
		(w.copiedTo == nil || held.CasID == w.token)
}

// A settleQueue holds one write for a key, its source and its lane however often it is written, since
// each write of a lane lands everywhere before the next begins.
type settleQueue struct {
	size    atomic.Int64 // of the writes that are queued or being settled
	closing atomic.Bool  // settling is about to stop making room, so nobody waits for any

	mu      sync.Mutex
	entries map[settleKey]unsettled
	taken   map[uint64]int // counts the batches that are being settled, by the earliest generation in each
}

func (q *settleQueue) add(w unsettled) {
	q.mu.Lock()
	defer q.mu.Unlock()
	before := len(q.entries)
	q.entries[w.settleKey] = w
	q.size.Add(int64(len(q.entries) - before))
}

// putBack is add for a write that was taken, and does nothing if that has been superseded.
func (q *settleQueue) putBack(w *unsettled) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, found := q.entries[w.settleKey]; !found {
		q.entries[w.settleKey] = *w
		q.size.Add(1)
	}
}

// superseded reports whether the key has been written again since w was taken.
func (q *settleQueue) superseded(w *unsettled) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	_, found := q.entries[w.settleKey]
	return found
}

// awaitRoom must not be called with a key's lock held, which settling may need.
func (q *settleQueue) awaitRoom() {
	for q.size.Load() >= maxUnsettled && !q.closing.Load() {
		time.Sleep(10 * time.Millisecond)
	}
}

// done says that n of the entries that were taken have been settled or put back.
func (q *settleQueue) done(n int) { q.size.Add(-int64(n)) }

// take removes the entries that are ready, and returns them by source. The caller calls finished once it has settled or put back all of them.
func (q *settleQueue) take(ready func(*unsettled) bool) (taken map[*replica][]unsettled, finished func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken, earliest := make(map[*replica][]unsettled), uint64(math.MaxUint64)
	var w unsettled // outside the loop, so that passing its address allocates only once
	for _, w = range q.entries {
		if ready(&w) {
			taken[w.source], earliest = append(taken[w.source], w), min(earliest, w.generation)
			delete(q.entries, w.settleKey)
		}
	}
	if len(q.entries) == 0 && len(taken) > 0 {
		q.entries = make(map[settleKey]unsettled) // a map never gives its memory back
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
	var w unsettled
	for _, w = range q.entries {
		if w.generation < generation && matters(&w) {
			return true
		}
	}
	return false
}
