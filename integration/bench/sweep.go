package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

func (b *bench) sweeps(ctx context.Context) error {
	fmt.Fprintf(b.out, `
## Sweeps

One node in each ring and Redis, with %s keys of 100 bytes. The commands run unpaced, and memory is their own peak.
`, whole(b.sweepKeys))
	cluster, err := startServers(single())
	if err != nil {
		return err
	}
	defer cluster.Close()
	s, data := b.setupFor(cluster), newDataSet(b.sweepKeys, small)
	if err := data.storeIn(ctx, s.master); err != nil {
		return err
	}
	b.printHeader("Command", "Seconds", "Peak MB")
	for _, args := range []string{"sync --from master --to backup", "sync --from master --to redis", "verify", "verify --sample"} {
		fmt.Fprintln(b.progress, "sweep:", args)
		began := time.Now()
		peak, err := runForPeak(s.command(ctx, strings.Fields(args+" --rate 0")...))
		if err != nil {
			return fmt.Errorf("twinring %s: %w", args, err)
		}
		seconds := time.Since(began).Seconds()
		b.printRow(args, decimals(seconds, 1), decimals(peak, 0))
		b.verdicts = append(b.verdicts, atMost(args+": seconds", 60, seconds), atMost(args+": MB", 100, peak))
	}
	return b.pacedSweep(ctx, cluster, data)
}

// runForPeak returns the command's peak memory in MB, which is NaN outside Linux. What wait4 reports would include ours, from before the exec.
func runForPeak(cmd *exec.Cmd) (peak float64, err error) {
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr, peak = &output, &output, math.NaN()
	if err := cmd.Start(); err != nil {
		return peak, err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
		_, line, _ := strings.Cut(string(status), "VmHWM:")
		var kilobytes float64
		if _, err := fmt.Sscan(line, &kilobytes); err == nil {
			peak = kilobytes * 1024 / 1e6
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case err := <-ended:
			if err != nil {
				err = fmt.Errorf("%w\n%s", err, &output)
			}
			return peak, err
		}
	}
}

// pacedSweep measures callers before, during and after the refill of a backup, which their own client runs.
func (b *bench) pacedSweep(ctx context.Context, cluster *testcluster.Cluster, data dataSet) error {
	fmt.Fprintln(b.progress, "sweep: a refill at its own pace")
	c, err := b.setupFor(cluster).client()
	if err != nil {
		return err
	}
	defer c.Close()
	backup := func() client.NodeStatus { return c.Stats().Nodes[1] }
	without := b.getRates(ctx, c, data, lasting(6*b.steady))
	began := time.Now()
	if err := errors.Join(cluster.Backup[0].Restart(), c.Ping(ctx), await(ctx, "the restart to be noticed", time.Minute, func() bool { return backup().State == client.Warming })); err != nil {
		return err
	}
	tooLong := lasting(time.Hour)
	during := b.getRates(ctx, c, data, func() bool { return backup().State == client.Up || tooLong() })
	seconds := time.Since(began).Seconds()
	without = append(without, b.getRates(ctx, c, data, lasting(6*b.steady))...)
	stats, _, err := c.Admin().ServerStats(ctx, "backup-0")
	if err != nil {
		return err
	}
	items, _ := strconv.Atoi(stats["curr_items"])

	fmt.Fprint(b.out, "\nThe backup is then restarted, and a client refills it unasked, with 64 callers throughout. Rates are medians, with the lowest and highest.\n")
	b.printHeader("Seconds from the restart", "Gets a second before and after", "During it")
	spread := func(rates []float64) string {
		return fmt.Sprintf("%s (%s to %s)", whole(median(rates)), whole(slices.Min(rates)), whole(slices.Max(rates)))
	}
	b.printRow(decimals(seconds, 0), spread(without), spread(during))
	b.verdicts = append(b.verdicts, atMost("A refill at its own pace: seconds", 600, seconds),
		atLeast("Gets during that refill / without it", 0.9, median(during)/median(without)),
		none("Keys that it left out", max(len(data.keys)-items, 0)))
	return nil
}

func lasting(d time.Duration) (isOver func() bool) {
	began := time.Now()
	return func() bool { return time.Since(began) >= d }
}

// getRates measures 64 callers in many short stretches, whose median a busy moment of the machine's does not move.
func (b *bench) getRates(ctx context.Context, c *client.Client, data dataSet, isOver func() bool) (rates []float64) {
	const callers = 64
	var (
		calls   atomic.Int64
		stop    atomic.Bool
		running sync.WaitGroup
	)
	for i := range callers {
		running.Go(func() {
			for n, keys := 0, data.share(i, callers); !stop.Load(); n++ {
				if _, err := c.Get(context.Background(), keys[n%len(keys)]); err == nil {
					calls.Add(1)
				}
			}
		})
	}
	for len(rates) == 0 || !isOver() && ctx.Err() == nil {
		before, began := calls.Load(), time.Now()
		_ = sleep(ctx, b.steady/5) // the next request reports an interruption
		rates = append(rates, float64(calls.Load()-before)/time.Since(began).Seconds())
	}
	stop.Store(true)
	running.Wait()
	return rates
}
