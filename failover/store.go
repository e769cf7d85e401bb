package failover

import (
	"context"
	"iter"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/latency"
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
	// getAll starts to get the keys. The function that it returns waits for the answer to keys[i].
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
