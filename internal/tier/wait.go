package tier

import (
	"context"
	"time"
)

// DialPatience is how many timeouts a dial may go on in the background, lookup and handshake included.
const DialPatience = 10

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// Signal wakes whoever listens on ch, unless a signal is already waiting.
func Signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// Await waits for done to be closed, or returns ctx's error.
func Await(ctx context.Context, done <-chan struct{}) error {
	if ctx.Done() == nil {
		<-done // much cheaper than a select
		return nil
	}
	select {
	case <-done: // which a select with both ready might pass over
		return nil
	default:
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Overslept reports whether a timeout was noticed so long after its deadline
// that this process, and not the server, is what stood still.
func Overslept(deadline time.Time, timeout time.Duration) bool {
	return time.Since(deadline) > timeout/4
}

// Since is [time.Since] by the monotonic or the wall clock, whichever says more.
// The first stands still while a machine is suspended, and the second can be set back.
func Since(t time.Time) time.Duration {
	now := time.Now()
	return max(now.Sub(t), time.Duration(now.UnixNano()-t.UnixNano()))
}
