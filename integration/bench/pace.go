package main

import (
	"context"
	"slices"
	"sync"
	"time"
)

// callsPerSecond is the load of the paced cases.
const callsPerSecond = 2000

// A paced run is calls that started on schedule, however long the earlier ones took.
type paced struct {
	latencies []time.Duration // sorted
	failed    int
	lastErr   error
}

func (p paced) quantile(q float64) time.Duration {
	return p.latencies[int(q*float64(len(p.latencies)-1))]
}

func millis(d time.Duration) float64 { return d.Seconds() * 1e3 }

func pace(ctx context.Context, perSecond int, length time.Duration, call func(i int) error) (p paced) {
	var (
		mu    sync.Mutex
		calls sync.WaitGroup
	)
	start := time.Now()
	for i := 0; i < max(int(length.Seconds()*float64(perSecond)), 1) && ctx.Err() == nil; i++ {
		time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(perSecond))))
		calls.Go(func() {
			began := time.Now()
			err := call(i)
			took := time.Since(began)
			mu.Lock()
			defer mu.Unlock()
			if p.latencies = append(p.latencies, took); err != nil {
				p.failed, p.lastErr = p.failed+1, err
			}
		})
	}
	calls.Wait()
	slices.Sort(p.latencies)
	return p
}
