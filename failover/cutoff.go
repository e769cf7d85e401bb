package failover

import (
	"context"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/tier"
)

// cutOffKey is that of the cut-off flag, an empty item. A process keeps it on the nodes for as long as Redis has missed
// writes of its own and has not been told so. A healing does not go by Redis for a node that has the flag. Or else:
//
//  1. Both rings lose the key.
//  2. Z deletes it, and alone cannot reach Redis, so the journal there does not say that Redis missed that.
//  3. We refill the master with Redis's old value.
//  4. Z reaches Redis again, which is then repaired from the master. The old value stays for good.
const cutOffKey = "twinring:cutoff1"

// cutOffFlag outlasts two renewals that fail, however memcached's clock rounds.
func cutOffFlag(lateWrite time.Duration) *memcache.Item {
	return &memcache.Item{Key: cutOffKey, Expiration: expiry.After(time.Now(), 2*lateWrite+clockGrain)}
}

// renewCutOffFlags also gives the flag to a node that has restarted, sooner than that can be swept.
func (p *pool) renewCutOffFlags(ctx context.Context) {
	redis := p.replicasOf(Redis)
	for len(redis) > 0 && !p.cfg.Observer && tier.Sleep(ctx, p.lateWrite/2) {
		if redis[0].missed.AwaitsSharing() {
			p.flagCutOff(p.replicas())
		}
	}
}

// flagCutOff sets the flag on those of the replicas that are nodes.
func (p *pool) flagCutOff(replicas []*replica) {
	batch.Each(len(replicas), func(i int) {
		if m := replicas[i]; m.can.keepNotices && !m.isDown() {
			flag := change{key: cutOffKey, item: cutOffFlag(p.lateWrite), cover: new(tier.Cover)}
			flag.cover.Give() // so that it gives up soon if the node has a backlog
			m.write(flag, func() {})
			m.flagged.Note() // also after a failure, or every write would wait for another
		}
	})
}

func (m *replica) hasCutOffFlag() (bool, error) {
	flag, err := m.inspect(cutOffKey)
	return flag.found, err
}

// awaitsCutOffWriter reports whether the flag may be what keeps a node's refill from ending.
func (m *replica) awaitsCutOffWriter() bool {
	if !m.can.keepNotices || m.isDown() || m.refills.Depth() == 0 {
		return false
	}
	flagged, _ := m.hasCutOffFlag() // a node that fails is reported as down
	return flagged
}

// mayBeCutOff returns a test for the copies that a healing has made from Redis. It asks each node only once.
func mayBeCutOff() func(*unsettled) bool {
	answers := make(map[*replica]bool)
	return func(w *unsettled) bool {
		if _, asked := answers[w.copiedTo]; w.heedsCutOff && !asked {
			flagged, err := w.copiedTo.hasCutOffFlag()
			answers[w.copiedTo] = flagged || err != nil
		}
		return w.heedsCutOff && answers[w.copiedTo]
	}
}

// takeBackIfCutOff is part of the second look at a copy, and reports whether it took that back. The flag may have come late:
//
//  1. Z's delete reaches the rings, and waits for Redis.
//  2. We find no flag, and give the master Redis's old value.
//  3. Z gives up on Redis, sets the flag, and acknowledges.
func (c *reconciler) takeBackIfCutOff(rt *route, w *unsettled, target snapshot) (flagged bool, err error) {
	if !w.heedsCutOff || w.wasStoredAgain(target) {
		return false, nil
	}
	if flagged, err = target.replica.hasCutOffFlag(); flagged {
		target.replica.oweRefill() // first, so that its miss is not final
		c.takeBackWithCopies(rt, target.replica, w)
	}
	return flagged, err
}
