package journal

import (
	"context"
	"slices"
	"time"

	"github.com/twinring/twinring/internal/redistier"
)

const (
	// shareChunk is how many entries one pass over the list picks.
	shareChunk = 1 << 16
	// shareAtOnce is few enough that a caller's own request does not wait long behind them.
	shareAtOnce = 2048
)

// Share writes to Redis the entries that could not be written when they were recorded, or that it may have lost.
func (l *List) Share(ctx context.Context) {
	l.restoreForeign()
	for more := true; more && l.journal.Reachable() && ctx.Err() == nil; {
		l.journal.sharing.Add(1)
		unshared := l.takeUnshared(shareChunk)
		for some := range slices.Chunk(unshared, shareAtOnce) {
			var requests []*Request
			for _, key := range some {
				if together := l.requestSharing(key); len(together) > 0 {
					l.journal.send(together[0], together[1:]...)
					requests = append(requests, together...)
				}
			}
			for _, r := range requests {
				r.Wait()
			}
		}
		l.journal.sharing.Add(-1)
		more = len(unshared) == shareChunk
	}
}

// AwaitsSharing reports whether Redis may lack an entry whose writer has stopped waiting for that.
func (l *List) AwaitsSharing() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return len(l.entries) > 0 && (l.hasUnshared || l.journal.sharing.Load() > 0)
}

// follow notes which generation of the shared journal Redis is in. A new one may have lost
// anything, so our own entries are shared again. It needs l.mu.
func (l *List) follow(generation string) {
	if generation == l.generation {
		return
	}
	l.generation, l.copied, l.pulled = generation, cursor{}, cursor{}
	l.unshare(false, func(e Entry) bool {
		if e.foreign && !e.NeedsFlush() {
			l.restoreDue, l.lost, l.lostSerial = true, time.Now(), l.serial
			return false
		}
		return true
	})
}

// restoreForeign is for the entries that we had only learnt from a Redis that may have lost them. Their
// writers may be gone. But most processes know the same ones, so we share them only if we know more than those before us.
func (l *List) restoreForeign() {
	l.mu.RLock()
	j, due := l.journal, l.restoreDue
	l.mu.RUnlock()
	if !due || !j.Reachable() {
		return
	}
	mayBeLost := func(e Entry) bool { return e.foreign && e.version != 0 && e.serial <= l.lostSerial }
	count, newest := 0, int64(0)
	l.mu.RLock()
	for key, e := range l.entries {
		if mayBeLost(Entry{key, e}) {
			count, newest = count+1, max(newest, e.version)
		}
	}
	l.mu.RUnlock()
	cmd := redistier.Command("eval", restoreScript, 1, j.prefix+"restore:"+l.name, count, newest, (2 * j.lag).Milliseconds())
	_, err := j.read(context.Background(), nil, cmd)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.restoreDue = err != nil; err == nil && cmd.Val() == int64(1) {
		l.unshare(false, mayBeLost)
	}
}

// mayBeRestored reports whether e's absence from Redis does not yet mean that it has been repaired. It needs l.mu.
func (l *List) mayBeRestored(e entry) bool {
	return e.foreign && e.serial <= l.lostSerial && (l.restoreDue || time.Since(l.lost) < l.journal.lag)
}

// Returned notes that this process reaches the server again. Its unanswered
// writes can land now, so they are shared afresh, even if already replayed.
func (l *List) Returned() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unshare(true, func(e Entry) bool { return e.ownWrite })
}

// unshare needs l.mu.
func (l *List) unshare(again bool, wanted func(Entry) bool) {
	for key, e := range l.entries {
		if e.version != 0 && wanted(Entry{key, e}) {
			e.version, e.again = 0, again
			l.entries[key], l.hasUnshared = e, true
		}
	}
}

// requestSharing returns requests that share key's entry, and its entries in the other lists.
// As in RecordAll, Redis must not learn of one without the others. It returns none for
// an entry that is on its way already, or this could happen:
//
//  1. We send the entry twice, and the second copy is slow.
//  2. Z's Set reaches only that server, finds the first copy, and clears it.
//  3. The second arrives. Its repair has no source, and removes Z's value.
func (l *List) requestSharing(key string) (requests []*Request) {
	e, ok := l.markSending(key, entry.isUnshared)
	if !ok {
		return nil
	}
	requests = append(requests, l.request(share, e))
	for _, other := range l.journal.allLists() {
		if other == l {
			continue
		}
		if e, ok := other.markSending(key, func(e entry) bool { return e.version == 0 }); ok {
			requests = append(requests, other.request(share, e))
		}
	}
	return requests
}

// markSending returns key's entry if there is one that passes wanted. The caller must then share it.
func (l *List) markSending(key string, wanted func(entry) bool) (Entry, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e, ok := l.entries[key]
	if ok = ok && wanted(e); ok {
		e.sending = true
		l.entries[key] = e
	}
	return Entry{key, e}, ok
}

func (l *List) takeUnshared(limit int) (keys []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.hasUnshared {
		return nil
	}
	for key, e := range l.entries {
		if e.isUnshared() {
			if keys = append(keys, key); len(keys) == limit {
				return keys
			}
		}
	}
	l.hasUnshared = false
	return keys
}

// Unshared counts the entries that are not known to be in Redis.
func (l *List) Unshared() (n int) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, e := range l.entries {
		if e.version == 0 {
			n++
		}
	}
	return n
}
