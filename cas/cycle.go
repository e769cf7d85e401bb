package cas

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// ErrCycle means that a loader or a fallback needs its own result.
var ErrCycle = errors.New("twinring: a load depends on itself")

// A task is one call of a loader or a fallback. It travels in the context that
// the call is given, so that a Fetch made with that context knows whom it holds
// up. Tasks and their waiters make a wait-for graph, which may span clients.
type task struct {
	owner    *Rebuilder
	id       uint64 // of a flight's leases, or zero for a fallback
	keys     map[string]bool
	firstKey string
	// ended takes the task out of the graph. Its context may live on, as in a loader
	// that has timed out, but no longer holds anyone up.
	ended atomic.Bool

	mu      sync.Mutex
	waiters map[*task]int // with how many of its calls each is waiting
}

type taskKey struct{}

// taskOf returns the task that ctx was given to, or nil.
func taskOf(ctx context.Context) *task {
	t, _ := ctx.Value(taskKey{}).(*task)
	return t
}

// begin returns the context for the task's call.
func (t *task) begin(ctx context.Context, keys ...string) context.Context {
	t.firstKey, t.keys = keys[0], make(map[string]bool, len(keys))
	for _, key := range keys {
		t.keys[key] = true
	}
	return context.WithValue(ctx, taskKey{}, t)
}

func (t *task) isFallback() bool { return t.id == 0 }

// waitFor records that t waits for other, until stop is called. A nil t is a
// caller outside any task, for whom nothing can wait.
func (t *task) waitFor(other *task) (stop func()) {
	if t == nil {
		return func() {}
	}
	other.mu.Lock()
	defer other.mu.Unlock()
	if other.waiters == nil {
		other.waiters = make(map[*task]int)
	}
	other.waiters[t]++
	return func() {
		other.mu.Lock()
		defer other.mu.Unlock()
		if other.waiters[t]--; other.waiters[t] == 0 {
			delete(other.waiters, t)
		}
	}
}

func (t *task) waiting() []*task {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.waiters))
}

// cycle returns an [ErrCycle] if t needs key from a task that is t, or that waits
// for t, directly or through others. provides picks out that task.
func (t *task) cycle(key string, provides func(*task) bool) error {
	if t == nil {
		return nil
	}
	waitsFor := map[*task]*task{t: nil} // each task's next step on its way to t
	for queue := []*task{t}; len(queue) > 0; queue = queue[1:] {
		found := queue[0]
		if found.ended.Load() {
			continue
		}
		if provides(found) {
			return cycleError(key, found, waitsFor)
		}
		for _, waiter := range found.waiting() {
			if _, seen := waitsFor[waiter]; !seen {
				waitsFor[waiter], queue = found, append(queue, waiter)
			}
		}
	}
	return nil
}

func cycleError(key string, start *task, waitsFor map[*task]*task) error {
	names := []string{start.name(key)}
	for t := waitsFor[start]; t != nil; t = waitsFor[t] {
		name := t.name(t.firstKey)
		if len(t.keys) > 1 {
			name += fmt.Sprintf(" (in a batch of %d)", len(t.keys))
		}
		names = append(names, name)
	}
	return fmt.Errorf("%w: %s -> %s", ErrCycle, strings.Join(names, " -> "), names[0])
}

func (t *task) name(key string) string {
	if t.isFallback() {
		return fmt.Sprintf("the fallback of %q", key)
	}
	return fmt.Sprintf("%q", key)
}
