// Bench measures twinring against its peers, on servers of its own, and prints
// Markdown. Progress goes to standard error.
//
//	make bench
//	make bench ARGS='-sections throughput -cases get -callers 64 -cpuprofile cpu.out'
//	make bench ARGS='-sections faults,resize -draw'
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"slices"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/twinring/twinring/internal/testcluster"
)

func main() {
	logging.Disable()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// A bench is one run of the program.
type bench struct {
	options
	out, progress io.Writer
	dir           string // for the sidecar's binary and twemproxy's settings
	verdicts      []verdict
}

type section struct {
	name string
	run  func(*bench, context.Context) error
}

var sections = []section{
	{"throughput", (*bench).throughput},
	{"sidecar", (*bench).sidecar},
	{"faults", (*bench).faults},
	{"resize", (*bench).resize},
	{"repair", (*bench).repair},
	{"slow", (*bench).slow},
	{"fleet", (*bench).fleets},
	{"warm", (*bench).warm},
	{"sweep", (*bench).sweeps},
}

func run(ctx context.Context, args []string, out, progress io.Writer) error {
	opts, err := parseOptions(args, progress)
	if err != nil {
		return err
	}
	b := &bench{options: opts, out: out, progress: progress}
	if b.dir, err = os.MkdirTemp("", "twinring-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)

	fmt.Fprintf(out, "# Benchmark\n\n%s on %s/%s, with %d cores shared by clients and servers, over loopback.\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	if err := b.prepareProxies(ctx); err != nil {
		return err
	}
	if b.cpuProfile != "" {
		file, err := os.Create(b.cpuProfile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	for _, s := range sections {
		if !slices.Contains(b.sections, s.name) {
			continue
		}
		start := time.Now()
		if err := s.run(b, ctx); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		fmt.Fprintf(progress, "%s took %s\n", s.name, time.Since(start).Round(time.Second))
	}
	b.printVerdicts()
	return nil
}

// startServers leaves room for every key and connection, so that nothing is evicted or refused.
func startServers(opts testcluster.Options) (*testcluster.Cluster, error) {
	opts.MemcachedArgs = []string{"-m", "2048", "-c", "4096", "-b", "4096"}
	return testcluster.Start(opts)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}

func await(ctx context.Context, what string, limit time.Duration, done func() bool) error {
	for end := time.Now().Add(limit); !done(); {
		if time.Now().After(end) {
			return fmt.Errorf("waited %s for %s", limit, what)
		}
		if err := sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}
