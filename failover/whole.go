package failover

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// Waiting says why a pool is not whole yet.
type Waiting struct {
	// For has a sentence for each reason.
	For []string `json:"waiting_for,omitempty"`
	// Sweeps are those that are running, in any client.
	Sweeps []SweepProgress `json:"sweeps,omitempty"`
}

// AwaitWhole returns nil once every server is up, believed and filled, and has missed nothing, so that any one
// may be lost, and no move is wanted or under way. Meanwhile this client repairs and sweeps if no other does, and calls progress, if not nil, at each look.
// If a node cannot list its keys, it ends with [ring.ErrNoListing] instead.
func (c *Chain) AwaitWhole(ctx context.Context, progress func(Waiting)) error {
	p := c.pool
	p.waiters.Add(1)
	defer p.waiters.Add(-1)
	// Writers take a while to tell Redis what a server missed, so one look is not enough.
	var wholeSince, announced time.Time
	asked := make(map[*replica]bool)
	for {
		_ = c.Ping(ctx) // the states tell the outcome
		if err := c.surveyor.awaitSurvey(ctx); err != nil {
			return err
		}
		if time.Since(announced) > p.lateWrite && p.announce(ctx, nil) == nil {
			announced = time.Now()
		}
		switch waiting := c.lookAtPool(ctx, asked); {
		case ctx.Err() != nil:
			return ctx.Err()
		case len(waiting.For) > 0:
			if wholeSince = (time.Time{}); progress != nil {
				progress(waiting)
			}
		case wholeSince.IsZero():
			wholeSince = time.Now()
		case time.Since(wholeSince) > p.lateWrite:
			return p.requireListings(ctx)
		}
		if !tier.Sleep(ctx, p.cfg.Timeout/2) {
			return ctx.Err()
		}
	}
}

// mayLackKeys is true of a server that no sweep is known to have filled, and that may be new or have restarted unseen.
// A refill can copy old values from a ring whose missed writes we do not know, so without Redis only a recent start counts.
func (p *pool) mayLackKeys(m *replica, healing journal.Healing) bool {
	id := m.Identity()
	switch {
	case healing.Filled(m.missed):
		return false
	case !p.journal.Shared():
		return time.Since(id.Started) < p.cfg.WarmFor && slices.ContainsFunc(p.replicas(), func(other *replica) bool {
			return other.tier != m.tier && !id.StartedBefore(other.Identity().Started)
		})
	}
	return m.tier != Master || p.isYoungerThanABackup(m)
}

func (p *pool) isYoungerThanABackup(m *replica) bool {
	return slices.ContainsFunc(p.replicasOf(Backup), func(backup *replica) bool {
		return backup.incarnation() != 0 && backup.Identity().StartedBefore(m.Identity().Started)
	})
}

// requireListings fails if some node's keys can never have been copied from it.
func (p *pool) requireListings(ctx context.Context) error {
	for _, m := range p.replicas() {
		if node, ok := m.store.(statsReporter); ok && !p.hasOneTier() {
			if can, err := node.Abilities(ctx); err == nil && !can.Listing {
				return fmt.Errorf("twinring: every server is up and repaired, but the other tiers may lack what %s holds: %w", m.name, ring.ErrNoListing)
			}
		}
	}
	return nil
}

// lookAtPool asks for a refill of each server that may lack keys, unless it has asked before.
func (c *Chain) lookAtPool(ctx context.Context, asked map[*replica]bool) (w Waiting) {
	p := c.pool
	healing, err := p.journal.Healing(ctx)
	w.Sweeps = sweepsOf(healing)
	if own := c.healer.lease.Load(); own != nil && !own.shared {
		w.Sweeps = append(w.Sweeps, own.progress())
	}
	needsSweep := false
	w.For = c.whyMoving(ctx)
	moving := len(w.For) > 0
	for _, m := range p.replicas() {
		if err == nil && !moving && !m.isDown() && !asked[m] && p.mayLackKeys(m, healing) && !p.cfg.Observer {
			if asked[m] = true; m.refills.Depth() == 0 {
				m.oweRefill()
			}
		}
		if reason := c.healer.whyNotWhole(m); reason != "" {
			w.For = append(w.For, m.name+" "+reason)
		}
		needsSweep = needsSweep || m.refills.Depth() > 0 || m.needsFlush() || m.isSuspectRedis()
	}
	if slices.ContainsFunc(p.replicas(), (*replica).awaitsCutOffWriter) {
		w.For = append(w.For, "some client has writes that it cannot tell Redis of, so sweeps leave out what only Redis has: find the client that reports Redis down")
	}
	if obstacle := p.fleet.Load().obstacle(true); obstacle != nil {
		w.For = append(w.For, obstacle.Error())
	}
	if failure := c.healer.failure.Load(); failure != nil && needsSweep {
		w.For = append(w.For, "the last sweep stopped: "+causeOf(*failure))
	}
	if len(w.For) == 0 && (err != nil || !p.journal.Complete()) {
		w.For = append(w.For, errJournalIncomplete.Error())
	}
	return w
}

func (h *healer) whyNotWhole(m *replica) string {
	switch status := m.describe(); {
	case (status.State == Overflowed || status.State == Suspect) && h.cannotList(m):
		return fmt.Sprintf("is %s, and cannot list its keys for a sweep: run `twinring readmit %s`", status.State, m.name)
	case status.State != Up:
		return fmt.Sprintf("is %s: %s", status.State, status.Cause)
	case status.Degraded != "":
		return "fails for some keys: " + status.Degraded
	case m.refills.Depth() > 0:
		return "has yet to be refilled"
	case m.checks.Depth() > 0:
		return "has copies that are yet to be compared with the master's"
	case m.judged.Load() != m.Identity() || !m.isOnRecord(m.Identity()) && m.record.Load().Exists():
		return "has changed its process, which the pool has yet to note"
	}
	return ""
}
