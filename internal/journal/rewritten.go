package journal

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/twinring/twinring/internal/redistier"
)

// A write cannot always clear the entry of a server that took it: an unanswered write
// may land on top of it, and an entry recorded meanwhile may be that of a later write.
// It leaves its digest instead. If the server still holds that value when the entry is
// replayed, the entry needs no source. Any further miss gives the entry another
// version, and so voids the digest.

// rewrittenFor is how long a digest is kept. It outlasts its entry, which two processes
// may be replaying at once.
const rewrittenFor = time.Hour

func (l *List) rewrittenKey() string { return l.journal.prefix + "rewritten:" + l.name }

func rewrittenMember(key string, digest uint64) string {
	return key + " " + strconv.FormatUint(digest, 16)
}

// NoteRewrite notes that the server took a value with this digest, in a write that ended after e was recorded.
func (l *List) NoteRewrite(e Entry, digest uint64) {
	l.mu.Lock()
	if now, ok := l.entries[e.Key]; ok && now.serial == e.serial {
		now.rewritten = digest
		l.entries[e.Key] = now
	}
	l.mu.Unlock()
	if e.version != 0 && l.journal.Reachable() {
		_ = l.journal.store.Do(context.Background(), l.rewrittenKey(), 0, // without it a repair removes the value, which is safe
			redistier.Command("zremrangebyscore", l.rewrittenKey(), "-inf", e.version-2*rewrittenFor.Microseconds()),
			redistier.Command("zadd", l.rewrittenKey(), e.version, rewrittenMember(e.Key, digest)),
			redistier.Command("pexpire", l.rewrittenKey(), rewrittenFor.Milliseconds()))
	}
}

// Rewritten reports whether a value with this digest is no older than any write to key
// that the server is known to have missed.
func (l *List) Rewritten(key string, digest uint64) bool {
	l.Ask(key).Wait()
	e, ok := l.Lookup(key)
	switch {
	case !ok || len(l.PendingFlushes()) > 0:
		return false
	case !l.journal.Reachable():
		return e.rewritten == digest
	}
	cmd := redistier.Command("zrangebyscore", l.rewrittenKey(), e.version, e.version)
	if l.journal.store.Do(context.Background(), l.rewrittenKey(), 0, cmd) != nil {
		return false
	}
	members, _ := cmd.StringSlice()
	return slices.Contains(members, rewrittenMember(key, digest))
}
