package ring

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/tier"
)

const (
	// maxSurvivors bounds the memory of one check. With more, the flush counts as failed.
	maxSurvivors = 1 << 16
	// clockTick is long enough for memcached's clock to reach its next second.
	clockTick = 1100 * time.Millisecond
)

var errNotEmptied = errors.New("it still holds items after flush_all")

// attemptFlush is attempt for a call that starts with a flush.
func (n *Node) attemptFlush(ctx context.Context, calls []*Call) error {
	answer := ErrNoFlush
	if !n.pool.refusesFlush.Load() {
		// A ping finds a dead node in one timeout, where the flush's own dials would take ten.
		if _, err := n.attempt(ctx, []*Call{newCall([]Command{{Verb: Ping}})}); err != nil {
			return err
		}
		var err error
		if answer, err = n.pool.flush(); err != nil {
			calls[0].sent = true
			return err
		}
	}
	rest := len(calls[0].commands) > 1
	if calls[0].answer(answer); rest {
		_, err := n.attempt(ctx, calls)
		return err
	}
	return nil
}

// flush uses connections of its own, since a proxy may hang up on it. answer is the command's
// outcome, and only err is a fault of the node.
func (p *pool) flush() (answer, err error) {
	witness, err := p.connect(p.open, optional(p.refused.Load()))
	if err != nil {
		return nil, err
	}
	defer witness.close()
	call := newCall([]Command{{Verb: Flush}})
	err = p.try(p.open, witness, func(spare *conn) error {
		spare.identity = witness.identity
		return spare.exchange([]*Call{call})
	})
	switch answer = call.commands[0].Err; {
	case err != nil && !errors.Is(err, errRefused):
		return nil, err
	case err == nil && answer == nil:
		p.takesFlush.Store(true)
		return nil, nil //nolint:nilnil // it succeeded
	case tier.Failed(answer) && (p.takesFlush.Load() || witness.saysItFlushes()):
		return answer, nil // the proxy has passed it on, and a server behind it has missed it
	}
	p.refusesFlush.Store(true)
	return ErrNoFlush, nil
}

// saysItFlushes goes by the server's own account. Of the proxies, only mcrouter passes a flush on, and only when told to.
func (c *conn) saysItFlushes() bool {
	return c.settings["flush_enabled"] != "no" && (!c.identity.Proxy || strings.Contains(c.stats["commandargs"], "--enable-flush-cmd"))
}

// CheckFlush follows a flush. From 1.6.25, flush_all can leave items that were read in the same
// second, so it finds those in a listing and removes them. If the node cannot list its keys, it
// waits for the node's next second and returns false: another flush then takes what has not been read since.
func (n *Node) CheckFlush(ctx context.Context) (checked bool, err error) {
	// A listing can be silent for long, so pings tell whether the node is still there.
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watcher.Go(func() {
		for tier.Sleep(ctx, n.pool.cfg.Timeout) {
			if n.Do(Command{Verb: Ping}).Err != nil {
				cancel()
			}
		}
	})

	err = n.removeSurvivors(ctx)
	if (errors.Is(err, ErrNoListing) || errors.Is(err, errCrawlerBusy)) && tier.Sleep(ctx, clockTick) {
		return false, nil
	}
	if err != nil {
		return false, tier.OutcomeUnknown(fmt.Errorf("checking the flush of %s (%s): %w", n.Name(), n.Addr(), err))
	}
	return true, nil
}

// removeSurvivors removes the items that were stored before now, which their cas ids tell.
func (n *Node) removeSurvivors(ctx context.Context) error {
	fresh := n.storeProbe()
	if tier.Failed(fresh.Err) {
		return fresh.Err
	}
	salt := saltOf(n.Name(), fresh.Incarnation)
	var removals []Command
	err := n.list(ctx, crawlerPatience, func(item listed) bool {
		switch {
		case item.casID == 0: // CAS is disabled, so old items cannot be told from new ones
			removals = append(removals, On(Delete, item.key))
		case fresh.Err != nil || item.casID < fresh.CasID^salt:
			removals = append(removals, Command{Verb: CompareAndSwap, Item: memcache.Item{Key: item.key, CasID: item.casID ^ salt, Expiration: expiry.Past}})
		}
		return len(removals) < maxSurvivors
	})
	if err != nil {
		return err
	}
	for chunk := range slices.Chunk(removals, 100) {
		for _, reply := range n.DoAll(nil, chunk...) {
			if tier.Failed(reply.Err) || errors.Is(reply.Err, tier.ErrNoRoom) {
				return reply.Err
			}
		}
	}
	if len(removals) == maxSurvivors {
		return errNotEmptied
	}
	return nil
}

// storeProbe stores an empty item, reads it, and deletes it again. It returns the read's reply.
func (n *Node) storeProbe() Command {
	store := Command{Verb: Set, Item: memcache.Item{Key: probeKey, Expiration: 5}}
	return n.DoAll(nil, store, On(Inspect, probeKey), On(Delete, probeKey))[1]
}
