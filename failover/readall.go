package failover

import (
	"context"
	"maps"
	"slices"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/journal"
)

// askAtOnce is few enough questions that a writer's own does not wait long behind them.
const askAtOnce = 1024

func (rd *reader) readAll(ctx context.Context, readings []reading) error {
	rd.surveyor.catchUp(ctx)
	all := make([]*reading, len(readings))
	for i := range readings {
		all[i] = &readings[i]
	}
	for left := all; len(left) > 0; {
		rd.readEach(ctx, left)
		left = those(left, func(r *reading) bool { return rd.mayHaveMoved(ctx, r) && rd.reroute(r) })
	}
	rd.keeper.noteReads(all...)
	return ctx.Err()
}

func (rd *reader) readEach(ctx context.Context, all []*reading) {
	rd.askInTurn(ctx, all)
	for some := range slices.Chunk(those(all, (*reading).needsUnfetched), askAtOnce) {
		asked := make(map[*reading][maxTiers]*journal.Request)
		for _, r := range some {
			asked[r] = r.askAboutUnfetched()
		}
		rd.askInTurn(ctx, those(some, func(r *reading) bool { return r.restartIfClean(ctx, asked[r]) }))
	}
	if refills := those(all, (*reading).needsRefill); len(refills) > 0 {
		rd.refill(ctx, refills)
	}
}

func those(readings []*reading, wanted func(*reading) bool) (some []*reading) {
	for _, r := range readings {
		if wanted(r) {
			some = append(some, r)
		}
	}
	return some
}

func (rd *reader) askInTurn(ctx context.Context, readings []*reading) {
	for position := 0; position < maxTiers && len(readings) > 0 && ctx.Err() == nil; position++ {
		rd.askAll(ctx, readings, position)
		readings = those(readings, func(r *reading) bool { return !r.done })
	}
}

// askAll asks the replica at one position of each unfinished reading's route. All the
// requests are sent before any answer is waited for.
func (rd *reader) askAll(ctx context.Context, readings []*reading, position int) {
	asked, hedged := make(map[*replica][]*reading), false
	for _, r := range readings {
		if r.shouldAsk(position) {
			asked[r.homes[position]], hedged = append(asked[r.homes[position]], r), hedged || r.rule.Hedge > 0
		}
	}
	if position == 0 && hedged {
		masters := slices.Collect(maps.Keys(asked))
		batch.Each(len(masters), func(i int) { rd.askMaster(ctx, masters[i], asked[masters[i]]) })
		return
	}
	replies := make(map[*replica]answers, len(asked))
	for m, readings := range asked {
		replies[m] = m.getAll(ctx, keysOf(readings), queryOf(readings, position))
	}
	for m, answer := range replies {
		noteAll(m, asked[m], answer)
	}
}

func keysOf(readings []*reading) []string {
	keys := make([]string, len(readings))
	for i, r := range readings {
		keys[i] = r.key
	}
	return keys
}

// queryOf is for readings of one call, which have the same options.
func queryOf(readings []*reading, position int) query {
	all := readings[0].query(position)
	for _, r := range readings[1:] {
		q := r.query(position)
		all.Expiry, all.covered = all.Expiry || q.Expiry, all.covered && q.covered
	}
	return all
}

func noteAll(m *replica, readings []*reading, answer answers) {
	for i, r := range readings {
		held, err := answer(i)
		r.note(m, &held, err)
	}
}
