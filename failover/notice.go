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

// noticeOf gives removals even keys and values odd ones, so that a long repair raises no
// false alarms about deletes.
func noticeOf(key string, digest uint64) *memcache.Item {
	hash := xxhash.Sum64(binary.BigEndian.AppendUint64([]byte(key), digest))
	return &memcache.Item{Key: noticePrefix + strconv.FormatUint(hash%noticeKeys&^1|digest&1, 16), Expiration: int32(noticeLife / time.Second)}
}

// notice reads the notice that a copier would have left if s showed its work.
func (s *snapshot) notice() (snapshot, error) {
	if !s.replica.can.keepNotices {
		return snapshot{}, errors.ErrUnsupported
	}
	return s.replica.inspect(noticeOf(s.Key, s.content()).Key)
}

// mayBeCopySince reports whether a copier may have left the key as s shows it, at or
// after the given time. Where no notices are kept, that can never be ruled out.
func (s *snapshot) mayBeCopySince(since time.Time) bool {
	notice, err := s.notice()
	return err != nil || notice.isNoticeSince(since)
}

// isNoticeSince is for the read of a notice.
func (s *snapshot) isNoticeSince(since time.Time) bool {
	if s.Expiration == expiry.Past {
		return true // its age is not known
	}
	age := noticeLife - time.Duration(s.Expiration)*time.Second // with no notice, it is at least the whole life
	return age <= tier.Since(since)+clockGrain
}

// mayBeCopy is for a replay, which does not know when the writes began. It looks back
// far enough to find any copy that has not been settled yet.
func (s *snapshot) mayBeCopy() bool { return s.mayBeCopySince(time.Now().Add(-noticeLife / 2)) }
