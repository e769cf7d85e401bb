package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

// idleAfter is how long a client goes without calls before it counts as idle.
const idleAfter = 26 * defaultTimeout

func (b *bench) idleClient(ctx context.Context) error {
	fmt.Fprintf(b.out, `
### An idle client of %d masters and as many backups

Nodes go by a host name. The client has used each of them, and is then measured for %s in each state.
`, b.nodes, 2*b.steady)
	cluster, err := testcluster.Start(testcluster.Options{Masters: b.nodes, Backups: b.nodes, Redis: true, MemcachedArgs: []string{"-t", "1"}})
	if err != nil {
		return err
	}
	defer cluster.Close()
	s, data := b.setupFor(cluster), newDataSet(b.keys, small)
	for _, ring := range [][]string{s.master, s.backup} {
		for i := range ring {
			ring[i] = strings.Replace(ring[i], "127.0.0.1", "localhost", 1)
		}
	}
	var traffic atomic.Int64
	goroutines, heap := runtime.NumGoroutine(), liveHeap()
	c, err := s.client(func(cfg *client.Config) {
		cfg.Logger = slog.New(slog.DiscardHandler)
		cfg.Dial = testcluster.CountBytes(new(net.Dialer).DialContext, s.redis, &traffic)
	})
	if err != nil {
		return err
	}
	defer c.Close()
	if err := errors.Join(newDataSet(100*b.nodes, small).store(ctx, c.Set), sleep(ctx, min(idleAfter, 2*b.steady))); err != nil {
		return err
	}

	b.printHeader("The journal", "Goroutines", "Heap, MB", "Bytes a second to and from Redis")
	measure := func(title string, alone bool) error {
		before, began := traffic.Load(), time.Now()
		err := sleep(ctx, 2*b.steady)
		rate := float64(traffic.Load()-before) / time.Since(began).Seconds()
		cells := []string{title, "-", "-", whole(rate)}
		if b.verdicts = append(b.verdicts, atMost("An idle client's bytes a second; the journal "+title, 1000, rate)); alone {
			running := runtime.NumGoroutine() - goroutines
			cells[1], cells[2] = whole(running), decimals((liveHeap()-heap)/1e6, 1)
			b.verdicts = append(b.verdicts, atMost("An idle client's goroutines; the journal "+title, 250, float64(running)))
		}
		b.printRow(cells...)
		return err
	}
	if err := measure("is empty", true); err != nil {
		return err
	}
	stop, err := s.fillJournal(ctx, cluster, data)
	if err != nil {
		return err
	}
	err = measure("grows by 1,000 keys a second, with the master ring dead", false)
	stop()
	return errors.Join(err, measure(fmt.Sprintf("holds those, and %s more", whole(len(data.keys))), true))
}

// fillJournal kills the master ring, and has another client write until it is stopped.
func (s setup) fillJournal(ctx context.Context, cluster *testcluster.Cluster, data dataSet) (stop func(), err error) {
	for _, node := range cluster.Master {
		err = errors.Join(err, node.Kill())
	}
	f, startErr := s.fleet(1)
	if err := errors.Join(err, startErr); err != nil {
		return nil, err
	}
	if err := data.store(ctx, f[0].Set); err != nil {
		f.close()
		return nil, err
	}
	stopWriting := f.keepBusy(ctx, 1000, func(c *client.Client, i int) error {
		return c.Set(context.Background(), &memcache.Item{Key: fmt.Sprint("more:", i)})
	})
	return func() {
		stopWriting()
		f.close()
	}, nil
}
