package failover

import (
	"errors"
	"slices"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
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
// Storing v2 again voids Z's token. If Z was quicker, a Set is repeated. Nothing else
// can be: a second delete could free another's lock, and a second increment counts twice.
func (d *delivery) confirm(item *memcache.Item) error {
	f := confirmation{delivery: d, item: item, digest: digestOfItem(item)}
	f.listTakers()
	first := f.took[0]
	err := f.run()
	if f.listTakers(); err != nil || f.took[0] != first || d.route.members[first].node == nil {
		_ = d.journalMisses() // of the last round
		// Settling knows only of our own write, and needs the ring that we went by.
		for _, m := range d.route.tiers()[1:] {
			d.chain.checkLater(d.route, m, false)
		}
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
			return nil // what changed under us was a later write, which voids tokens as well
		}
		if f.copied[f.took[0]] {
			if !repeatable {
				break
			}
			repeatable = false
		}
		// A tier that held a copy may have been the source of another, so it takes one more round.
		if unchanged := f.storeAgain(); unchanged && !anyCopied {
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

// storeAgain voids every token that a copier may hold, and reports whether each tier
// was still as we had found it. A tier gets our write back if it holds a copy, or if
// it shows a write that lost to ours, whose writer may have settled before ours landed.
func (f *confirmation) storeAgain() (unchanged bool) {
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

// voidTokens gives m's item a new token, and changes nothing else.
func (f *confirmation) voidTokens(m *member, held holding) error {
	item := held.copyable()
	if item == nil && held.digest == f.digest {
		item = f.item // a node without meta commands cannot tell its expiry
	}
	switch {
	case held.content() == absent:
		return nil
	case m.node == nil:
		return f.chain.store.Restamp(f.route.key, held.stamp)
	case item == nil || held.CasID == 0:
		return nil
	}
	return f.chain.swap(f.route, m, held, item)
}
