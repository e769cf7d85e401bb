package main

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

// A tally counts how calls ended.
type tally struct {
	ok, missed, failed int
	outages            int
	lastFailure        error
}

func (t *tally) count(err error) {
	switch {
	case err == nil:
		t.ok++
	case errors.Is(err, memcache.ErrCacheMiss):
		t.missed++
	default:
		t.failed, t.lastFailure = t.failed+1, err
	}
}

func (t *tally) merge(other tally) {
	t.ok, t.missed, t.failed = t.ok+other.ok, t.missed+other.missed, t.failed+other.failed
	t.outages += other.outages
	if other.lastFailure != nil {
		t.lastFailure = other.lastFailure
	}
}

func (t tally) calls() int { return t.ok + t.missed + t.failed }

// An outageLog counts the servers that twinring logs as down. Writing fewer
// copies would flatter it.
type outageLog struct{ atomic.Int64 }

func (l *outageLog) Write(lines []byte) (int, error) {
	l.Add(int64(bytes.Count(lines, []byte("node is down"))))
	return len(lines), nil
}

// A sample is what one round measured.
type sample struct {
	tally
	rate, bulkRate        float64 // successful calls a second
	p50, p99              float64 // microseconds
	allocations, keysRead float64 // for each call
	connections, heap     float64
}

// A heat is one workload at one caller count, ready for any contestant.
type heat struct {
	workload
	setup       setup
	data, bulky dataSet
	monitor     *monitor
	idle        serverCounts
}

func (h *heat) newCallers() (measured, bulk []*caller) {
	for i := range h.setup.callers {
		measured = append(measured, &caller{data: h.data, keys: h.data.share(i, h.setup.callers), call: h.call})
	}
	if h.bulk {
		for i := range bulkCallers {
			bulk = append(bulk, &caller{data: h.bulky, keys: h.bulky.share(i, bulkCallers), call: []call{(*caller).get, (*caller).set}[i%2]})
		}
	}
	return measured, bulk
}

// play opens the contestant, measures a window of steady load, and closes it.
// The lead-in outlasts the delay of settling, so the window pays for as many
// read-backs as it causes. Closing waits for the rest, so the next round pays for none.
func (b *bench) play(ctx context.Context, h *heat, c contestant) (sample, error) {
	measured, bulk := h.newCallers()
	all := append(bulk, measured...)
	heapBefore := liveHeap()
	s := h.setup
	var outages outageLog
	s.callers, s.log = len(all), &outages
	opened, err := c.open(ctx, s)
	if err != nil {
		return sample{}, err
	}
	var (
		steer   signals
		running sync.WaitGroup
	)
	for _, each := range all {
		running.Go(func() { each.run(ctx, opened, &steer) })
	}
	leadIn := b.leadIn / 4
	if c.settles && h.writes {
		leadIn = b.leadIn
	}
	var w window
	err = errors.Join(sleep(ctx, leadIn), await(ctx, "the callers to start", time.Minute, func() bool { return int(steer.warm.Load()) == len(all) }))
	if err == nil {
		w, err = h.measure(ctx, &steer, h.length(b.round))
	}
	var result sample
	if h.keyFactor > 0 {
		result.heap = pausedHeap(&steer, &running) - heapBefore
	}
	steer.over.Store(true)
	running.Wait()
	if err := errors.Join(err, opened.close()); err != nil {
		return sample{}, err
	}
	result.summarize(w, measured, bulk)
	result.outages = int(outages.Load())
	return result, nil
}

// pausedHeap stops the callers first, since what is allocated during a
// collection counts as live. Pools, queues and unsettled writes remain.
func pausedHeap(steer *signals, running *sync.WaitGroup) float64 {
	steer.over.Store(true)
	running.Wait()
	runtime.GC()
	return float64(memStats().HeapAlloc)
}

// A window is the measured part of a round.
type window struct {
	seconds, allocations, keysReadRate, connections float64
}

func (h *heat) measure(ctx context.Context, steer *signals, length time.Duration) (window, error) {
	asked := time.Now()
	before, err := h.monitor.read(ctx)
	if err != nil {
		return window{}, err
	}
	mallocs, start := memStats().Mallocs, time.Now()
	steer.measuring.Store(true)
	_ = sleep(ctx, length) // the next read reports a cancellation
	steer.measuring.Store(false)
	end := time.Now()
	mallocs = memStats().Mallocs - mallocs
	after, err := h.monitor.read(ctx)
	// Asking takes a while under load, so the servers' counts run from the middle of one asking to the next.
	counted := end.Sub(start) + (start.Sub(asked)+time.Since(end))/2
	return window{
		seconds: end.Sub(start).Seconds(), allocations: float64(mallocs),
		keysReadRate: float64(after.keysRead-before.keysRead) / counted.Seconds(),
		connections:  float64(after.connections - h.idle.connections),
	}, err
}

func (s *sample) summarize(w window, measured, bulk []*caller) {
	var latency histogram
	for _, c := range measured {
		s.merge(c.tally)
		latency.merge(&c.latency)
	}
	s.rate = float64(s.ok) / w.seconds
	for _, c := range bulk {
		s.merge(c.tally)
		s.bulkRate += float64(c.ok) / w.seconds
	}
	calls := float64(max(1, s.calls()))
	s.p50, s.p99 = latency.quantile(0.5).Seconds()*1e6, latency.quantile(0.99).Seconds()*1e6
	s.allocations, s.keysRead, s.connections = w.allocations/calls, w.keysReadRate*w.seconds/calls, w.connections
}
