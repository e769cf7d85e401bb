package tier

import (
	"sync/atomic"
	"time"
)

// minProgress is the progress that earns a fresh timeout, so that a long transfer is
// not taken for a fault, while a trickle is.
const minProgress = 256 << 10

// fillsLink is enough bytes in one timeout to explain a late reply on a narrow link.
const fillsLink = minProgress / 2

// A Deadline times a socket out only when the server is to blame. It lies beneath TLS,
// which could not go on after a timeout.
type Deadline struct {
	set  func(time.Time) error
	made time.Time
	flow *Flow
	// TLS sets a deadline when it is closed, which may be from any goroutine.
	timeout, due atomic.Int64
	// moved counts this socket's bytes since the timeout began, and servedThen is all the server's until then.
	moved, servedThen atomic.Int64
}

// Served counts the bytes that one server has sent or is known to have received, on all its sockets.
type Served struct{ bytes atomic.Int64 }

// A Flow is one socket's share of what its server has served.
type Flow struct {
	Served     *Served
	unanswered atomic.Int64 // bytes written since the last reply
	request    atomic.Int64 // the size of the last request, whose start may be answered while its end lies in a buffer
}

// NewDeadline takes one of a socket's methods that set a deadline.
func NewDeadline(set func(time.Time) error, flow *Flow) *Deadline {
	return &Deadline{set: set, made: time.Now(), flow: flow}
}

// Start begins a round trip that has the timeout from now.
func (d *Deadline) Start(now time.Time, timeout time.Duration) {
	d.timeout.Store(int64(timeout))
	d.moved.Store(0)
	d.servedThen.Store(d.flow.Served.bytes.Load())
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

// Read does one read.
func (d *Deadline) Read(read func([]byte) (int, error), p []byte) (int, error) {
	n, err := d.move(read, p)
	if n > 0 {
		d.flow.Served.bytes.Add(int64(n) + d.flow.unanswered.Swap(0))
	}
	return n, err
}

// Write writes all of p.
func (d *Deadline) Write(write func([]byte) (int, error), p []byte) (int, error) {
	d.flow.request.Store(d.flow.unanswered.Add(int64(len(p))))
	for written := 0; written < len(p); {
		n, err := d.move(write, p[written:min(written+minProgress, len(p))])
		if written += n; err != nil {
			return written, err
		}
	}
	return len(p), nil
}

// move does one read or write. Go reports a passed deadline without looking at
// the socket, so a timeout gets a second look: the reply may be lying there
// while this process was short of CPU.
func (d *Deadline) move(io func([]byte) (int, error), p []byte) (int, error) {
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
		case looks < 5 && Overslept(d.at(), timeout):
			d.Start(time.Now(), timeout)
		case looks < 3 && d.flow.Served.bytes.Load()-d.servedThen.Load() >= fillsLink: // our other calls have filled the link
			d.Start(time.Now().Add(-timeout/20), timeout) // a little short, since P1's three timeouts include the next tier's answer
		case looks == 1 && d.flow.request.Load() >= fillsLink: // we cannot see a large request drain from the buffers
			d.Start(time.Now(), timeout)
		case looks == 1:
			d.Allow(timeout / 40)
		default:
			return 0, err
		}
	}
}
