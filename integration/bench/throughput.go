package main

import (
	"context"
	"fmt"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/twinring/twinring/internal/testcluster"
)

// addedRoundTrip is the delay of the delayed workloads.
const addedRoundTrip = 2 * time.Millisecond

// A cell names one row of the results.
type cell struct {
	workload   string
	callers    int
	contestant string
}

// results hold each cell's samples, in the order of the rounds.
type results map[cell][]sample

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func rate(s sample) float64 { return s.rate }
func p99(s sample) float64  { return s.p99 }

func (r results) median(at cell, figure func(sample) float64) float64 {
	var values []float64
	for _, s := range r[at] {
		values = append(values, figure(s))
	}
	return median(values)
}

// ratios compares a cell with another contestant's, round by round.
func (r results) ratios(at cell, against string, figure func(sample) float64) (ratios []float64) {
	base := r[cell{at.workload, at.callers, against}]
	for i := range min(len(r[at]), len(base)) {
		ratios = append(ratios, figure(r[at][i])/figure(base[i]))
	}
	return ratios
}

func (r results) total(at cell) (total tally) {
	for _, s := range r[at] {
		total.merge(s.tally)
	}
	return total
}

// entrants returns those of the named contestants that were asked for.
func (b *bench) entrants(names []string) []contestant {
	return slices.DeleteFunc(slices.Clone(contestants), func(c contestant) bool {
		return !slices.Contains(names, c.name) || !slices.Contains(b.contestants, c.name)
	})
}

func (b *bench) throughput(ctx context.Context) error {
	cluster, err := startServers(testcluster.Standard())
	if err != nil {
		return err
	}
	defer cluster.Close()
	direct := b.setupFor(cluster)
	delayed, err := delay(direct, cluster)
	if err != nil {
		return err
	}
	monitor, err := newMonitor(direct)
	if err != nil {
		return err
	}
	defer monitor.close()
	idle, err := monitor.read(ctx)
	if err != nil {
		return err
	}
	stored := make(map[int]int) // how many keys, by size of value
	prepare := func(keys, size int) (dataSet, error) {
		data := newDataSet(max(1, min(keys, keys*bytesPerKey/size)), size)
		if stored[size] >= len(data.keys) {
			return data, nil
		}
		stored[size] = len(data.keys)
		return data, data.storeEverywhere(ctx, direct)
	}

	b.printMethod()
	all := make(results)
	for _, w := range workloads {
		if !slices.Contains(b.cases, w.name) || len(b.entrants(w.contestants)) == 0 {
			continue
		}
		h := &heat{workload: w, setup: direct, monitor: monitor, idle: idle}
		if w.delayed {
			h.setup = delayed
		}
		if h.data, err = prepare(b.keys*max(1, w.keyFactor), w.size); err == nil && w.bulk {
			h.bulky, err = prepare(b.keys, large)
		}
		if err != nil {
			return err
		}
		if err := b.contest(ctx, h, all); err != nil {
			return err
		}
	}
	b.judgeThroughput(all)
	return nil
}

// delay returns s with a slow link in front of every server.
func delay(s setup, cluster *testcluster.Cluster) (setup, error) {
	var addrs []string
	for _, server := range cluster.Servers() {
		link, err := server.Link()
		if err != nil {
			return s, err
		}
		link.SetDelay(addedRoundTrip / 2)
		addrs = append(addrs, link.Addr())
	}
	masters, last := len(s.master), len(addrs)-1
	s.master, s.backup, s.redis = addrs[:masters], addrs[masters:last], addrs[last]
	return s, nil
}

// contest plays and prints one workload.
func (b *bench) contest(ctx context.Context, h *heat, all results) error {
	if len(b.callers) > 0 {
		h.callers = b.callers
	}
	if h.size == large {
		// Without a live heap, such as a service has, a few of these values start a collection.
		// The figures would then favour whoever holds on to the most memory.
		defer runtime.KeepAlive(make([]byte, 64<<20))
	}
	entrants := b.entrants(h.contestants)
	var rows []cell
	for _, h.setup.callers = range h.callers {
		fmt.Fprintf(b.progress, "%s, callers: %d\n", h.name, h.setup.callers)
		for _, c := range entrants {
			at := cell{h.name, h.setup.callers, c.name}
			rows, all[at] = append(rows, at), nil
		}
		for turn := range b.rounds * len(entrants) {
			c := entrants[(turn+turn/len(entrants))%len(entrants)] // each round starts one further on
			var (
				s   sample
				err error
			)
			pprof.Do(ctx, pprof.Labels("case", h.name, "contestant", c.name), func(ctx context.Context) { s, err = b.play(ctx, h, c) })
			if err != nil {
				return fmt.Errorf("%s, %s: %w", h.name, c.name, err)
			}
			at := cell{h.name, h.setup.callers, c.name}
			all[at] = append(all[at], s)
		}
	}
	b.printHeat(h, rows, all)
	return nil
}
