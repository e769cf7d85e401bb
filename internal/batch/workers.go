package batch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxBusy bounds the jobs of Go, whose callers may have left and started others.
	maxBusy = 4096
	// dismissEvery is how often the workers that have no job are ended.
	dismissEvery = time.Second
)

// Workers run jobs on goroutines that they keep for a while. A new goroutine would spend
// longer growing its stack than a write spends on the network. The zero value is ready.
type Workers struct {
	start   sync.Once
	jobs    chan func() // a nil job ends a worker
	busy    chan struct{}
	alive   atomic.Int32
	running sync.WaitGroup

	mu        sync.Mutex
	dismissal *time.Timer // nil while there is no worker
	closed    bool
}

func (w *Workers) init() { w.jobs, w.busy = make(chan func()), make(chan struct{}, maxBusy) }

// Run starts job at once. It must not be called after Close.
func (w *Workers) Run(job func()) {
	w.start.Do(w.init)
	select {
	case w.jobs <- job:
		return
	default:
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.alive.Add(1); w.dismissal == nil {
		w.dismissal = time.AfterFunc(dismissEvery, w.dismissIdle)
	}
	w.running.Go(func() {
		defer w.alive.Add(-1)
		for ; job != nil; job = <-w.jobs {
			job()
		}
	})
}

// Go is Run, unless ctx ends while too many of its jobs are running.
func (w *Workers) Go(ctx context.Context, job func()) error {
	w.start.Do(w.init)
	select {
	case w.busy <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	w.Run(func() {
		job()
		<-w.busy
	})
	return nil
}

// Close waits for the jobs and ends the workers.
func (w *Workers) Close() {
	w.start.Do(w.init)
	w.mu.Lock()
	if !w.closed {
		w.closed = true
		close(w.jobs)
	}
	if w.dismissal != nil {
		w.dismissal.Stop()
	}
	w.mu.Unlock()
	w.running.Wait()
}

func (w *Workers) dismissIdle() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed || w.alive.Load() == 0 {
		w.dismissal = nil
		return
	}
	w.dismissal.Reset(dismissEvery)
	for {
		select {
		case w.jobs <- nil:
		default:
			return
		}
	}
}
