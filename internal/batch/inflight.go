package batch

import "sync"

// InFlight counts the calls that are under way, so that a Close can refuse new
// ones and wait for the rest. It holds no lock during a call: a goroutine that
// waits for a lock would stop the simulator's clock.
type InFlight struct {
	mu     sync.RWMutex
	closed bool
	calls  sync.WaitGroup
}

// Begin reports whether a call may start. If so, End must follow.
func (f *InFlight) Begin() bool {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if !f.closed {
		f.calls.Add(1)
	}
	return !f.closed
}

// End says that a call is over.
func (f *InFlight) End() { f.calls.Done() }

// Close waits for the calls, and reports whether this was the first Close.
func (f *InFlight) Close() (first bool) {
	f.mu.Lock()
	first, f.closed = !f.closed, true
	f.mu.Unlock()
	f.calls.Wait()
	return first
}
