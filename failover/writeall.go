package failover

import (
	"context"
	"errors"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/ring"
)

// A longer batch goes in parts of at most this many keys, and about this many bytes. Each
// is then as fast a write as a single one, and holds its keys' locks no longer.
const (
	partKeys  = 500
	partBytes = 2 << 20
)

// WriteAll runs n Sets or Deletes of different keys, in one round trip to each server for each part, and
// returns the error of each. That of a Delete does not say whether the key had a value. Once
// a part has started, it goes on even if ctx ends.
func (c *Chain) WriteAll(ctx context.Context, n int, command func(i int) ring.Command) []error {
	errs := make([]error, n)
	for next := 0; next < n; {
		ops, indexes := make([]op, 0, min(n-next, partKeys)), make([]int, 0, min(n-next, partKeys))
		for size := 0; next < n && len(ops) < cap(ops) && size < partBytes; next++ {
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
			ops, indexes, size = append(ops, o), append(indexes, next), size+len(o.Value)
		}
		c.surveyor.noteCall()
		left := c.pool.detach(ctx, func() { c.writeTogether(ops) })
		for i, index := range indexes {
			err := left
			if left == nil {
				err = ignoreMiss(ops[i].Err)
			} else {
				c.local.forget(&ops[i].route)
			}
			if errs[index] == nil {
				errs[index] = err
			}
		}
	}
	return errs
}

// writeTogether sends the writes whose keys are free at once. Each of the others waits for its turn, as a single write does.
//
// A key's lock is given up as soon as its own replicas have answered, so a slow server delays no other's keys.
func (c *Chain) writeTogether(ops []op) {
	c.settler.queue.awaitRoom()
	locked := make([]*op, 0, len(ops))
	var waiting []*op
	for i := range ops {
		if o := &ops[i]; c.pool.locks.join(o.Key, o) {
			locked = append(locked, o)
		} else {
			waiting = append(waiting, o)
		}
	}
	c.surveyor.catchUpIfSlept()
	deliveries, now := make([]delivery, len(locked)), time.Now()
	for i, o := range locked {
		if deliveries[i].begin(c.writer, c.pool.current(&o.route), now); o.Verb == ring.Set {
			deliveries[i].store(&o.Item)
		}
	}
	await := sendTogether(deliveries)
	// The locked ones come first, since another batch may be waiting for them.
	batch.EachLazily(len(ops), c.pool.cfg.Timeout/100, func(i int) {
		if i >= len(locked) {
			o := waiting[i-len(locked)]
			c.pool.locks.serveInTurn(o.Key, o, func(group []*op) { c.serve(&o.route, group) })
			return
		}
		await(i)
		d, o := &deliveries[i], locked[i]
		o.Err = d.finishUnlessRefused()
		c.endWrite(d.route)
		c.local.forget(d.route)
		c.pool.locks.unlock(o.Key, o)
	})
}

// sendTogether is [delivery.send] for many, with one request to each replica. The function
// that it returns waits until deliveries[i] has all its receipts.
func sendTogether(deliveries []delivery) (await func(i int)) {
	type request struct {
		changes []change
		size    int
		receipt func(i int) receipt
	}
	type place struct {
		*request
		index int
	}
	requests, places := make(map[*replica]*request), make([][maxTiers + 1]place, len(deliveries))
	for i := range deliveries {
		for j, m := range deliveries[i].route.written() {
			r := requests[m]
			if r == nil {
				r = new(request)
				requests[m] = r
			}
			places[i][j] = place{r, r.size}
			r.size++
		}
	}
	for i := range deliveries {
		for j, m := range deliveries[i].route.written() {
			r := places[i][j].request
			if r.changes == nil {
				r.changes = make([]change, 0, r.size)
			}
			r.changes = append(r.changes, deliveries[i].changeFor(m))
		}
	}
	for m, r := range requests {
		r.receipt = m.writeAll(r.changes)
	}
	return func(i int) {
		for j := range deliveries[i].attempts {
			deliveries[i].attempts[j].receipt = places[i][j].receipt(places[i][j].index)
		}
	}
}
