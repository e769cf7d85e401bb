package failover

import (
	"encoding/binary"
	"errors"
	"strconv"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/cespare/xxhash/v2"

	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// A writer that finds something else in place of its write must know whether that is
// a later write or an older value that a copier put back. The two look alike, so a
// copier leaves a notice on the node just before it swaps: an empty item, whose key
// is a hash of what it puts where. The node is the one place that both are sure to
// reach, with or without Redis.

const (
	noticePrefix = "twinring:copied1:"
	// noticeKeys bounds the room that notices take. When two share a key, a write is
	// taken for a copy: a slow writer reports doubt, or settling leaves a mirror alone.
	noticeKeys = 1 << 16
	noticeLife = 5 * time.Minute
	// clockGrain is how far memcached's clock can be off.
	clockGrain = 2 * time.Second
)

// errNoNotice means that a full node took a copy, but not its notice. No writer could tell it from a write.
var errNoNotice = errors.New("there was no room for the notice")

// noticeKey is even for a removal and odd for a value, so that a long repair raises no
// false alarms about deletes.
func noticeKey(key string, digest uint64) string {
	hash := xxhash.Sum64(binary.BigEndian.AppendUint64([]byte(key), digest))
	return noticePrefix + strconv.FormatUint(hash%noticeKeys&^1|digest&1, 16)
}

func noticeOf(key string, digest uint64) ring.Command {
	return ring.Command{Verb: ring.Set, Item: memcache.Item{Key: noticeKey(key, digest), Expiration: int32(noticeLife / time.Second)}}
}

// mayBeCopy reports whether a copier may have given m what it holds under key, since
// the given time. Redis takes no notices, so what it holds always may be a copy.
func (c *Chain) mayBeCopy(m *member, key string, digest uint64, since time.Time) bool {
	if m.node == nil {
		return true
	}
	notice := m.node.Do(ring.On(ring.Inspect, noticeKey(key, digest)))
	age := noticeLife // at least, if there is none
	switch {
	case tier.Failed(notice.Err), notice.Err == nil && notice.Expiration == expiry.Past:
		return true // its age is not known
	case notice.Err == nil:
		age -= time.Duration(notice.Expiration) * time.Second
	}
	return age <= tier.Since(since)+clockGrain
}

// wasCopied is mayBeCopy for a replay, which does not know when the writes began. It
// looks back far enough for any copy whose maker has yet to look again.
func (c *Chain) wasCopied(m *member, key string, held holding) bool {
	return c.mayBeCopy(m, key, held.content(), time.Now().Add(-noticeLife/2))
}
