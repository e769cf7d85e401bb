package failover

import (
	"cmp"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/marker"
	"github.com/twinring/twinring/internal/tier"
)

// A Source is where a value came from.
type Source uint8

// The sources. The zero Source goes with an error.
const (
	Master Source = iota + 1
	Backup
	Redis
	Local
	Origin
	Default
)

// String returns "master", "backup", "redis", "local", "origin" or "default".
func (s Source) String() string {
	if s > Default {
		s = 0
	}
	return [...]string{"none", "master", "backup", "redis", "local", "origin", "default"}[s]
}

// MarshalText returns the same word as String.
func (s Source) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// A Result is a value, with where it came from and how far to trust it.
type Result struct {
	// Value belongs to the caller.
	Value []byte
	Flags uint32
	// CasID is a token for CompareAndSwap. Only the rings give one, and a local copy keeps it.
	CasID  uint64
	Source Source
	// Stale means that the value stands in for a fresh one: it has expired, comes from a
	// Redis that has gone back in time, or is an old copy or a fallback served instead of a load.
	Stale bool
	// Age is the time since a Redis or local copy was written, and otherwise zero.
	Age time.Duration
	// Cause says why a stale value was served.
	Cause error
}

// A Finding is what a read learnt about a key.
type Finding struct {
	// Result has a zero Source if there was no value.
	Result
	// Lease is the id of the rebuild whose marker was found, or zero.
	Lease uint64
	// NoRow means that the origin was lately found to have no such row.
	NoRow bool
	// Outage says why no ring answered, and is nil if one did.
	Outage error
	// Withheld is not zero if [ReadOptions.Room] refused the value, and is about its size.
	Withheld int
	// Expiration is the item's, if [ReadOptions.Expiry] asked for it. It is negative if the node cannot tell.
	Expiration int32
	// Expires is when the value does, and zero if that is never or not known. A ring tells it only under [Rule.ReadsExpiry].
	Expires time.Time

	answered bool // by some tier, if only with a miss
}

// Err is nil for a value, a miss if some tier could say so, and otherwise the outage.
func (f *Finding) Err() error {
	switch {
	case f.Source != 0:
		return nil
	case f.Outage == nil || f.answered:
		return memcache.ErrCacheMiss
	}
	return f.Outage
}

// A reading is the state of one key's read as it falls through the tiers. It holds the
// rules of which answer counts and does no I/O, so that single reads, batched reads and
// deletes cannot disagree.
type reading struct {
	route
	Finding
	options ReadOptions
	// forWrite means that the caller needs the deciding node's token, and will wait for that node however slow.
	forWrite bool
	// unfetched are the replicas that were passed over only because we have not fetched their lists,
	// and foundClean are those of which Redis has since said that they missed no write to the key.
	unfetched, foundClean [maxTiers]bool // by position in the route

	done         bool
	wasWarming   bool      // the master, before it was asked
	lockInDoubt  bool      // only a suspect record was found, which may be a lock or a counter
	decider      *replica  // the first ring node that answered
	incarnations [2]uint64 // of the master and the backup, if they answered
	stamp        string    // of a Redis record whose value was withheld
	generation   uint32    // of the key in the local tier, before the read
}

// shouldAsk reports whether the answer from a position of the route is needed and would count.
func (r *reading) shouldAsk(position int) bool {
	if r.done || position >= r.n {
		return false
	}
	if position == 0 {
		r.wasWarming = r.master().warming()
	}
	err := r.mayBelieve(position)
	if err != nil {
		r.unfetched[position] = r.homes[position].isUnfetched(r.key)
		r.noteFailure(err)
	}
	return err == nil
}

// mayBelieve returns nil if the replica at a position may answer, and otherwise the reason.
func (r *reading) mayBelieve(position int) error {
	if r.foundClean[position] && r.homes[position].isUnfetched(r.key) {
		return nil
	}
	return r.homes[position].readable(r.key)
}

// query says how to ask the replica at a position.
func (r *reading) query(position int) query {
	q := query{ReadOptions: r.options}
	q.Expiry = q.Expiry || r.rule.ReadsExpiry
	q.covered = !r.forWrite && slices.ContainsFunc(r.homes[position+1:r.n], func(m *replica) bool { return m.readable(r.key) == nil })
	return q
}

// needsUnfetched reports whether a replica that was passed over should be asked after all. That is so if no ring
// has given a value. A write also needs a master that processes which have fetched its list are using, or this could happen:
//
//  1. The master returns. Z knows its list, and increments a key there that it has not missed.
//  2. We increment the same key on the backup, and one of the two is lost.
func (r *reading) needsUnfetched() bool {
	return r.unfetched != [maxTiers]bool{} &&
		(r.Source != Master && r.Source != Backup && !r.NoRow || r.forWrite && r.unfetched[0] && r.master().missed.Deferred())
}

// restart forgets the answers so far.
func (r *reading) restart() {
	*r = reading{route: r.route, options: r.options, forWrite: r.forWrite, foundClean: r.foundClean, generation: r.generation}
}

func (r *reading) noteFailure(cause error) {
	if r.decider == nil && r.Outage == nil {
		r.Outage = tier.Unavailable(cause)
	}
}

// note takes in m's answer. A value ends the read, and so does the miss of a master that
// is not warming. An expired or suspect copy counts only while no ring answers.
func (r *reading) note(m *replica, held *snapshot, err error) {
	if err == nil && m.isDistrusted() {
		err = suspectError(m.name)
	}
	if err != nil {
		r.noteFailure(err)
		return
	}
	if r.answered = true; m.can.decide {
		r.decider, r.Outage = cmp.Or(r.decider, m), nil
		r.incarnations[m.tier-Master] = held.incarnation
	}
	stale := held.expired || held.suspect
	r.lockInDoubt = held.suspect && held.strict && !held.expired && held.isValue()
	switch {
	case stale && (r.Outage == nil || !r.rule.servesStale(held)):
	case held.isValue():
		r.Result = Result{Value: held.Value, Flags: held.Flags, CasID: held.CasID, Source: m.tier, Stale: stale, Age: held.age}
		if r.Expires, r.Expiration, r.Withheld = held.expires, held.Expiration, held.withheld; stale {
			r.Cause = r.Outage
		}
		if r.stamp = held.stamp; r.options.Expiry && m.can.decide && !m.Identity().TellsExpiry() {
			r.Expiration = -1
		}
		if r.rule.ReadsExpiry {
			r.Expires = held.expiryTime()
		}
	default: // every operation treats a marker as absent
		r.Lease, r.NoRow = cmp.Or(r.Lease, held.lease), held.kind == marker.NoRow
	}
	r.done = r.Source != 0 || r.NoRow || m.tier == Master && !r.wasWarming && !m.warming()
}

// needsRefill reports whether a warming master lacks what the backup holds.
func (r *reading) needsRefill() bool {
	return r.Source == Backup && r.decider.tier == Master && (r.Withheld == 0 || r.forWrite)
}

// hasFound reports whether held is the Redis record that the reading ended with.
func (r *reading) hasFound(held *snapshot) bool {
	if r.Withheld > 0 {
		return held.stamp == r.stamp
	}
	return held.digest() == r.valueDigest()
}

func (r *reading) valueDigest() uint64 {
	return digestOf(&memcache.Item{Value: r.Value, Flags: r.Flags})
}

// servesStale is for a copy that has expired or is suspect.
func (rule *Rule) servesStale(held *snapshot) bool {
	if !held.expired {
		return rule.MaxStale > 0 && held.isValue()
	}
	return !held.strict && time.Since(held.expires) <= rule.MaxStale
}
