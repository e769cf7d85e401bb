package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"golang.org/x/sync/errgroup"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

const (
	writesPerCut = 100
	writePause   = 5 * time.Millisecond
)

// A watch follows keys that are each overwritten once, in order.
type watch struct {
	dataSet
	acknowledged []time.Time
	written      atomic.Int64 // how many of those are set
	over         atomic.Bool

	reads, old int
	longest    time.Duration
}

// staleness cuts a writer off from the master, which a reader still reaches.
func (b *bench) staleness(ctx context.Context) error {
	cluster, err := startServers(single())
	if err != nil {
		return err
	}
	defer cluster.Close()
	link, err := cluster.Master[0].Link()
	if err != nil {
		return err
	}
	s := b.setupFor(cluster)
	reader, err := s.client()
	if err != nil {
		return err
	}
	defer reader.Close()
	s.master = []string{link.Addr()}
	writer, err := s.client()
	if err != nil {
		return err
	}
	defer writer.Close()

	keys := b.cuts * writesPerCut
	if err := newDataSet(keys, small).store(ctx, writer.Set); err != nil {
		return err
	}
	w := &watch{dataSet: newDataSet(keys, small), acknowledged: make([]time.Time, keys)}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return w.read(ctx, reader) })
	group.Go(func() error {
		defer w.over.Store(true)
		return w.write(ctx, writer, link)
	})
	if err := group.Wait(); err != nil {
		return err
	}
	fmt.Fprint(b.out, `
### Staleness under one-sided cuts

A writer is cut off from the master, and overwrites keys. Another client, which still reaches the master, reads
them throughout. Staleness runs from a write's acknowledgement to the start of the last read of the old value.
`)
	b.printHeader("Cuts", "Writes", "Reads", "Old values", "Longest staleness, ms")
	b.printRow(whole(b.cuts), whole(keys), whole(w.reads), whole(w.old), whole(w.longest.Seconds()*1e3))
	b.verdicts = append(b.verdicts, atMost("Seconds of staleness that another client saw", 1, w.longest.Seconds()))
	return nil
}

func (w *watch) write(ctx context.Context, writer *client.Client, link testcluster.Link) error {
	for i, key := range w.keys {
		if i%writesPerCut == 0 {
			link.Cut()
		}
		if err := writer.Set(ctx, &memcache.Item{Key: key, Value: w.value}); err != nil {
			return err
		}
		w.acknowledged[i] = time.Now()
		w.written.Add(1)
		if (i+1)%writesPerCut == 0 {
			link.Heal()
			if err := awaitMaster(ctx, writer, client.Up); err != nil {
				return err
			}
		}
		time.Sleep(writePause)
	}
	return nil
}

func (w *watch) read(ctx context.Context, reader *client.Client) error {
	for !w.over.Load() {
		keys := w.keys[:w.written.Load()]
		start := time.Now()
		results, err := reader.GetMulti(ctx, keys)
		if err := errors.Join(err, sleep(ctx, time.Millisecond)); err != nil {
			return err
		}
		w.reads += len(keys)
		for i, key := range keys {
			if r, found := results[key]; found && !bytes.Equal(r.Value, w.value) {
				w.old++
				w.longest = max(w.longest, start.Sub(w.acknowledged[i]))
			}
		}
	}
	return nil
}
