package failover

import (
	"cmp"
	"errors"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/marker"
	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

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

	covered bool // Redis answered
}

// Err is nil for a value, a miss if some tier could say so, and otherwise the outage.
func (f *Finding) Err() error {
	switch {
	case f.Source != 0:
		return nil
	case f.Outage == nil || f.covered:
		return memcache.ErrCacheMiss
	}
	return f.Outage
}

// A reading is one key falling through the tiers. It holds the rules of which
// answer counts, and does no I/O, so that single reads, batched reads and
// deletes cannot disagree.
type reading struct {
	route
	Finding
	done    bool
	decider *member // the first ring that answered
	expires time.Time
	// incarnations are those of the master and the backup that answered.
	incarnations [2]uint64
}

// wants reports whether to ask m.
func (r *reading) wants(m *member) bool {
	if r.done {
		return false
	}
	err := m.distrust(r.key)
	if err != nil {
		r.unanswered(err)
	}
	return err == nil
}

func (r *reading) unanswered(cause error) {
	if r.decider == nil && r.Outage == nil {
		r.Outage = tier.Unavailable(cause)
	}
}

func (r *reading) hearRing(m *member, reply *ring.Command) {
	if reply.Err != nil && !errors.Is(reply.Err, memcache.ErrCacheMiss) {
		r.unanswered(reply.Err)
		return
	}
	r.decider, r.Outage = cmp.Or(r.decider, m), nil
	r.incarnations[m.tier-Master] = reply.Incarnation
	if reply.Err == nil && r.isValue(reply.Flags, reply.Value) {
		r.Result = Result{Value: reply.Value, Flags: reply.Flags, CasID: reply.CasID, Source: m.tier}
	}
	r.done = r.Source != 0 || r.NoRow || m.tier == Master && !m.warming()
}

func (r *reading) hearRedis(rec *redistier.Record) {
	r.covered = true
	if rec == nil {
		return
	}
	now := time.Now()
	expired := rec.Expired(now)
	if expired && (r.Outage == nil || !r.rule.servesStale(rec, now)) || !r.isValue(rec.Flags, rec.Value) {
		return
	}
	r.Result = Result{Value: rec.Value, Flags: rec.Flags, Source: Redis, Stale: expired, Age: max(now.Sub(rec.Written), 0)}
	r.expires = rec.Expires
	if expired {
		r.Cause = r.Outage
	}
}

// isValue takes note of a marker, which every operation treats as absent.
func (r *reading) isValue(flags uint32, value []byte) bool {
	kind, id := marker.Parse(flags, value)
	if kind == marker.Lease {
		r.Lease = cmp.Or(r.Lease, id)
	}
	r.NoRow = r.NoRow || kind == marker.NoRow
	return kind == marker.None
}

// wantsRefill reports whether a warming master lacks what the backup holds.
func (r *reading) wantsRefill() bool { return r.Source == Backup && r.decider.tier == Master }

func (rule *Rule) servesStale(expired *redistier.Record, now time.Time) bool {
	return !expired.Strict && now.Sub(expired.Expires) <= rule.MaxStale
}
