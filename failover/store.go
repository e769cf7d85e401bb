package failover

import (
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/cespare/xxhash/v2"

	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/latency"
	"github.com/twinring/twinring/internal/marker"
	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// A store is one server's commands. A miss is an empty snapshot, and not an error.
// A fault is a [tier.Unavailable] or, if a write may have been sent, a [tier.OutcomeUnknown].
type store interface {
	Addr() string
	Status() *tier.Status
	// StatusOf is Status, unless the part of the server that holds key is down.
	StatusOf(key string) *tier.Status
	// PartialFault says why some keys fail though the server is up, if that is known.
	PartialFault() error
	RoundTrips() *latency.Meter
	Queued() int
	Skipped() uint64
	Identity() *ring.Identity
	// LastHeard is when the process of Identity was last known to be running.
	LastHeard() time.Time
	abilities() abilities
	// Abandon makes every call fail at once, from now on.
	Abandon()
	close() error
	ping(ctx context.Context) error
	flush(ctx context.Context) error
	// Keys lists what it holds, and fails with [ring.ErrNoListing] if it cannot. A key may come twice.
	Keys(ctx context.Context) iter.Seq2[string, error]
	// Occupancy describes each part of its memory.
	Occupancy(ctx context.Context) (map[string]tier.Occupancy, error)

	// get may leave out the item's expiry, unless q asks for it.
	get(ctx context.Context, key string, q query) (snapshot, error)
	// getAll starts to get the keys, with no expiry. The function that it returns waits for the answer to keys[i].
	getAll(ctx context.Context, keys []string, q query) answers
	// inspect is get with the expiry, which is needed to copy the item.
	inspect(key string) (snapshot, error)
	// inspectAll is inspect for many keys. Without values, a snapshot tells only whether there is an item, and its token.
	inspectAll(keys []string, values bool) answers

	// write makes the change. It must call meanwhile exactly once, preferably while it waits for the server.
	write(c change, meanwhile func()) receipt
	// writeAll starts to store or remove the items of different keys, in one request. The function
	// that it returns waits for the receipt of changes[i], which does not say what was removed.
	writeAll(changes []change) func(i int) receipt
	// swap makes the change only if the key is still as held shows it.
	swap(c change, held snapshot) receipt
	// voidTokens makes every swap against held fail. It fails itself if the key has changed.
	voidTokens(held snapshot) error
	// lease gives id the lease on key, unless the key has changed since held, which is
	// empty for a first attempt. It returns what the server holds afterwards.
	lease(key string, id uint64, held snapshot) (snapshot, error)
}

// A query says how a store is to read for a caller.
type query struct {
	ReadOptions
	// covered means that another tier can answer, so the read may fail rather than wait long for its turn.
	covered bool
}

// answers are for one goroutine at a time.
type answers func(i int) (snapshot, error)

// abilities are the ways in which stores differ.
type abilities struct {
	// decide means that it gives callers tokens, and has a [replica.node].
	decide bool
	// keepNotices means that a copy can be told from a write there: see notice.go.
	keepNotices bool
	// leaseBesideItem means that a lease leaves the key's item in place, and needs no marker.
	leaseBesideItem bool
	// dropWhenFull means that a write which finds no room removes the old item.
	dropWhenFull bool
	// flushOwnKeys means that a flush spares the keys of other programs.
	flushOwnKeys bool
}

// Only some stores have these methods.
type (
	flushChecker interface {
		CheckFlush(ctx context.Context) (checked bool, err error)
	}
	bumper interface {
		// bump counts as a use of key's item, without moving its value.
		bump(key string) (found bool, reads int, err error)
	}
	renewer interface {
		Renew(key, stamp string, keep time.Duration) error
	}
	statsReporter interface {
		Stats(ctx context.Context) (stats, settings map[string]string, err error)
		Abilities(ctx context.Context) (ring.Abilities, error)
		Evicted(ctx context.Context) (uint64, error)
	}
)

// A change is a write to one key, in terms that every store understands.
type change struct {
	key    string
	item   *memcache.Item // nil removes the key
	touch  bool           // only the item's expiry is written
	notice bool           // it is a copier's, and leaves a notice
	// cover lets a write fail rather than wait long for its turn, once another store has taken it.
	cover *tier.Cover

	// A store that keeps items past their expiry needs these as well.
	at     time.Time // when the item's expiry counts from
	rule   *Rule
	strict bool // the item may be a lock or a counter, and must not be served once it has expired
	amends bool // the item is strict if the one that it replaces was
}

func (rt *route) changeTo(item *memcache.Item, at time.Time) change {
	return change{key: rt.key, item: item, at: at, rule: rt.rule}
}

// A receipt is a store's answer to a change.
type receipt struct {
	err         error
	incarnation uint64    // of the process that answered
	token       uint64    // of the item that was stored, if the server said
	removed     *snapshot // set when write is asked to remove a key, unless it fails
}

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
