package failover

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twinring/twinring/internal/batch"
)

// maxHedged bounds the keys of the hedges in flight, so that a slow master cannot bury the backups.
const maxHedged = 512

var errHedgeWon = errors.New("the backups have answered first")

// A hedge is the same read of some keys as a master is late with, sent to their backups.
type hedge struct {
	keys    []string
	query   query
	backups []*replica
	hits    []snapshot
}

// hedgeFor returns nil unless all the readings may be hedged. One that cannot has to wait for the master anyway.
func hedgeFor(readings []*reading) (h *hedge, after time.Duration) {
	for _, r := range readings {
		if r.rule.Hedge <= 0 || r.nRings < 2 || r.forWrite || len(readings) > maxHedged {
			return nil, 0
		}
	}
	h = &hedge{keys: keysOf(readings), query: queryOf(readings, 1), backups: make([]*replica, len(readings))}
	h.query.covered = true // by the master
	for i, r := range readings {
		h.backups[i], after = r.homes[1], max(after, r.rule.Hedge)
	}
	return h, after
}

// askMaster has the readings answered by their master or, if that is late and they may be hedged, by their
// backups. Only hits win, since a backup evicts what is not read there. Their tokens are the backups' own.
func (rd *reader) askMaster(ctx context.Context, master *replica, readings []*reading) {
	h, after := hedgeFor(readings)
	if h == nil {
		noteAll(master, readings, master.getAll(ctx, keysOf(readings), queryOf(readings, 0)))
		return
	}
	waiting, stopWaiting := context.WithCancelCause(ctx)
	defer stopWaiting(nil)
	answer := master.getAll(waiting, h.keys, queryOf(readings, 0))
	timer := time.AfterFunc(after, func() {
		if rd.runHedge(waiting, master, h) {
			stopWaiting(errHedgeWon)
		}
	})
	_, err := answer(0)
	if timer.Stop(); err == nil || !errors.Is(context.Cause(waiting), errHedgeWon) {
		noteAll(master, readings, answer)
		return
	}
	for i, r := range readings {
		r.note(h.backups[i], &h.hits[i], nil)
	}
}

// runHedge reports whether a clean backup has a value for every key, while the caller is still waiting.
func (rd *reader) runHedge(waiting context.Context, master *replica, h *hedge) (won bool) {
	positions := make(map[*replica][]int)
	for i, m := range h.backups {
		if m.readable(h.keys[i]) != nil {
			return false
		}
		positions[m] = append(positions[m], i)
	}
	defer rd.hedged.Add(-int64(len(h.keys)))
	if rd.hedged.Add(int64(len(h.keys))) > maxHedged || !rd.writes.Begin() {
		return false
	}
	defer rd.writes.End()
	master.hedges.Add(1)

	replies := make(map[*replica]answers)
	for m, positions := range positions {
		keys := make([]string, len(positions))
		for n, i := range positions {
			keys[n] = h.keys[i]
		}
		replies[m] = m.getAll(context.Background(), keys, h.query)
	}
	h.hits, won = make([]snapshot, len(h.keys)), true
	for m, answer := range replies {
		for n, i := range positions[m] {
			held, err := answer(n)
			held.replica = m
			h.hits[i], won = held, won && err == nil && held.isValue() && held.withheld == 0 // its digest is needed to tell a copy
		}
	}
	return won && waiting.Err() == nil && !h.mayShowCopy(time.Now().Add(-rd.lateWrite))
}

// mayShowCopy reports whether a hit may be a copy that its maker has yet to look at again. Such
// a copy is the best there is in an outage, but is no reason to pass over a live master:
//
//  1. Our delete reaches the backup, and is on its way to the slow master.
//  2. Z copies the master's item to the backup. Our delete lands, and is acknowledged.
//  3. We read the key, and the backup answers first.
func (h *hedge) mayShowCopy(since time.Time) bool {
	copied := make([]bool, len(h.hits))
	batch.Each(len(copied), func(i int) { copied[i] = h.hits[i].mayBeCopySince(since) })
	return slices.Contains(copied, true)
}
