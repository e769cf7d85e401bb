package tier

import (
	"sync/atomic"
	"time"
)

// minProgress is the progress that earns a fresh timeout, so that a long transfer is
// not taken for a fault, while a trickle is.
const minProgress = 256 << 10

// A Deadline times a socket out only when the server is to blame. It lies beneath TLS,
// which could not go on after a timeout.
type Deadline struct {
	set  func(time.Time) error
	made time.Time
	// TLS sets a deadline when it is closed, which may be from any goroutine.
	timeout, due, moved atomic.Int64
}

// NewDeadline takes one of a socket's methods that set a deadline.
func NewDeadline(set func(time.Time) error) *Deadline { return &Deadline{set: set, made: time.Now()} }

// Start begins a round trip that has the timeout from now.
func (d *Deadline) Start(now time.Time, timeout time.Duration) {
	d.timeout.Store(int64(timeout))
	d.moved.Store(0)
	d.moveTo(now.Add(timeout))
}

// Clear lifts the deadline.
func (d *Deadline) Clear() {
	d.timeout.Store(0)
	_ = d.set(time.Time{})
}

// Allow moves the deadline to that long from now, unless it is later already.
func (d *Deadline) Allow(more time.Duration) {
	if time.Until(d.at()) < more {
		d.moveTo(time.Now().Add(more))
	}
}

func (d *Deadline) at() time.Time { return d.made.Add(time.Duration(d.due.Load())) }

func (d *Deadline) moveTo(t time.Time) {
	d.due.Store(int64(t.Sub(d.made)))
	_ = d.set(t) // it fails only on a closed socket, as will the next use
}

// Move does one read or write. Go reports a passed deadline without looking at
// the socket, so a timeout gets a second look: the reply may be lying there
// while this process was short of CPU.
func (d *Deadline) Move(io func([]byte) (int, error), p []byte) (int, error) {
	for looks := 1; ; looks++ {
		n, err := io(p)
		timeout := time.Duration(d.timeout.Load())
		if timeout > 0 && d.moved.Add(int64(n)) >= minProgress {
			d.Start(time.Now(), timeout)
		}
		switch {
		case err == nil || timeout <= 0 || !IsTimeout(err):
			return n, err
		case n > 0:
			return n, nil
		case Overslept(d.at(), timeout) && looks < 5:
			d.Start(time.Now(), timeout)
		case looks == 1:
			d.Allow(timeout / 40)
		default:
			return 0, err
		}
	}
}

// MoveAll is Move for a write of any size.
func (d *Deadline) MoveAll(write func([]byte) (int, error), p []byte) (int, error) {
	for written := 0; written < len(p); {
		n, err := d.Move(write, p[written:min(written+minProgress, len(p))])
		if written += n; err != nil {
			return written, err
		}
	}
	return len(p), nil
}
