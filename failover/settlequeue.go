package failover

import (
	"sync"
	"sync/atomic"
	"time"
)

// maxUnsettled is how many writes may await settling before writers have to wait.
const maxUnsettled = 1 << 18

// written is what this process last wrote to a key's tiers.
type written struct {
	source      *member // the tier that the others must agree with
	incarnation uint64  // of the source
	digest      uint64
	size        int
	expires     time.Time
	began, due  time.Time

	// doubted means that the source may or may not have taken a conditional write.
	doubted bool

	// copiedTo is the tier that was given a copy of the source's item, if any. added
	// means that it had none before, and token is the one that the source's item had.
	copiedTo *member
	added    bool
	token    uint64
	// awaitsTarget means that copiedTo did not answer, so the copy is looked at once it
	// is back and nothing can land there late.
	awaitsTarget bool
}

// A settleKey keeps apart the entries of one key that do not replace each other.
type settleKey struct {
	key              string
	source, copiedTo *member
	doubted          bool
}

func (w *written) keyFor(key string) settleKey {
	return settleKey{key, w.source, w.copiedTo, w.doubted}
}

type unsettled struct {
	key string
	written
}

// A settleQueue holds one write for a key and its source however often it is written, since
// each of this process's writes lands everywhere before the next begins.
type settleQueue struct {
	size atomic.Int64

	mu      sync.Mutex
	room    sync.Cond
	entries map[settleKey]written
	inHand  int // taken, and being settled now
	closing bool
}

func newSettleQueue() *settleQueue {
	q := &settleQueue{entries: make(map[settleKey]written)}
	q.room.L = &q.mu
	return q
}

func (q *settleQueue) add(key string, w written) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.entries[w.keyFor(key)] = w
	q.size.Store(int64(len(q.entries)))
}

// postpone puts u back until due, unless the key has been written again.
func (q *settleQueue) postpone(u *unsettled, due time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	k := u.keyFor(u.key)
	if _, found := q.entries[k]; !found {
		u.due = due
		q.entries[k] = u.written
		q.size.Store(int64(len(q.entries)))
	}
}

// superseded reports whether the key has been written again since u was taken.
func (q *settleQueue) superseded(u *unsettled) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	_, found := q.entries[u.keyFor(u.key)]
	return found
}

// awaitRoom must not be called in a key's turn, which settling may need.
func (q *settleQueue) awaitRoom() {
	if q.size.Load() < maxUnsettled {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.entries) >= maxUnsettled && !q.closing {
		q.room.Wait()
	}
}

// stopWaiting lets everyone past awaitRoom, since settling is about to stop making room.
func (q *settleQueue) stopWaiting() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closing = true
	q.room.Broadcast()
}

// pending counts the writes that are queued or being settled.
func (q *settleQueue) pending() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.entries) + q.inHand
}

// done says that n of the entries that were taken have been settled or put back.
func (q *settleQueue) done(n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.inHand -= n
}

// take removes the entries that are ready, and returns them by source.
func (q *settleQueue) take(ready func(written) bool) map[*member][]unsettled {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.entries) == 0 {
		return nil
	}
	taken := make(map[*member][]unsettled)
	for k, w := range q.entries {
		if ready(w) {
			taken[k.source] = append(taken[k.source], unsettled{k.key, w})
			delete(q.entries, k)
			q.inHand++
		}
	}
	if len(q.entries) == 0 {
		q.entries = make(map[settleKey]written) // a map never gives its memory back
	}
	q.size.Store(int64(len(q.entries)))
	q.room.Broadcast()
	return taken
}
