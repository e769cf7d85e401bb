package failover

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/marker"
	"github.com/twinring/twinring/internal/spare"
	"github.com/twinring/twinring/internal/tier"
)

// ReadOptions are for a program that reads on behalf of others.
type ReadOptions struct {
	// Room may refuse a value: see [Finding.Withheld].
	Room tier.Room
	// Expiry asks for [Finding.Expiration].
	Expiry bool
	// NoBump keeps the read from putting off the item's eviction, on a node with meta commands.
	NoBump bool
}

// inspects reports whether the read takes a meta command. The local tier and hedges then play no part.
func (o *ReadOptions) inspects() bool { return o.Expiry || o.NoBump }

// Find reads key from the first tier that can answer. The error is a bad key or
// ctx's; a miss or an outage is a finding.
func (c *Chain) Find(ctx context.Context, key string) (Finding, error) {
	return c.FindWith(ctx, key, ReadOptions{})
}

// FindWith is Find with options.
func (c *Chain) FindWith(ctx context.Context, key string, options ReadOptions) (Finding, error) {
	rt, err := c.pool.route(key)
	if err != nil {
		return Finding{}, err
	}
	r := reading{route: rt, options: options}
	if c.local.begin(&r); r.done {
		return r.Finding, ctx.Err()
	}
	if err := c.reader.read(ctx, &r); err != nil {
		return Finding{}, err
	}
	c.local.keep(&r)
	return r.Finding, nil
}

// FindInRings is Find for a caller that will write what it reads, and so has no
// use for a value without a token.
func (c *Chain) FindInRings(ctx context.Context, key string) (Finding, error) {
	rt, err := c.pool.route(key)
	if err != nil {
		return Finding{}, err
	}
	r := reading{route: rt.ringsOnly(), forWrite: true}
	err = c.reader.read(ctx, &r)
	return r.Finding, err
}

// FindAll is Find for many keys, with one request to each server that is needed.
func (c *Chain) FindAll(ctx context.Context, keys []string) ([]Finding, error) {
	findings := make([]Finding, len(keys))
	if err := c.FindEach(ctx, keys, nil, func(i int, found *Finding) { findings[i] = *found }); err != nil {
		return nil, err
	}
	return findings, nil
}

// FindEach is FindAll that lends each finding to use, in order, unless it fails. room is as in [ReadOptions].
func (c *Chain) FindEach(ctx context.Context, keys []string, room tier.Room, use func(i int, found *Finding)) (err error) {
	kept := c.reader.spareReadings.Get()
	readings := slices.Grow(*kept, len(keys))[:len(keys)]
	defer func() {
		clear(readings)
		*kept = readings[:0]
		c.reader.spareReadings.Put(kept)
	}()
	for i, key := range keys {
		if readings[i].route, err = c.pool.route(key); err != nil {
			return err
		}
		readings[i].options.Room = room
		c.local.begin(&readings[i])
	}
	if err := c.reader.readAll(ctx, readings); err != nil {
		return err
	}
	for i := range readings {
		c.local.keep(&readings[i])
		use(i, &readings[i].Finding)
	}
	return nil
}

// A reader asks a key's replicas in order, until one gives an answer that counts.
// Its only errors are its context's.
type reader struct {
	*pool
	surveyor   *surveyor
	reconciler *reconciler
	keeper     *keeper
	hedged     atomic.Int64 // keys in flight

	spareReadings spare.Pool[[]reading]
}

func (rd *reader) read(ctx context.Context, r *reading) error {
	rd.surveyor.catchUp(ctx)
	rd.reroute(r)
	from := 0
	if r.rule.Hedge > 0 && !r.options.inspects() {
		if from = 1; r.shouldAsk(0) {
			rd.askMaster(ctx, r.master(), []*reading{r})
		}
	}
	if fallThrough(ctx, r, from); r.needsRefill() {
		rd.refill(ctx, []*reading{r})
	}
	if rd.mayHaveMoved(ctx, r) && rd.reroute(r) {
		return rd.read(ctx, r)
	}
	if !r.options.NoBump {
		rd.keeper.noteReads(r)
	}
	return ctx.Err()
}

// mayHaveMoved follows a read. However slow that was, it must not end with the answer of a home that the key has left.
func (rd *reader) mayHaveMoved(ctx context.Context, r *reading) bool {
	if r.Source == 0 && rd.hasSlept() {
		rd.surveyor.catchUp(ctx)
	}
	return r.placement != rd.placement.Load() && r.Source != Local && ctx.Err() == nil
}

