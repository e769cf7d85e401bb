package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/integration/internal/workload"
)

const (
	// rest is a worker's mean pause between calls.
	rest = 12 * time.Millisecond
	// burstValueSize is just below the size from which a value gets a queue of its own.
	burstValueSize = 30_000
)

// A burst fills a client's queue to one node, so that the writes behind it are slow.
type burst struct {
	At   history.Moment
	Node history.Node
	Sets int
}

func (c *child) startTraffic(o order) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	keys, useValue := epochKeys{epoch: o.Traffic, began: o.Began, clock: c.Clock}, (*workload.Worker).UseValue
	for i, step := range []func(*workload.Worker){useValue, useValue, useValue, (*workload.Worker).UseRow, (*workload.Worker).LockAndCount} {
		w := &workload.Worker{Caller: c.caller, Keys: keys, Rand: rand.New(rand.NewPCG(c.Seed, uint64(o.Traffic<<32|c.ID<<8|i)))}
		running.Go(func() {
			for ctx.Err() == nil {
				step(w)
				time.Sleep(w.UpTo(2 * rest))
			}
		})
	}
	for _, b := range o.Bursts {
		if wait := b.At - c.Clock.now(); wait > 0 {
			running.Go(func() {
				select {
				case <-time.After(wait):
					c.sendBurst(b)
				case <-ctx.Done():
				}
			})
		}
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// sendBurst records nothing. It reuses its keys, so that the servers never have to evict.
func (c *child) sendBurst(b burst) {
	value := make([]byte, burstValueSize)
	var sending sync.WaitGroup
	for i, sent := 0, 0; sent < b.Sets; i++ {
		key := fmt.Sprintf("burst:%d:%d", c.Seat, i)
		if homes := history.HomesOf(key, ringSize); slices.Contains(homes[:], b.Node) {
			sent++
			sending.Go(func() { _ = c.caller.Cache.Set(context.Background(), &memcache.Item{Key: key, Value: value}) })
		}
	}
	sending.Wait()
}
