package failover

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/marker"
	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/ring"
)

// redisStore is the [store] of the long-lived copies.
type redisStore struct {
	*redistier.Store
	runs *redisRuns
}

// Addr is empty, since Redis's URL may hold a password.
func (redisStore) Addr() string { return "" }

// Identity is all zero, as for a node behind a proxy.
func (s redisStore) Identity() *ring.Identity { return &s.runs.noIdentity }

func (redisStore) LastHeard() time.Time { return time.Time{} }

func (redisStore) abilities() abilities {
	return abilities{leaseBesideItem: true, dropWhenFull: true, flushOwnKeys: true}
}

func (s redisStore) Keys(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for key, err := range s.Store.Keys(ctx) {
			if errors.Is(err, redistier.ErrRefused) {
				err = fmt.Errorf("%w: %w", ring.ErrNoListing, err)
			}
			if !yield(key, err) {
				return
			}
		}
	}
}

func (s redisStore) close() error { return s.Close() }

func (s redisStore) ping(ctx context.Context) error { return s.Ping(ctx) }

func (s redisStore) flush(ctx context.Context) error { return s.Flush(ctx) }

// get is never covered, since no tier comes after Redis.
func (s redisStore) get(ctx context.Context, key string, q query) (snapshot, error) {
	return s.judge(key, s.Get(ctx, q.Room, key)[0])
}

func (s redisStore) judge(key string, c redistier.Copy) (snapshot, error) {
	held := snapshotOfCopy(key, c)
	held.suspect, held.withheld = s.runs.distrusts(c.Run), c.Withheld
	return held, c.Err
}

func (s redisStore) getAll(ctx context.Context, keys []string, q query) answers {
	copies := sync.OnceValue(func() []redistier.Copy { return s.Get(ctx, q.Room, keys...) })
	return func(i int) (snapshot, error) { return s.judge(keys[i], copies()[i]) }
}

func (s redisStore) inspect(key string) (snapshot, error) {
	return s.get(context.Background(), key, query{})
}

func (s redisStore) inspectAll(keys []string, _ bool) answers {
	return s.getAll(context.Background(), keys, query{})
}

func (s redisStore) writeAll(changes []change) func(i int) receipt {
	writes := make([]redistier.Write, len(changes))
	for i := range changes {
		c := &changes[i]
		writes[i] = redistier.Write{Key: c.key, Record: c.record(), Terms: c.terms()}
	}
	outcome := s.WriteAll(writes)
	return func(i int) receipt { return receipt{err: outcome(i)} }
}

func (s redisStore) write(c change, meanwhile func()) receipt {
	defer meanwhile()
	switch {
	case c.item == nil:
		record, err := s.Delete(c.key, c.cover)
		removed := snapshotOfCopy(c.key, redistier.Copy{Record: record})
		return receipt{err: err, removed: &removed}
	case c.touch:
		return receipt{err: s.Touch(c.key, expiry.Time(c.at, c.item.Expiration), c.terms())}
	case c.amends && !c.strict:
		return receipt{err: s.Amend(c.key, c.record(), c.terms())}
	}
	return receipt{err: s.Put(c.key, c.record(), c.terms())}
}

// swap goes by the lease's id if held came from lease, and otherwise by the record's stamp.
func (s redisStore) swap(c change, held snapshot) receipt {
	switch {
	case c.touch:
		return receipt{err: s.TouchIf(c.key, held.stamp, expiry.Time(c.at, c.item.Expiration), c.terms())}
	case held.CasID == 0:
		return receipt{err: s.Swap(c.key, held.stamp, c.record(), c.terms())}
	case c.item == nil:
		return receipt{err: s.Release(c.key, held.CasID)}
	}
	return receipt{err: s.Fill(c.key, held.CasID, c.record(), c.terms())}
}

func (s redisStore) voidTokens(held snapshot) error { return s.Restamp(held.Key, held.stamp) }

func (s redisStore) lease(key string, id uint64, held snapshot) (snapshot, error) {
	grab := redistier.Always
	if !held.found {
		grab = redistier.IfFree
	} else if held.lease == id {
		grab = redistier.IfOurs
	}
	holder, err := s.Lease(key, id, ReservationLife, grab)
	return snapshot{Item: memcache.Item{Key: key, CasID: holder}, found: true, kind: marker.Lease, lease: holder}, err
}

// terms keep a record no longer than it can be served.
func (c *change) terms() redistier.Terms {
	if c.item == nil {
		return redistier.Terms{Cover: c.cover}
	}
	keep := c.rule.RedisTTL
	if expires := expiry.Time(c.at, c.item.Expiration); !expires.IsZero() && c.rule.MaxStale < keep {
		keep = min(keep, expires.Add(max(c.rule.MaxStale, 0)).Sub(c.at))
	}
	return redistier.Terms{Keep: keep, Cover: c.cover}
}

func (c *change) record() *redistier.Record {
	if c.item == nil {
		return nil
	}
	return &redistier.Record{Value: c.item.Value, Flags: c.item.Flags, Written: c.at, Expires: expiry.Time(c.at, c.item.Expiration), Strict: c.strict}
}

func snapshotOfCopy(key string, c redistier.Copy) snapshot {
	switch {
	case c.Record == nil && c.Stamp == "":
		return snapshot{}
	case c.Record == nil: // there is only a lease, which must not pass for an empty value
		return snapshot{Item: memcache.Item{Flags: marker.Flags}, found: true, kind: marker.Lease, stamp: c.Stamp}
	}
	held, now := snapshotOfItem(&memcache.Item{Key: key, Value: c.Record.Value, Flags: c.Record.Flags}), time.Now()
	held.stamp, held.age, held.strict = c.Stamp, max(now.Sub(c.Record.Written), 0), c.Record.Strict
	if held.expires, held.expired = c.Record.Expires, c.Record.Expired(now); !held.expires.IsZero() {
		held.Expiration = expiry.After(now, held.expires.Sub(now))
	}
	return held
}
