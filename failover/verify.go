package failover

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/spool"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// maxExamples is how many keys a [Discrepancy] names.
const maxExamples = 3

// VerifyOptions say how the tiers are compared.
type VerifyOptions struct {
	// Repair gives each mirror what the master holds, or removes its copy if the master has none.
	Repair bool
	// Sample, if not zero, is about how many keys to compare: the first that each server lists.
	Sample int
	// Rate is how many keys to look at in a second. Zero is no limit.
	Rate int
	// Progress, if not nil, is called now and then.
	Progress func(SweepProgress)
}

// A VerifyReport counts keys.
type VerifyReport struct {
	Compared int `json:"compared"`
	// Differing are those of them with a copy that differs, is missing, or outlives a master that has evicted nothing.
	Differing int `json:"differing"`
	// Changing keys were being written or repaired, and were not compared.
	Changing      int           `json:"changing"`
	Discrepancies []Discrepancy `json:"discrepancies"`
}

// A Discrepancy counts the wrong copies of one policy's keys in one tier.
type Discrepancy struct {
	Tier   Source `json:"tier"`
	Policy string `json:"policy"`
	// Differ have another value, other flags or another expiry than the master's item.
	Differ  int `json:"differ"`
	Missing int `json:"missing"`
	// Outlive have no item in the master, which has evicted it, or alone was told to delete it.
	Outlive  int      `json:"outlive"`
	Repaired int      `json:"repaired"`
	Examples []string `json:"examples"`
}

// Verify compares each key's mirrors with its master, under live traffic. It leaves out the
// tiers that some live client does not write the key to. Every server must be up and believed.
func (c *Chain) Verify(ctx context.Context, opts VerifyOptions) (VerifyReport, error) {
	p := c.pool
	if err := c.mayVerify(ctx, opts); err != nil {
		return VerifyReport{}, err
	}
	defer c.settler.drain(context.WithoutCancel(ctx)) // the last copies have a second look to come
	v := &verifier{pool: p, surveyor: c.surveyor, reconciler: c.reconciler, repairs: opts.Repair, evictions: evictionsOf(ctx, p.replicasOf(Master))}
	s := &sweep{pool: p, rate: opts.Rate, waits: p.lateWrite, visit: v.visit, wants: func(rt *route) bool { return len(v.mirrorsOf(rt)) > 0 }}
	what := "verify"
	if opts.Repair {
		what += " and repair"
	}
	if opts.Sample > 0 {
		what, s.sample = what+" a sample", max(opts.Sample/len(p.replicas()), 1)
	}
	err := p.inTurn(ctx, what, what, func(ctx context.Context, lease *sweepLease) error {
		keys := new(spool.Spool)
		defer keys.Close()
		if err := s.listAll(ctx, p.replicas(), keys); err != nil {
			return err
		}
		s.lease = lease
		return s.walk(ctx, keys, nil, 0, func(int) {
			if opts.Progress != nil {
				opts.Progress(lease.progress())
			}
		})
	})
	slices.SortFunc(v.report.Discrepancies, func(a, b Discrepancy) int {
		return cmp.Or(cmp.Compare(a.Tier, b.Tier), cmp.Compare(a.Policy, b.Policy))
	})
	if err != nil {
		return v.report, err
	}
	outcome := journal.Verification{At: time.Now(), Compared: v.report.Compared, Differing: v.report.Differing}
	if opts.Repair {
		outcome.Differing = 0
	}
	return v.report, p.journal.SetVerified(ctx, outcome)
}

func (c *Chain) mayVerify(ctx context.Context, opts VerifyOptions) error {
	p := c.pool
	switch {
	case opts.Rate < 0 || opts.Sample < 0:
		return errors.New("twinring: a verification's rate and sample cannot be negative")
	case p.placement.Load().phase() != journal.Stable:
		return errors.New("twinring: a ring is moving; run `twinring wait` first")
	case p.hasOneTier():
		return errors.New("twinring: there is only one tier, and so nothing to compare")
	}
	healing, err := p.journal.Healing(ctx)
	if err != nil {
		return err
	}
	for _, m := range p.replicas() {
		if m.tier == Master && !m.warming() && !healing.Filled(m.missed) && p.isYoungerThanABackup(m) && time.Since(m.Identity().Started) < p.cfg.WarmFor {
			return errors.New("twinring: " + m.name + " has just restarted, and may lack what the mirrors rightly hold; run `twinring wait`, and without Redis let TWINRING_WARM_FOR pass")
		}
		if m.Identity().Proxy {
			return errors.New("twinring: " + m.name + " is a proxy: " + ring.ErrNoListing.Error())
		}
		if status := m.describe(); status.State == Down || status.State == Overflowed || status.State == Suspect {
			return tier.Unavailable(errors.New(m.name + " is " + string(status.State) + ": " + status.Cause))
		}
	}
	if err := p.announce(ctx, nil); err != nil {
		return err
	}
	return p.fleet.Load().obstacle(true)
}

// Verified returns the outcome of the last verification by any client of the pool. At is zero if there has been none.
func (c *Chain) Verified() (at time.Time, compared, differing int) {
	last := c.pool.fleet.Load().Verified
	return last.At, last.Compared, last.Differing
}
