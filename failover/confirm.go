package failover

import (
	"cmp"
	"errors"
	"slices"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// maxLooks bounds the rounds in which a slow write finds a copier at work.
const maxLooks = 4

var errUndone = errors.New("the write was slow, and a repair may have undone it")

// A confirmation is a slow write's look at its tiers. Its arrays follow the route's order.
type confirmation struct {
	*delivery
	item   *memcache.Item // nil for a delete
	digest uint64

	// took lists the tiers that have the write. The first decides whose write was the last.
	took   []int
	held   [3]holding
	copied [3]bool // it holds something else, which a copier may have put there
}

// confirm runs before a slow write is acknowledged. Copiers wait only for fast
// writes, so without it this would happen:
//
//  1. Our write of v2 reaches the master, and queues on its way to the backup.
//  2. Z replays an older entry: it takes v2's token, waits, and reads v1 from the backup.
//  3. Our write reaches the backup, and we acknowledge it.
//  4. Z swaps v2 for v1.
//
// So we void Z's token first. If Z was quicker, a Set is repeated. Nothing else
// can be: a second delete could free another's lock, and a second increment counts twice.
func (d *delivery) confirm(item *memcache.Item) error {
	f := confirmation{delivery: d, item: item, digest: digestOfItem(item)}
	f.listTakers()
	first := f.took[0]
	err := f.run()
	if f.listTakers(); err != nil || f.took[0] != first || d.route.members[first].node == nil {
		_ = d.journalMisses() // of the last round
		// Settling knows only of our own write, and needs the ring that we went by.
		d.chain.checkMirrors(d.route)
	}
	return err
}

func (f *confirmation) run() error {
	repeatable, voided := f.repeatable, false
	for range maxLooks {
		if err := f.look(); err != nil {
			return err
		}
		anyCopied := slices.Contains(f.copied[:], true)
		if voided && !anyCopied {
			f.checkLosers() // what changed under us was another write, which voids tokens as well
			return nil
		}
		if f.copied[f.took[0]] {
			if !repeatable {
				break
			}
			repeatable = false
		}
		// A tier that held a copy may have been the source of another, so it takes one more round.
		if unchanged := f.reassert(); unchanged && !anyCopied {
			return nil
		}
		if voided = !anyCopied; anyCopied {
			f.journalled = [3]bool{} // a tier that missed the write may have been repaired from the copy
		}
	}
	return tier.OutcomeUnknown(errUndone)
}

// look reads the tiers. The deciding one comes last, so that a write which another
// tier shows is not taken for a loser while it has already won there. A tier that
// can no longer be reached may have lost the write, and so has missed it.
func (f *confirmation) look() error {
	read := func(i int) {
		if f.held[i], f.errs[i] = f.chain.inspect(f.route.members[i], f.route.key); f.errs[i] != nil {
			f.errs[i] = tier.Unavailable(f.errs[i]) // a read that lands late changes nothing
		}
	}
	for f.listTakers(); len(f.took) > 0; {
		batch.Each(len(f.took)-1, func(n int) { read(f.took[n+1]) })
		read(f.took[0])
		if !slices.ContainsFunc(f.took, f.missed) {
			break
		}
		f.listTakers()
	}
	if err := f.journalMisses(); err != nil {
		return tier.OutcomeUnknown(err)
	}

	f.copied = [3]bool{}
	decided := f.held[f.took[0]].content()
	batch.Each(len(f.took), func(n int) {
		i := f.took[n]
		m, content := f.route.members[i], f.held[i].content()
		// A mirror in Redis is no source for copies, and is simply written again.
		if content != f.digest && (n == 0 || content != decided && m.node != nil) {
			f.copied[i] = f.chain.mayBeCopy(m, f.route.key, content, f.began)
		}
	})
	return nil
}

func (f *confirmation) listTakers() {
	f.took = f.took[:0]
	for i := range f.route.tiers() {
		if !f.missed(i) {
			f.took = append(f.took, i)
		}
	}
}

// reassert voids every token that a copier may hold, and reports whether each tier
// was still as we had found it. A tier gets our write back if it holds a copy, or if
// it shows a write that lost to ours, whose writer may have settled before ours landed.
func (f *confirmation) reassert() (unchanged bool) {
	lead := f.took[0]
	ours := f.held[lead].content() == f.digest || f.copied[lead]
	batch.Each(len(f.took), func(n int) {
		i := f.took[n]
		m, held := f.route.members[i], f.held[i]
		strayInRedis := m.node == nil && held.content() != f.held[lead].content()
		if held.content() != f.digest && (ours || f.copied[i] || strayInRedis) {
			f.errs[i] = f.chain.swap(f.route, m, held, f.item)
		} else {
			f.errs[i] = f.voidTokens(m, held)
		}
	})
	return !slices.ContainsFunc(f.took, func(i int) bool { return f.errs[i] != nil })
}

// checkLosers hands on the tiers that reassert could not give our write, though it won.
func (f *confirmation) checkLosers() {
	for _, i := range f.took[1:] {
		if f.held[f.took[0]].content() == f.digest && f.held[i].content() != f.digest {
			f.chain.checkLater(f.route, f.route.members[i], false)
		}
	}
}

// voidTokens gives m's item a new token, and fails if that is no longer what m held. It
// appends nothing to the item: storing it again would undo a touch that came meanwhile.
func (f *confirmation) voidTokens(m *member, held holding) error {
	key := f.route.key
	switch {
	case held.content() == absent:
		return nil
	case m.node == nil:
		return f.chain.store.Restamp(key, held.stamp)
	}
	replies := m.node.DoAll(nil, ring.On(ring.Append, key), ring.On(ring.Inspect, key))
	if err := cmp.Or(replies[0].Err, replies[1].Err); err != nil || holdingOf(&replies[1]).digest == held.digest {
		return err
	}
	return memcache.ErrCASConflict
}
