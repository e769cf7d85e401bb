// Demo sends the same traffic through twinring and plain gomemcache while it kills,
// restores and cuts off real servers. It fails if twinring misbehaves. Run it with
// `make demo`.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9/logging"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

func main() {
	pace := flag.Duration("pace", time.Second, "how much traffic each row sums up")
	flag.Parse()
	logging.Disable()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, *pace, 0)
	stop()
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted; the servers are stopped")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

type demo struct {
	out     io.Writer
	pace    time.Duration
	cluster *testcluster.Cluster
	client  *client.Client
	// link carries both services' traffic to the first master node.
	link        testcluster.Link
	ours, plain *service
}

// run gives twinring this timeout, or its default for zero.
func run(ctx context.Context, out io.Writer, pace, timeout time.Duration) (err error) {
	if pace < 50*time.Millisecond {
		return errors.New("-pace must be at least 50ms")
	}
	fmt.Fprintln(out, "Starting two master nodes, two backup nodes and Redis.")
	d := &demo{out: out, pace: pace}
	if d.cluster, err = testcluster.Start(testcluster.Standard()); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.cluster.Close()) }()
	if d.link, err = d.cluster.Master[0].Link(); err != nil {
		return err
	}
	masters := []string{d.link.Addr(), d.cluster.Master[1].Addr()}
	d.client, err = client.New(client.Config{
		Master: masters, Backup: testcluster.Addrs(d.cluster.Backup), RedisURL: "redis://" + d.cluster.Redis.Addr(),
		Timeout: timeout, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	defer d.client.Close()
	mc := memcache.New(masters...)
	mc.MaxIdleConns = callers
	defer mc.Close()

	d.ours, d.plain = onTwinring(d.client), onPlain(mc)
	d.write(keys, 0)
	err = d.perform(ctx)
	d.printTotals()
	if err := cmp.Or(err, d.ours.misbehaviour()); err != nil {
		return err
	}
	fmt.Fprintln(out, "\ntwinring failed no call, lost no key and served no old value.")
	return nil
}

func (d *demo) perform(ctx context.Context) error {
	var traffic sync.WaitGroup
	defer traffic.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for range callers {
		traffic.Go(func() { d.ours.serve(ctx) })
		traffic.Go(func() { d.plain.serve(ctx) })
	}
	d.printLegend()
	for i, s := range scenes {
		fmt.Fprintf(d.out, "\n%d. %s\n", i+1, s.story)
		if err := d.play(ctx, s); err != nil {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	return nil
}

// write changes the first n keys in both services.
func (d *demo) write(n int, seconds int32) {
	var writes sync.WaitGroup
	for i := range n {
		writes.Go(func() { d.ours.change(i, seconds) })
		writes.Go(func() { d.plain.change(i, seconds) })
	}
	writes.Wait()
}
