package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

// An outageCounter is a log that counts the servers that a client takes out.
type outageCounter struct {
	slog.Handler
	outages *atomic.Int64
}

func (o outageCounter) Handle(ctx context.Context, r slog.Record) error {
	if r.Message == "twinring: node is down" {
		o.outages.Add(1)
	}
	return o.Handler.Handle(ctx, r)
}

func (b *bench) largeRequests(ctx context.Context) error {
	fmt.Fprint(b.out, `
### Large requests

One GetMulti of 100-byte values at a time, while 500 small Gets a second go on beside it. Time is the median of five calls,
and memory is all that the process allocates during one.
`)
	cluster, err := startServers(testcluster.Options{Masters: 2, Backups: 2, Redis: true})
	if err != nil {
		return err
	}
	defer cluster.Close()
	var outages atomic.Int64
	c, err := b.setupFor(cluster).client(func(cfg *client.Config) { cfg.Logger = slog.New(outageCounter{cfg.Logger.Handler(), &outages}) })
	if err != nil {
		return err
	}
	defer c.Close()
	data := newDataSet(b.keys, small)
	if err := errors.Join(data.store(ctx, c.Set), await(ctx, "the writes to settle", time.Minute, func() bool { return c.Stats().Unsettled == 0 })); err != nil {
		return err
	}

	b.printHeader("From", "Keys", "ms", "µs a key", "Bytes a key", "p99 of the small Gets, ms")
	for _, from := range []client.Source{client.Master, client.Redis} {
		if from == client.Redis {
			for _, node := range append(cluster.Master, cluster.Backup...) {
				err = errors.Join(err, node.Kill())
			}
			if err := errors.Join(err, c.Ping(ctx), sleep(ctx, 2*defaultTimeout)); err != nil {
				return err
			}
		}
		outages.Store(0)
		var costs [2]requestCost
		for i, keys := range [][]string{data.keys[:b.keys/10], data.keys} {
			if costs[i], err = costOf(ctx, c, keys); err != nil {
				return err
			}
			b.printRow(from.String(), whole(len(keys)), decimals(costs[i].seconds*float64(len(keys))*1e3, 1), decimals(costs[i].seconds*1e6, 2), whole(costs[i].bytes), decimals(millis(costs[i].beside), 1))
		}
		what := fmt.Sprintf("GetMulti from %s, %s keys / %s: ", from, whole(b.keys), whole(b.keys/10))
		b.verdicts = append(b.verdicts,
			atMost(what+"time a key", linearSlack, costs[1].seconds/costs[0].seconds),
			atMost(what+"memory a key", linearSlack, costs[1].bytes/costs[0].bytes),
			none(what+"servers taken out", int(outages.Load())))
	}
	return nil
}

type requestCost struct {
	seconds, bytes float64 // for each key
	beside         time.Duration
}

func costOf(ctx context.Context, c *client.Client, keys []string) (cost requestCost, err error) {
	besideCtx, stop := context.WithCancel(ctx)
	beside := make(chan paced)
	go func() {
		beside <- pace(besideCtx, 500, time.Hour, func(int) error {
			_, err := c.Get(context.Background(), keys[0])
			return err
		})
	}()
	var seconds, bytes []float64
	for range 5 {
		runtime.GC()
		allocated, began := memStats().TotalAlloc, time.Now()
		found, callErr := c.GetMulti(context.Background(), keys)
		seconds, bytes = append(seconds, time.Since(began).Seconds()), append(bytes, float64(memStats().TotalAlloc-allocated))
		if err = errors.Join(err, callErr); len(found) != len(keys) {
			err = errors.Join(err, fmt.Errorf("found %d keys of %d", len(found), len(keys)))
		}
	}
	stop()
	cost = requestCost{seconds: median(seconds) / float64(len(keys)), bytes: median(bytes) / float64(len(keys))}
	if small := <-beside; len(small.latencies) > 0 {
		cost.beside = small.quantile(0.99)
	}
	return cost, err
}
