package failover

import (
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
)

// These are in timeouts.
const (
	// memberLife is how long the pool waits for a client that has stopped checking in.
	memberLife = 50
	// surelyLive is how long a client counts on that, which leaves room for its clock to be off.
	surelyLive = 40
)

var (
	errLeftBehind = errors.New("the pool has moved on while this client was away")
	errHeld       = errors.New("the key is moving to another node, and the switch has not been confirmed")
)

// A registration is what this process knows of its standing in a pool whose lists are shared. The pool takes no
// home away from a live client without its word, but leaves behind one that is paused or cut off for long. So whatever acts
// on a route asks afterwards whether that still held. With fixed lists it is nil, and every route holds.
type registration struct {
	// confirmed is when the last check-in that Redis answered began, and attempted when the last did.
	confirmed, attempted tier.LastTime
	// firstValid is the generation of the oldest placement that the pool has not left behind.
	firstValid atomic.Uint64
	// unconfirmed lists the keys that were written while the pool may have gone on without us. It is not shared.
	unconfirmed *journal.List

	mu           sync.Mutex
	reservations map[*Reservation]time.Time // when each was last renewed
}

func newRegistration(limits journal.Limits) *registration {
	unconfirmed := journal.New(nil, limits, 0).Open("unconfirmed", func() uint64 { return 0 })
	return &registration{unconfirmed: unconfirmed, reservations: make(map[*Reservation]time.Time)}
}

// hasSlept reports whether this process may have been left behind, and has not even tried to find out.
func (p *pool) hasSlept() bool {
	return p.registration != nil && !p.registration.attempted.Within(surelyLive*p.cfg.Timeout)
}

// hasLapsed is also true if it has tried in vain.
func (p *pool) hasLapsed() bool {
	return p.registration != nil && !p.registration.confirmed.Within(surelyLive*p.cfg.Timeout)
}

// isLeftBehind reports whether pl may have homes that no longer get the pool's writes.
func (p *pool) isLeftBehind(pl *placement) bool {
	return p.hasSlept() || p.wasLeftBehind(pl) // in this order, since a check-in changes the second first
}

func (p *pool) wasLeftBehind(pl *placement) bool {
	return p.registration != nil && pl.generation < p.registration.firstValid.Load()
}

// noteWritten follows a write to key, or a [journal.Flush], that went by pl. Without it this would happen:
//
//  1. We are paused for so long that the pool moves the key without us.
//  2. We resume, and our write goes to the old home.
//  3. The new home goes on serving the value that we replaced.
func (p *pool) noteWritten(pl *placement, key string) {
	if p.registration == nil {
		return
	}
	if p.hasLapsed() || !p.journal.Reachable() {
		p.registration.unconfirmed.Record(key, false)
	}
	if p.wasLeftBehind(pl) { // asked second, so that either we see this or catching up sees the key
		for _, request := range p.journalNewHomes(pl, key) {
			request.Wait()
		}
	}
}

// journalNewHomes records a write by an earlier placement as missed, by the homes that the key did not have there.
func (p *pool) journalNewHomes(before *placement, key string) (requests []*journal.Request) {
	homesIn := func(pl *placement) []*replica {
		if key == journal.Flush {
			return pl.replicas()
		}
		rt, _ := pl.route(key, p.cfg.Rule(key))
		return rt.written()
	}
	written := homesIn(before)
	for _, m := range homesIn(p.placement.Load()) {
		// A client that started without Redis may have known the same server by another name.
		if !slices.ContainsFunc(written, func(old *replica) bool {
			return old == m || old.Addr() == m.Addr() && !old.missed.Has(key) && !old.departed.Load()
		}) {
			requests = append(requests, m.missed.Record(key, false))
		}
	}
	return requests
}

// journalUnconfirmed is journalNewHomes for all that was written by a placement which the pool has left behind.
func (p *pool) journalUnconfirmed(before *placement) {
	var requests []*journal.Request
	for _, e := range p.registration.unconfirmed.Own(math.MaxInt, func(journal.Entry) bool { return true }) {
		if _, overflowed := e.Overflow(); overflowed {
			p.distrustNewHomes(before)
		} else {
			requests = append(requests, p.journalNewHomes(before, e.Key)...)
		}
	}
	for _, request := range requests {
		request.Wait()
	}
}

// distrustNewHomes is for more keys than we could list. It spares the lists that we wrote to, which are the only clean source.
func (p *pool) distrustNewHomes(before *placement) {
	wrote := func(s serverSet) bool {
		return slices.ContainsFunc(before.tiers, func(t tierServers) bool { return t.serving.list.equal(s.list) || t.standby.list.equal(s.list) })
	}
	for _, t := range p.placement.Load().tiers {
		for _, s := range []serverSet{t.serving, t.standby} {
			for _, m := range s.replicas {
				hadEntries := slices.ContainsFunc(before.replicas(), func(old *replica) bool { return old != m && old.Addr() == m.Addr() && old.missed.Len() > 0 })
				if t.source != Redis && (!wrote(s) || hadEntries) {
					m.distrust(m.Identity())
				}
			}
		}
	}
}

// awaitSwitch waits while the key is held, for as long as a caller may. It reports whether the hold has ended.
func (p *pool) awaitSwitch(rt *route) bool {
	for rt = p.current(rt); rt.isHeld() && time.Since(rt.placement.heldSince) < p.lateWrite; rt = p.current(rt) {
		time.Sleep(p.cfg.Timeout / 40)
	}
	return !rt.isHeld()
}

// noteReserved has the acknowledgement of a later step wait for r, unless it runs out first.
func (g *registration) noteReserved(r *Reservation) {
	if g != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.reservations[r] = time.Now()
	}
}

func (g *registration) noteReleased(r *Reservation) {
	if g != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.reservations, r)
	}
}

// hasReservationBefore reports whether a load is still running by an earlier placement. It forgets those that have run out.
func (g *registration) hasReservationBefore(generation uint64) (found bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for r, renewed := range g.reservations {
		if time.Since(renewed) > ReservationLife {
			delete(g.reservations, r)
		} else if r.route.placement.generation < generation {
			found = true
		}
	}
	return found
}
