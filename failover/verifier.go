package failover

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/marker"
	"github.com/twinring/twinring/internal/tier"
)

// A flaw is a way for a copy to be wrong.
type flaw uint8

const (
	flawless flaw = iota
	differs
	missing
	outlives
)

// A verifier compares the copies of one batch of keys at a time.
//
// The tiers are not read at one instant, and a write does not reach them at one. So a copy counts as
// wrong only if a second look, once writes have had time to settle, finds the same items with the
// same tokens, and the journal lists neither.
type verifier struct {
	*pool
	surveyor   *surveyor
	reconciler *reconciler
	repairs    bool
	evictions  map[*replica]uint64
	report     VerifyReport
}

// A comparison is one look at a key.
type comparison struct {
	key   string
	err   error
	flaws [maxTiers]flaw // by position in the route, as are the tokens
	// tokens tell whether an item has been written since. An item that stays as it was has the same.
	tokens   [maxTiers]itemToken
	source   Source // the tier that the others are compared with
	changing bool
}

type itemToken struct {
	casID uint64
	stamp string
}

func (c *comparison) isFlawed() bool { return c.flaws != [maxTiers]flaw{} }

func (v *verifier) mirrorsOf(rt *route) []*replica {
	fleet := v.fleet.Load()
	return slices.DeleteFunc(slices.Clone(rt.replicas()[1:]), func(m *replica) bool { return !fleet.writes(rt.key, m.tier) })
}

func (v *verifier) visit(ctx context.Context, keys []string) (failed []string, err error) {
	v.surveyor.catchUp(ctx)
	looks := make([]comparison, len(keys))
	batch.Each(len(keys), func(i int) { looks[i] = v.compare(keys[i]) })
	if slices.ContainsFunc(looks, func(c comparison) bool { return c.isFlawed() }) && !tier.Sleep(ctx, v.lateWrite) {
		return nil, ctx.Err()
	}
	batch.Each(len(looks), func(i int) {
		if looks[i].isFlawed() {
			v.confirm(&looks[i])
		}
	})
	if v.repairs {
		v.repair(ctx, looks)
	}
	for i := range looks {
		if c := &looks[i]; c.err != nil {
			failed, err = append(failed, c.key), c.err
		} else {
			v.count(c)
		}
	}
	return failed, err
}

func (v *verifier) compare(key string) comparison {
	c := comparison{key: key}
	rt, _ := v.route(key)
	var held [maxTiers]snapshot
	for _, m := range append(v.mirrorsOf(&rt), rt.master()) {
		position := slices.Index(rt.replicas(), m)
		if held[position], c.err = m.inspect(key); c.err != nil {
			return c
		}
		s := &held[position]
		c.tokens[position] = itemToken{s.CasID ^ s.digest(), s.stamp}
		// A key that is being loaded, or is about to expire, is no more at rest than one that is being written.
		c.changing = c.changing || s.kind == marker.Lease || s.isValue() && !s.expired && s.Expiration != expiry.Past && s.expiresSoon()
	}
	source := &held[0]
	if i := slices.IndexFunc(held[:], func(s snapshot) bool { return isLive(&s) }); i > 0 && rt.master().warming() {
		source = &held[i] // as in a read
	}
	for position := range held {
		if c.source = source.replica.tier; held[position].wasRead() && !c.changing {
			c.flaws[position] = flawOf(source, &held[position])
		}
	}
	return c
}

func isLive(s *snapshot) bool { return s.isValue() && !s.expired }

func flawOf(source, held *snapshot) flaw {
	switch {
	case !isLive(source) && !isLive(held):
		return flawless
	case !isLive(source):
		return outlives
	case !isLive(held):
		return missing
	case source.digest() != held.digest():
		return differs
	case source.Expiration == expiry.Past || held.Expiration == expiry.Past: // not known
		return flawless
	}
	now := time.Now()
	if expiry.Time(now, source.Expiration).Sub(expiry.Time(now, held.Expiration)).Abs() > 2*clockGrain {
		return differs
	}
	return flawless
}

// confirm takes the second look. The journal is asked on both sides of it, since an entry can be made or cleared meanwhile.
func (v *verifier) confirm(first *comparison) {
	rt, _ := v.route(first.key)
	isListed := func(m *replica) bool { return !m.missed.Clean(first.key) || !m.checks.Clean(first.key) }
	listed := slices.ContainsFunc(rt.replicas(), isListed)
	switch second := v.compare(first.key); {
	case second.err != nil || !second.isFlawed():
		*first = second
	case !v.journal.Complete():
		first.err = tier.Unavailable(errJournalIncomplete)
	case listed || second.tokens != first.tokens || second.flaws != first.flaws || slices.ContainsFunc(rt.replicas(), isListed):
		*first = comparison{key: first.key, changing: true}
	}
}

// repair sets the error of each comparison whose copies it could not mend. That includes one that is
// changing, since a client that writes only the master would leave its mirrors wrong.
func (v *verifier) repair(ctx context.Context, looks []comparison) {
	var transfers []transfer
	var causes []*comparison
	for i := range looks {
		c := &looks[i]
		if c.err != nil || !c.isFlawed() && !c.changing {
			continue
		}
		rt, _ := v.route(c.key)
		for position, m := range rt.replicas() {
			if c.flaws[position] != flawless || c.changing && m.tier != Master && v.fleet.Load().writes(c.key, m.tier) {
				transfers, causes = append(transfers, transfer{c.key, m, v.mend(cmp.Or(c.source, Master))}), append(causes, c)
			}
		}
	}
	failed, err := v.reconciler.sweepKeys(ctx, transfers, true, new(SyncReport))
	slices.Sort(failed)
	for _, c := range causes {
		if _, found := slices.BinarySearch(failed, c.key); found || err != nil && failed == nil {
			c.err = err
		}
	}
}

// mend is the strategy of a verifier.
func (v *verifier) mend(sourceTier Source) strategy {
	return func(rt *route, target snapshot) error {
		from, _ := rt.in(sourceTier)
		source, err := from.inspectClean(rt.key)
		switch {
		case err != nil:
			return tier.Unavailable(err)
		case !v.journal.Complete():
			return tier.Unavailable(errJournalIncomplete)
		case source.isEmpty() && (source.warming || target.expired) || target.replica.tier == Master && target.found:
			return errSkipped
		}
		return v.reconciler.correct(rt, source, target)
	}
}

func (v *verifier) count(c *comparison) {
	if c.changing {
		v.report.Changing++
		return
	}
	rt, _ := v.route(c.key)
	evicted, known := v.evictions[rt.master()]
	wrong := false
	for position, m := range rt.replicas() {
		if f := c.flaws[position]; f != flawless {
			v.discrepancy(m.tier, rt.rule.Name).add(c.key, f, v.repairs)
			wrong = wrong || f != outlives || known && evicted == 0
		}
	}
	if v.report.Compared++; wrong {
		v.report.Differing++
	}
}

func (v *verifier) discrepancy(source Source, policy string) *Discrepancy {
	all := &v.report.Discrepancies
	i := slices.IndexFunc(*all, func(d Discrepancy) bool { return d.Tier == source && d.Policy == policy })
	if i < 0 {
		i, *all = len(*all), append(*all, Discrepancy{Tier: source, Policy: policy})
	}
	return &(*all)[i]
}

func (d *Discrepancy) add(key string, f flaw, repaired bool) {
	*map[flaw]*int{differs: &d.Differ, missing: &d.Missing, outlives: &d.Outlive}[f]++
	if repaired {
		d.Repaired++
	}
	if len(d.Examples) < maxExamples {
		d.Examples = append(d.Examples, key)
	}
}
