package failover

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// A longer batch goes in parts of at most this many keys, and about this many bytes. Each
// is then as fast a write as a single one, and holds its keys' locks no longer.
const (
	partKeys  = 500
	partBytes = 2 << 20
)

// maxBatchedWrites is how many of all batches' writes may be on their way, where a large value counts as several.
// The rest wait before they begin. If they waited in the servers' queues, a burst would feed itself:
//
//  1. So many writes are queued that each is slow.
//  2. Each has to be confirmed, which takes several more commands.
//  3. Those lengthen the queues for the next writes.
const maxBatchedWrites = 4096

// weight is what o counts as towards [maxBatchedWrites]. A whole part always fits.
func (o *op) weight() int64 { return int64(min(1+len(o.Value)/(partBytes/partKeys), partKeys)) }

// A part is the memory of one such write, which is used again.
type part struct {
	ops        []op
	indexes    []int // of the ops in the batch
	deliveries []delivery
	requests   []request
	places     [][maxTiers + 1]place // of each delivery's attempts
}

// A request is a part's changes for one replica.
type request struct {
	to      *replica
	changes []change
	receipt func(i int) receipt
}

type place struct{ request, change int32 }

func (p *part) reset() {
	clear(p.ops)
	clear(p.deliveries)
	for i := range p.requests {
		clear(p.requests[i].changes)
		p.requests[i] = request{changes: p.requests[i].changes[:0]}
	}
	*p = part{p.ops[:0], p.indexes[:0], p.deliveries[:0], p.requests[:0], p.places[:0]}
}

// WriteAll runs n Sets or Deletes of different keys, in one round trip to each server for each part, and
// returns the error of each. That of a Delete does not say whether the key had a value. Once
// a part has started, it goes on even if ctx ends.
func (c *Chain) WriteAll(ctx context.Context, n int, command func(i int) ring.Command) []error {
	errs := make([]error, n)
	for next := 0; next < n; {
		p := c.writer.spareParts.Get()
		for size := 0; next < n && len(p.ops) < partKeys && size < partBytes; next++ {
			o := op{Command: command(next)}
			if o.route, errs[next] = c.pool.route(o.Key); o.Verb != ring.Set && o.Verb != ring.Delete {
				errs[next] = errors.New("twinring: a batch takes only Sets and Deletes")
			}
			if errs[next] != nil {
				continue
			}
			if errs[next] = o.checkSize(); errs[next] != nil {
				o.Command = ring.On(ring.Delete, o.Key) // as memcached does
			}
			o.outlast(ctx)
			p.ops, p.indexes, size = append(p.ops, o), append(p.indexes, next), size+len(o.Value)
		}
		c.surveyor.noteCall()
		left := c.writePart(ctx, p)
		for i, index := range p.indexes {
			err := left
			if left == nil {
				err = ignoreMiss(p.ops[i].Err)
			} else {
				c.local.forget(&p.ops[i].route)
			}
			if errs[index] == nil {
				errs[index] = err
			}
		}
		if left == nil { // otherwise it may still be on its way
			p.reset()
			c.writer.spareParts.Put(p)
		}
	}
	return errs
}

// writePart waits for room among the batched writes, and writes p. Its errors are those of [pool.detach].
func (c *Chain) writePart(ctx context.Context, p *part) error {
	var weight int64
	for i := range p.ops {
		weight += p.ops[i].weight()
	}
	if err := c.batchRoom.Acquire(ctx, weight); err != nil {
		return tier.Unavailable(err)
	}
	err := c.pool.detach(ctx, func() { c.writeTogether(p) })
	if errors.Is(err, tier.ErrUnavailable) { // it never started
		c.batchRoom.Release(weight)
	}
	return err
}

// writeTogether sends the writes whose keys are free at once. Each of the others waits for its turn, as a single write does.
//
// A key's lock and its room are given up as soon as its own replicas have answered, so a slow server delays no other's keys.
func (c *Chain) writeTogether(p *part) {
	c.settler.queue.awaitRoom()
	ops := p.ops
	locked := make([]*op, 0, len(ops))
	var waiting []*op
	for i := range ops {
		if o := &ops[i]; c.pool.locks.join(o.Key, o) && !o.removesSharedKey() {
			locked = append(locked, o)
		} else {
			waiting = append(waiting, o)
		}
	}
	c.surveyor.catchUpIfSlept()
	p.deliveries = slices.Grow(p.deliveries, len(locked))[:len(locked)]
	deliveries, now := p.deliveries, time.Now()
	for i, o := range locked {
		if deliveries[i].begin(c.writer, c.pool.current(&o.route), now); o.Verb == ring.Set {
			deliveries[i].store(&o.Item)
		}
	}
	p.send()
	// The locked ones come first, since another batch may be waiting for them.
	batch.EachLazily(len(ops), c.pool.cfg.Timeout/100, func(i int) {
		if i >= len(locked) {
			o := waiting[i-len(locked)]
			defer c.batchRoom.Release(o.weight())
			c.pool.locks.serveInTurn(o.Key, o, func(group []*op) { c.serve(&o.route, group) })
			return
		}
		p.await(i)
		d, o := &deliveries[i], locked[i]
		defer c.batchRoom.Release(o.weight())
		o.Err = d.finishUnlessRefused()
		c.endWrite(d.route)
		c.local.forget(d.route)
		c.pool.locks.unlock(o.Key, o)
	})
}

// removesSharedKey is true of a write that takes two round trips, and so goes as a single one: see [delivery.send].
func (o *op) removesSharedKey() bool {
	return o.route.rule.Shared && (o.Verb == ring.Delete || expiry.IsPast(time.Now(), o.Expiration))
}

// send is [delivery.send] for many, with one request to each replica.
func (p *part) send() {
	numbers := make(map[*replica]int32)
	p.places = slices.Grow(p.places, len(p.deliveries))[:len(p.deliveries)]
	for i := range p.deliveries {
		for j, m := range p.deliveries[i].route.written() {
			n, known := numbers[m]
			if !known {
				n = int32(len(p.requests))
				p.requests = slices.Grow(p.requests, 1)[:n+1] // which keeps an earlier request's room
				numbers[m], p.requests[n].to = n, m
			}
			r := &p.requests[n]
			p.places[i][j], r.changes = place{n, int32(len(r.changes))}, append(r.changes, p.deliveries[i].changeFor(m))
		}
	}
	for i := range p.requests {
		r := &p.requests[i]
		r.receipt = r.to.writeAll(r.changes)
	}
}

// await waits until a delivery has all its receipts.
func (p *part) await(i int) {
	for j := range p.deliveries[i].attempts {
		at := p.places[i][j]
		p.deliveries[i].attempts[j].receipt = p.requests[at.request].receipt(int(at.change))
	}
}
