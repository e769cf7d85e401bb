// Demo sends the same traffic through twinring and plain gomemcache while it slows, kills,
// restarts, cuts off and removes real servers. It fails if twinring misbehaves. Run it with
// `make demo`.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/twinring/twinring/internal/testcluster"
)

func main() {
	pace := flag.Duration("pace", time.Second, "how much traffic each row sums up")
	flag.Parse()
	logging.Disable()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, *pace, 200*time.Millisecond)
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
	timeout time.Duration // twinring's
	// Each service has its own servers, or twinring would also move and repair the other's keys.
	ourServers, plainServers servers
	clients                  clients
	ours, plain              *service
}

func run(ctx context.Context, out io.Writer, pace, timeout time.Duration) (err error) {
	if pace < 50*time.Millisecond {
		return errors.New("-pace must be at least 50ms")
	}
	fmt.Fprintln(out, "Starting two master nodes for each service, two backup nodes and Redis.")
	d := &demo{out: out, pace: pace, timeout: timeout}
	defer func() { err = errors.Join(err, d.ourServers.stop(), d.plainServers.stop()) }()
	if err := cmp.Or(d.ourServers.start(testcluster.Standard()), d.plainServers.start(testcluster.Options{Masters: 2})); err != nil {
		return err
	}
	if err := d.deploy(0); err != nil {
		return err
	}
	defer d.clients.replace(nil, nil)

	d.ours, d.plain = onTwinring(&d.clients), onPlain(&d.clients)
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
