// Flashsale sells a few phones to a crowd, through two servers that share only
// Redis. Each admits a quota of candidates without a network call, and a draw
// picks the winners.
//
//	go run ./examples/flashsale
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/twinring/twinring/internal/testcluster"
	"github.com/twinring/twinring/stock"
)

const servers = 2

type settings struct {
	redisURL  string
	units     int
	clicks    int
	drawAfter time.Duration
}

func main() {
	var s settings
	flag.StringVar(&s.redisURL, "redis", "", "a redis:// `URL` (default: start a private redis-server)")
	flag.IntVar(&s.units, "units", 10, "phones on sale, and candidates that each server admits")
	flag.IntVar(&s.clicks, "clicks", 160, "clicks expected at each server, which sets the block rate")
	flag.DurationVar(&s.drawAfter, "draw-after", time.Minute, "time until the draw")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, s, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "flashsale:", err)
		os.Exit(1)
	}
}

// run holds one sale, and serves its page until ctx ends.
func run(ctx context.Context, s settings, out io.Writer) (err error) {
	if s.units < 1 || s.clicks < 1 || s.drawAfter <= 0 {
		return errors.New("-units, -clicks and -draw-after must be above 0")
	}
	if s.redisURL == "" {
		private, err := testcluster.Start(testcluster.Options{Redis: true})
		if err != nil {
			return fmt.Errorf("start a Redis, for want of -redis: %w", err)
		}
		defer private.Close()
		s.redisURL = "redis://" + private.Redis.Addr()
	}
	opts, err := redis.ParseURL(s.redisURL)
	if err != nil {
		return errors.New("-redis must look like redis://host:port") // err may quote the password
	}
	opts.ContextTimeoutEnabled = true
	rdb := redis.NewClient(opts)
	defer rdb.Close()

	// The sale is opened once, here, and not by each server as it starts.
	store, item := stock.New(rdb), "flashsale-"+rand.Text()
	if err := store.Init(ctx, item, s.units); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Remove(context.WithoutCancel(ctx), item)) }()

	log, drawAt := slog.New(slog.NewTextHandler(out, nil)), time.Now().Add(s.drawAfter)
	group, ctx := errgroup.WithContext(ctx)
	for i := range servers {
		shop := &shop{
			name: i + 1, store: store, item: item, gate: stock.NewGate(s.units),
			units: s.units, expectedClicks: s.clicks, drawAt: drawAt, log: log.With("server", i+1),
		}
		group.Go(func() error {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				return err
			}
			shop.log.Info("open", "url", "http://"+listener.Addr().String())
			return shop.serve(ctx, listener)
		})
		group.Go(func() error {
			shop.drawWhenDue(ctx)
			return nil
		})
	}
	return group.Wait()
}
