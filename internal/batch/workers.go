package batch

import (
	"context"
	"sync"
)

const (
	// maxBusy bounds the jobs, whose callers may have left and started others.
	maxBusy = 4096
	// maxIdle is how many workers may wait for a job. More end when theirs does.
	maxIdle = 256
)

// Workers run jobs on goroutines that they keep. A new goroutine would spend
// longer growing its stack than a write spends on the network.
type Workers struct {
	jobs       chan func()
	busy, idle chan struct{}
	running    sync.WaitGroup
}

// NewWorkers starts no goroutine yet.
func NewWorkers() *Workers {
	return &Workers{jobs: make(chan func()), busy: make(chan struct{}, maxBusy), idle: make(chan struct{}, maxIdle)}
}

// Go starts job, unless ctx ends while too many are running. It must not be called after Close.
func (w *Workers) Go(ctx context.Context, job func()) error {
	select {
	case w.busy <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case w.jobs <- job:
	default:
		w.running.Go(func() { w.work(job) })
	}
	return nil
}

// Close waits for the jobs and ends the workers.
func (w *Workers) Close() {
	close(w.jobs)
	w.running.Wait()
}

func (w *Workers) work(job func()) {
	for job != nil {
		job()
		<-w.busy
		select {
		case w.idle <- struct{}{}:
			job = <-w.jobs
			<-w.idle
		default:
			return
		}
	}
}
