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

// mendedLife is how long a digest is kept. It outlasts its entry, which two processes
// may be replaying at once.
const mendedLife = time.Hour

func (b *Book) mendedKey() string { return b.journal.prefix + "mended:" + b.name }

func mendedMember(key string, digest uint64) string {
	return key + " " + strconv.FormatUint(digest, 16)
}

// Mend notes that the server took a value with this digest, in a write that ended after e was recorded.
func (b *Book) Mend(e Entry, digest uint64) {
	b.mu.Lock()
	if now, ok := b.entries[e.Key]; ok && now.serial == e.serial {
		now.mended = digest
		b.entries[e.Key] = now
	}
	b.mu.Unlock()
	if e.version != 0 && b.journal.reachable() {
		_ = b.journal.store.Do(context.Background(), 0, // without it a repair removes the value, which is safe
			redistier.Command("zremrangebyscore", b.mendedKey(), "-inf", e.version-2*mendedLife.Microseconds()),
			redistier.Command("zadd", b.mendedKey(), e.version, mendedMember(e.Key, digest)),
			redistier.Command("pexpire", b.mendedKey(), mendedLife.Milliseconds()))
	}
}

// Mended reports whether a value with this digest is no older than any write to key
// that the server is known to have missed.
func (b *Book) Mended(key string, digest uint64) bool {
	b.Ask(key).Wait()
	e, ok := b.Lookup(key)
	switch {
	case !ok || len(b.Debts()) > 0:
		return false
	case !b.journal.reachable():
		return e.mended == digest
	}
	cmd := redistier.Command("zrangebyscore", b.mendedKey(), e.version, e.version)
	if b.journal.store.Do(context.Background(), 0, cmd) != nil {
		return false
	}
	members, _ := cmd.StringSlice()
	return slices.Contains(members, mendedMember(key, digest))
}
