package failover

import (
	"cmp"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/cespare/xxhash/v2"

	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/marker"
	"github.com/twinring/twinring/internal/redistier"
)

// absent is the digest of nothing. Every other digest is odd.
const absent = 0

// digestOf hashes an item's value and flags, so that items can be compared without keeping them.
func digestOf(item *memcache.Item) uint64 {
	if item == nil {
		return absent
	}
	return (xxhash.Sum64(item.Value) ^ uint64(item.Flags)<<1) | 1
}

// A snapshot is what one replica held under a key at one moment.
type snapshot struct {
	memcache.Item
	replica     *replica // set by [replica.inspect]
	incarnation uint64   // of the process that answered
	lease       uint64   // the holder's id, if kind is Lease
	keptDigest  uint64   // set by dropValue
	withheld    int      // the size of a value that the reader had no room for
	found       bool
	kind        marker.Kind // None for an ordinary value
	// waited means that every fast write which began before the snapshot has since ended.
	waited bool
	// lostWrite means that it shows a write of this process's, which another has beaten on the master.
	lostWrite bool
	// heedsCutOff means that a healing is about to replace it with what Redis holds.
	heedsCutOff bool
	// warming means that a miss says nothing. Only [replica.inspectClean] sets it.
	warming bool

	// Only a store that keeps items past their expiry gives these.
	expired, strict bool
	suspect         bool // the server has gone back in time, so the item may have been replaced or deleted since
	expires         time.Time
	age             time.Duration
	stamp           string // its counterpart of CasID
}

func snapshotOfItem(item *memcache.Item) snapshot {
	kind, id := marker.Parse(item.Flags, item.Value)
	if kind != marker.Lease {
		id = 0
	}
	return snapshot{Item: *item, found: true, kind: kind, lease: id}
}

// wasRead tells a replica's miss from there having been no replica to read.
func (s *snapshot) wasRead() bool { return s.replica != nil }

func (s *snapshot) isValue() bool { return s.found && s.kind == marker.None }

// isEmpty reports whether a reader would find nothing. A lease's marker counts as nothing.
func (s *snapshot) isEmpty() bool { return !s.found || s.kind == marker.Lease }

func (s *snapshot) digest() uint64 {
	if !s.found || s.keptDigest != absent {
		return s.keptDigest
	}
	return digestOf(&s.Item)
}

// content is the digest of what a reader would find.
func (s *snapshot) content() uint64 {
	if s.isEmpty() {
		return absent
	}
	return s.digest()
}

// token changes whenever the item is stored again, even with the same value. Redis has no CasID, so there it is the write's time.
func (s *snapshot) token() uint64 { return cmp.Or(s.CasID, redistier.WrittenOf(s.stamp)) }

// expiryTime is zero if the item never expires, or its server cannot tell. memcached gives only the time that is left.
func (s *snapshot) expiryTime() time.Time {
	if !s.expires.IsZero() || s.Expiration == expiry.Past {
		return s.expires
	}
	return expiry.Time(time.Now(), s.Expiration)
}

// expiresSoon is also true of an item whose remaining time is not known.
func (s *snapshot) expiresSoon() bool {
	return s.Expiration == expiry.Past || s.Expiration > 0 && time.Duration(s.Expiration)*time.Second <= clockGrain
}

// dropValue frees the value of a snapshot that will only be compared and swapped.
func (s *snapshot) dropValue() { s.keptDigest, s.Value = s.digest(), nil }

// copyable returns the item to give other replicas, or nil if they should hold
// nothing. That includes an item whose remaining time is not known.
func (s *snapshot) copyable() *memcache.Item {
	if s.isEmpty() || s.Expiration == expiry.Past {
		return nil
	}
	return &memcache.Item{Key: s.Key, Value: s.Value, Flags: s.Flags, Expiration: s.Expiration}
}

// matches reports whether other holds the same item as the source s, with the same expiry.
func (s *snapshot) matches(other *snapshot) bool {
	if s.digest() != other.digest() {
		return false
	}
	// Allow for the servers' coarse clocks, and for a source that cannot tell its expiry.
	ours, theirs := s.Expiration, other.Expiration
	return ours == expiry.Past || ours == theirs || ours != 0 && theirs != 0 && max(ours, theirs)-min(ours, theirs) <= 2
}