// reroute starts the reading again if the key is now read from other replicas, and reports whether it did.
func (rd *reader) reroute(r *reading) bool {
	rt := rd.current(&r.route)
	if rt == &r.route {
		return false
	}
	if r.forWrite {
		*rt = rt.ringsOnly()
	}
	same := slices.Equal(rt.replicas(), r.replicas()) && !rd.wasLeftBehind(r.placement)
	if r.route = *rt; !same {
		r.foundClean = [maxTiers]bool{}
		r.restart()
	}
	return !same
}

// fallThrough asks the replicas from one position of the route on.
func fallThrough(ctx context.Context, r *reading, from int) {
	ask := func(from int) {
		for position := from; position < r.n && !r.done && ctx.Err() == nil; position++ {
			if m := r.homes[position]; r.shouldAsk(position) {
				held, err := m.get(ctx, r.key, r.query(position))
				r.note(m, &held, err)
			}
		}
	}
	if ask(from); r.needsUnfetched() && r.restartIfClean(ctx, r.askAboutUnfetched()) {
		ask(0)
	}
}

// askAboutUnfetched starts to ask Redis whether the replicas that were passed over have missed a write to the key.
func (r *reading) askAboutUnfetched() (asked [maxTiers]*journal.Request) {
	for position, m := range r.replicas() {
		if r.unfetched[position] {
			asked[position] = m.missed.Ask(r.key)
		}
	}
	return asked
}

// restartIfClean reports whether the reading is to be made again, with more replicas.
func (r *reading) restartIfClean(ctx context.Context, asked [maxTiers]*journal.Request) bool {
	lastResort := r.decider == nil || r.Source == 0 && r.decider.warming() // whose miss says nothing
	for position, request := range asked {
		r.foundClean[position] = request != nil && request.FindsClean(ctx, lastResort)
	}
	if r.foundClean == [maxTiers]bool{} {
		return false
	}
	r.restart()
	return true
}

// refill copies to warming masters what the backups answered with. The master decides
// a CompareAndSwap from then on, so each reading gets the master's token. That takes several
// round trips, so a caller that may have no use for the token waits only a timeout.
func (rd *reader) refill(ctx context.Context, readings []*reading) {
	if !readings[0].forWrite {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, rd.cfg.Timeout)
		defer cancel()
	}
	transfers, digests := make([]transfer, len(readings)), make([]uint64, len(readings))
	for i, r := range readings {
		transfers[i], digests[i] = transfer{r.key, r.master(), rd.reconciler.refill}, r.valueDigest()
	}
	casIDs := make([]uint64, len(readings)) // the work may outlast the caller, so it leaves the readings alone
	err := rd.detach(ctx, func() {
		rd.reconciler.reconcile(context.Background(), transfers, false, func(i int, _ error) {
			if held, _ := transfers[i].to.inspect(transfers[i].key); held.digest() == digests[i] {
				casIDs[i] = held.CasID
			}
		})
	})
	for i := 0; i < len(casIDs) && err == nil; i++ {
		readings[i].CasID = cmp.Or(casIDs[i], readings[i].CasID)
	}
}

// OldCopy returns what Redis or the local tier still holds of a key that the
// rings lack, if the key's rule allows serving it. Only a rebuild looks past a master's miss.
func (c *Chain) OldCopy(ctx context.Context, key string) (Result, bool) {
	rt, err := c.pool.route(key)
	if err != nil {
		return Result{}, false
	}
	switch held := c.reader.readRedis(ctx, &rt); {
	case held.isEmpty() || (held.expired || held.suspect) && !rt.rule.servesStale(&held):
		return c.local.old(&rt)
	case held.isValue():
		return Result{Value: held.Value, Flags: held.Flags, Source: Redis, Stale: true, Age: held.age}, true
	}
	return Result{}, false
}

// NoRow reports whether Redis remembers that the origin has no row for a shared
// key. The rings, which other clients read, cannot.
func (c *Chain) NoRow(ctx context.Context, key string) bool {
	rt, err := c.pool.route(key)
	if err != nil || !rt.rule.Shared {
		return false
	}
	held := c.reader.readRedis(ctx, &rt)
	return held.kind == marker.NoRow && !held.expired && !held.suspect
}

// readRedis returns an empty snapshot if Redis cannot answer for the key.
func (rd *reader) readRedis(ctx context.Context, rt *route) (held snapshot) {
	rd.surveyor.catchUp(ctx)
	if redis, ok := rt.in(Redis); ok && redis.readableOnAsking(ctx, rt.key, false) == nil {
		held, _ = redis.get(ctx, rt.key, query{})
	}
	return held
}
