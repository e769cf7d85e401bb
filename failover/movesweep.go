package failover

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cenkalti/backoff/v4"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/spool"
	"github.com/twinring/twinring/ring"
)

// The two sweeps of a move. A healer runs them, so that they never overlap with its others.

var errMoved = errors.New("the pool's lists have changed")

// dueSweep returns the step whose sweep this client could start now, or zero.
func (h *healer) dueSweep(pl *placement) uint64 {
	if phase := pl.phase(); phase != journal.Copy && phase != journal.Purge || h.sweptStep.Load() == pl.membership.Step || h.whyNoCopy(pl) != nil {
		return 0
	}
	return pl.membership.Step
}

// whyNoSweep returns nil unless something keeps this client from running a move's sweep.
func (h *healer) whyNoSweep() error {
	if failure := h.failure.Load(); failure != nil {
		return fmt.Errorf("the last sweep stopped: %s", causeOf(*failure))
	}
	return h.whyNoCopy(h.placement.Load())
}

func (h *healer) whyNoCopy(pl *placement) error {
	if pl.phase() != journal.Copy {
		return nil
	}
	for _, m := range pl.moving().standby.replicas {
		switch id := m.Identity(); {
		case m.isDown() || m.needsFlush():
			status := m.describe()
			return fmt.Errorf("%s cannot be filled while it is %s: %s", m.name, status.State, status.Cause)
		case m.judged.Load() != id || !m.isOnRecord(id):
			return fmt.Errorf("the pool has yet to note which process %s is", m.name)
		}
	}
	if i := slices.IndexFunc(pl.serving(), h.isWorthAwaiting); i >= 0 {
		return fmt.Errorf("%s is down, and is given %v to come back", pl.serving()[i].name, awaitSourceFor*h.cfg.Timeout)
	}
	if !h.journal.Complete() {
		return errJournalIncomplete
	}
	return nil
}

func (h *healer) sweepForMove(ctx context.Context, lease *sweepLease) (err error) {
	pl := h.placement.Load()
	step := h.dueSweep(pl)
	switch {
	case step == 0:
		return nil
	case pl.phase() == journal.Purge:
		err = h.purge(ctx, lease, pl)
	case len(pl.moving().standby.replicas) > 0: // otherwise the backup ring is being removed
		err = h.copyJob(pl).run(ctx, lease)
	}
	if err == nil {
		h.sweptStep.Store(step)
		h.swept()
	}
	return err
}

// copyJob corrects the new homes, and does not only fill them. One may hold values from when it last had the key.
func (h *healer) copyJob(pl *placement) *healing {
	t := pl.moving()
	job := &healing{healer: h, placed: pl, target: t.source, onlyStandby: true}
	job.down = slices.DeleteFunc(pl.serving(), func(m *replica) bool { return !m.isDown() })
	for _, m := range t.standby.replicas {
		job.needs = append(job.needs, need{replica: m, id: m.Identity(), corrects: true})
	}
	return job
}

// finishCopy has a new home refilled later, if an old one could not tell what it held.
func (j *healing) finishCopy(ctx context.Context, n need) error {
	old := j.placed.moving().serving.replicas
	switch {
	case j.unlisted || slices.ContainsFunc(j.down, func(m *replica) bool { return m.tier <= j.target }):
		n.oweRefill()
	case !slices.Contains(old, n.replica):
		return n.missed.SetFilled(ctx)
	}
	return nil
}

// purge only frees memory, since the next move corrects whatever is left. So it passes over a node that is down.
func (h *healer) purge(ctx context.Context, lease *sweepLease, pl *placement) error {
	var names []string
	for _, name := range departedIn(pl.membership) {
		names = append(names, listsNamed(name)...)
	}
	if err := h.journal.Erase(ctx, names...); err != nil {
		return err
	}
	t := pl.moving()
	if t == nil { // the backup ring has been removed
		return nil
	}
	lease.update(func(state *journal.Lease) {
		state.Progress = journal.Progress{What: "purging the " + t.source.String() + " ring"}
	})
	for _, m := range t.serving.replicas {
		if err := h.purgeNode(ctx, lease, m); err != nil && !m.isDown() && !errors.Is(err, ring.ErrNoListing) {
			return err
		}
	}
	return nil
}

func (h *healer) purgeNode(ctx context.Context, lease *sweepLease, m *replica) error {
	s := &sweep{pool: h.pool, lease: lease, strays: true, wants: func(*route) bool { return true }, rate: healRate * healRateServers}
	s.visit = func(ctx context.Context, keys []string) ([]string, error) {
		if err := m.Status().Err; err != nil {
			return nil, backoff.Permanent(err)
		}
		h.yieldToCallers(ctx)
		transfers := make([]transfer, len(keys))
		for i, key := range keys {
			transfers[i] = transfer{key, m, removeStray}
		}
		return h.reconciler.sweepKeys(ctx, transfers, false, new(SyncReport))
	}
	keys := new(spool.Spool)
	defer keys.Close()
	if err := s.list(ctx, m, keys); err != nil {
		return err
	}
	return s.walk(ctx, keys, nil, 0, func(int) {})
}

// removeStray is the strategy of a purge. The token keeps a delete that is slow on its way from hitting what a later move has put there.
func removeStray(rt *route, target snapshot) error {
	if !rt.placement.isStray(rt.key, target.replica) {
		return errPresent
	}
	return target.replica.replace(change{key: rt.key}, target)
}
