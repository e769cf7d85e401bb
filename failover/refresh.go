package failover

import (
	"encoding/binary"
	"strconv"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/cespare/xxhash/v2"

	"github.com/twinring/twinring/internal/marker"
)

const (
	refreshPrefix = "twinring:refresh1:"
	// retryRefreshAfter, in seconds, is how long a lease outlasts its refresh. If that has failed, the fleet waits so long for the next.
	retryRefreshAfter = 2
)

// A refreshLease chooses the one process that reloads an item before it expires. The item stays
// in its place meanwhile, so the lease's marker has a key of its own, on the same node.
type refreshLease struct {
	node *replica
	key  string
	held snapshot
}

// refreshKeyOf includes the item's token, so that the lease holds up no refresh of the item that replaces it.
func refreshKeyOf(key string, token uint64) string {
	return refreshPrefix + strconv.FormatUint(xxhash.Sum64(binary.BigEndian.AppendUint64([]byte(key), token)), 16)
}

// ReserveRefresh is Reserve for a key whose value expires within the window. That value is served until the fill,
// and stays if there is none. It returns nil if no ring has such a value, or another process is reloading it.
func (c *Chain) ReserveRefresh(key string, id uint64, window time.Duration) *Reservation {
	r, err := c.newReservation(key, id)
	if err != nil || r.route.isHeld() {
		return nil
	}
	value := firstReadable(&r.route)
	if expires := value.expiryTime(); !value.isValue() || value.CasID == 0 || expires.IsZero() || time.Until(expires) > window {
		return nil
	}
	lease := &refreshLease{node: value.replica, key: refreshKeyOf(key, value.CasID)}
	if lease.held, err = lease.node.lease(lease.key, id, snapshot{}); err != nil || !r.owns(lease.held) {
		return nil
	}
	if r.refresh = lease; !r.route.rule.Shared {
		r.decider, r.held[value.replica] = value.replica, value
	} else if holder, _ := r.contend(); holder != id || !r.Binding() { // a ring that lacks the key gets no marker, so only Redis is sure to show a delete
		r.Release()
		return nil
	}
	if !r.complete() {
		return nil
	}
	return r
}

// firstReadable returns what the first ring that may answer holds, or nothing.
func firstReadable(rt *route) snapshot {
	for _, m := range rt.rings() {
		if m.readable(rt.key) != nil {
			continue
		}
		if held, err := m.inspect(rt.key); err == nil && !m.isDistrusted() {
			return held
		}
	}
	return snapshot{}
}

func (l *refreshLease) renew() {
	if held, err := l.node.lease(l.key, l.held.lease, l.held); err == nil && held.lease == l.held.lease {
		l.held = held
	}
}

// shorten leaves the lease to run out if it fails.
func (l *refreshLease) shorten() {
	brief := &memcache.Item{Key: l.key, Flags: marker.Flags, Value: l.held.Value, Expiration: retryRefreshAfter}
	l.node.swap(change{key: l.key, item: brief}, l.held)
}

// checkMirrorTokens finds a defeat before a refresh has changed anything. Finding it during the fill would cost the old value:
//
//  1. We take the tokens, and load. Meanwhile the backup evicts the key.
//  2. We replace the master's value, and fail on the backup.
//  3. That may have been a delete, so we empty the master, and callers wait for another load.
func (r *Reservation) checkMirrorTokens() {
	for m, held := range r.held {
		switch {
		case m == r.decider:
		case r.owns(held):
			_ = r.renew(m) // a replica that does not answer is left to the fill
		default:
			now, err := m.inspect(r.route.key)
			r.defeated = r.defeated || err == nil && now.CasID != held.CasID
		}
	}
}
