package cas

import (
	"context"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

const (
	// maxRefreshing bounds the keys that a process refreshes at once. Any other is left to a later hit.
	maxRefreshing = 4096
	// refreshPause follows each attempt, since every hit on a hot key would start another while some other process loads it.
	refreshPause = 500 * time.Millisecond
)

// Refresh reloads in the background those of the keys that expire within the window, and that no one else
// is reloading. It never waits. Their values stay as they are if the load fails or is refused.
func (r *Rebuilder) Refresh(ctx context.Context, job Job, window time.Duration, keys ...string) {
	if keys = r.beginRefresh(keys); len(keys) == 0 || !r.running.Begin() {
		return
	}
	go func(ctx context.Context) {
		defer r.running.End()
		defer r.endRefresh(keys)
		f, leases := r.newFlight(job), make([]*lease, len(keys))
		batch.Each(len(keys), func(i int) {
			leases[i] = &lease{flight: f, key: keys[i], Reservation: r.chain.ReserveRefresh(keys[i], f.id, window)}
		})
		f.ahead = true
		r.loadAndFill(ctx, f, leases)
		tier.Sleep(r.closed, refreshPause)
	}(context.WithoutCancel(ctx))
}

// beginRefresh returns the keys that this process is not refreshing yet.
func (r *Rebuilder) beginRefresh(keys []string) (fresh []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range keys {
		if !r.refreshing[key] && len(r.refreshing) < maxRefreshing {
			r.refreshing[key], fresh = true, append(fresh, key)
		}
	}
	return fresh
}

func (r *Rebuilder) endRefresh(keys []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range keys {
		delete(r.refreshing, key)
	}
}
