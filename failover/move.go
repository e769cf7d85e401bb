package failover

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// A move takes one ring from its list to another. Each phase starts when every live client has
// acknowledged the one before, so what a phase needs is in place everywhere.
//
//	join    Writes go to a key's new home too, which is its standby.
//	copy    A sweep makes each new home agree with the old one, whatever it held before.
//	ready   Each client makes sure that it reaches the new nodes, and that they have missed nothing.
//	hold    Conditional writes on moving keys wait, since two homes must never decide at once.
//	settle  The writes that raced with the last of those are settled, while the old home still counts.
//	switch  The new home is read and decides, and the old one is the standby.
//	leave   The old home gets no more writes.
//	purge   A sweep removes the keys that the remaining nodes no longer own.
//
// A hold that takes too long goes back to ready. From join, copy or ready a move can be called off, and then goes to leave.
// Neither waits for acknowledgements, since the old homes go on counting.

// holdFor, in timeouts, leaves a held caller time to learn that the hold has ended.
const holdFor = 4

func writesStandby(phase journal.Phase) bool {
	return phase != journal.Stable && phase != journal.Leave && phase != journal.Purge
}

func holdsWrites(phase journal.Phase) bool { return phase == journal.Hold || phase == journal.Settle }

func mayBeCalledOff(phase journal.Phase) bool {
	return phase == journal.Join || phase == journal.Copy || phase == journal.Ready
}

// stepTo returns the membership that follows m without waiting for anyone.
func stepTo(m *journal.Membership, phase journal.Phase) *journal.Membership {
	next := *m
	next.Step, next.Phase = m.Step+1, phase
	return &next
}

// advance returns the membership that follows once every client has acknowledged m.
func advance(m *journal.Membership) *journal.Membership {
	order := journal.Phases()
	next := stepTo(m, order[(slices.Index(order, m.Phase)+1)%len(order)])
	switch next.Acked = m.Step; next.Phase {
	case journal.Switch:
		serving := ringIn(next, movingIn(m))
		*serving, next.Standby, next.Epoch = m.Standby, *serving, m.Epoch+1
	case journal.Stable:
		next.Moving, next.Standby, next.Began = "", journal.Ring{}, 0
	default:
	}
	return next
}

// startMove returns the first step towards the wanted lists. A node that changes rings has to leave the one before it joins the other.
func startMove(m *journal.Membership, wanted Lists) (*journal.Membership, error) {
	for _, source := range []Source{Master, Backup} {
		now, other := listsOf(m).of(source), listsOf(m).of(Master+Backup-source).addresses()
		if want := wanted.of(source); !want.equal(now) && !slices.ContainsFunc(want.addresses(), func(a string) bool { return slices.Contains(other, a) }) {
			next := advance(m)
			next.Moving, next.Standby, next.Began = source.String(), succeed(*ringIn(m, source), want), next.Step
			ringIn(next, source).NextID = next.Standby.NextID // even if the move is called off
			return next, nil
		}
	}
	return nil, errors.New("each ring is to get a node that is still in the other; remove one of those first")
}

// departedIn names the nodes that a move has ended without.
func departedIn(m *journal.Membership) (names []string) {
	for _, id := range m.Standby.IDs {
		if !slices.Contains(ringIn(m, movingIn(m)).IDs, id) {
			names = append(names, ring.NodeName(m.Moving, id))
		}
	}
	return names
}

// vetNewList says why a move to m's standby list must not start. It uses connections of its own.
func (p *pool) vetNewList(ctx context.Context, m *journal.Membership) error {
	cfg, err := p.cfg.Membership.Ring(ctx, movingIn(m), listOf(m.Standby))
	if err != nil {
		return err
	}
	cfg.IDs = m.Standby.IDs
	r := ring.New(cfg, nil)
	defer r.Close()
	defer context.AfterFunc(ctx, r.Abandon)()
	nodes := r.Nodes()
	errs := make([]error, len(nodes))
	batch.Each(len(nodes), func(i int) {
		if can, err := nodes[i].Abilities(ctx); err != nil {
			errs[i] = fmt.Errorf("%s does not answer: %s", nodes[i].Addr(), causeOf(err))
		} else if !can.Listing {
			errs[i] = fmt.Errorf("%s: %w, so what it holds cannot be checked", nodes[i].Addr(), ring.ErrNoListing)
		}
	})
	if err := cmp.Or(errs...); err != nil {
		return err
	}
	known := nodesOf(p.replicas())
	for _, n := range nodes {
		if slices.ContainsFunc(known, func(other *ring.Node) bool { return other.Name() == n.Name() }) {
			continue
		}
		if err := requireOtherServer(n, known); err != nil {
			return err
		}
		known = append(known, n)
	}
	return nil
}

// requireOtherServer stores an item in n, and looks for it in the others. Incarnations alone would
// not do, since containers that start in the same second have the same.
func requireOtherServer(n *ring.Node, others []*ring.Node) error {
	item := memcache.Item{Key: "twinring:probe:" + rand.Text(), Expiration: 60}
	if err := n.Do(ring.Command{Verb: ring.Set, Item: item}).Err; err != nil {
		return errors.New(causeOf(err))
	}
	defer n.Do(ring.On(ring.Delete, item.Key))
	errs := make([]error, len(others))
	batch.Each(len(others), func(i int) {
		other := others[i]
		wasUp := other.Status().Err == nil // a dead node must not block its own replacement
		switch err := other.Do(ring.On(ring.Get, item.Key)).Err; {
		case err == nil:
			errs[i] = fmt.Errorf("%s is %s (%s) under another address", n.Addr(), other.Name(), other.Addr())
		case tier.Failed(err) && wasUp && other.Identity().Incarnation == n.Identity().Incarnation:
			errs[i] = fmt.Errorf("%s cannot be told from %s (%s), which does not answer", n.Addr(), other.Name(), other.Addr())
		}
	})
	return cmp.Or(errs...)
}
