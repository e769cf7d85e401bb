package failover

import (
	"cmp"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/marker"
	"github.com/twinring/twinring/internal/tier"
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
	done         bool
	decider      *replica  // the first ring node that answered
	incarnations [2]uint64 // of the master and the backup, if they answered
	expires      time.Time // of the value, if the tier told
	generation   uint32    // of the key in the local tier, before the read
}

// shouldAsk reports whether m's answer is needed and would count.
func (r *reading) shouldAsk(m *replica) bool {
	if r.done {
		return false
	}
	err := m.readable(r.key)
	if err != nil {
		r.noteFailure(err)
	}
	return err == nil
}

func (r *reading) noteFailure(cause error) {
	if r.decider == nil && r.Outage == nil {
		r.Outage = tier.Unavailable(cause)
	}
}

// note takes in m's answer. A value ends the read, and so does the miss of a master that
// is not warming. An expired copy counts only while no ring answers.
func (r *reading) note(m *replica, held *snapshot, err error) {
	if err != nil {
		r.noteFailure(err)
		return
	}
	if r.answered = true; m.can.decide {
		r.decider, r.Outage = cmp.Or(r.decider, m), nil
		r.incarnations[m.tier-Master] = held.incarnation
	}
	switch {
	case held.expired && (r.Outage == nil || !r.rule.servesStale(held)):
	case held.isValue():
		r.Result = Result{Value: held.Value, Flags: held.Flags, CasID: held.CasID, Source: m.tier, Stale: held.expired, Age: held.age}
		if r.expires = held.expires; held.expired {
			r.Cause = r.Outage
		}
	default: // every operation treats a marker as absent
		r.Lease, r.NoRow = cmp.Or(r.Lease, held.lease), held.kind == marker.NoRow
	}
	r.done = r.Source != 0 || r.NoRow || m.tier == Master && !m.warming()
}

// needsRefill reports whether a warming master lacks what the backup holds.
func (r *reading) needsRefill() bool { return r.Source == Backup && r.decider.tier == Master }

func (r *reading) valueDigest() uint64 {
	return digestOf(&memcache.Item{Value: r.Value, Flags: r.Flags})
}

func (rule *Rule) servesStale(expired *snapshot) bool {
	return !expired.strict && time.Since(expired.expires) <= rule.MaxStale
}
