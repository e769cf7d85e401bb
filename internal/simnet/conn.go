package simnet

import (
	"bytes"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/twinring/twinring/internal/fake"
)

const network = "simnet"

// A conn is both ends of a connection. Its buffers have no limit, so a write never waits.
type conn struct {
	process *Process
	link    *Link
	id      int
	lost    [2]bool          // by direction: a packet was dropped, so no later one arrives
	lastDue [2]time.Duration // by direction
	unsent  [2][]segment     // by direction

	// The server's end.
	session   fake.Session // nil once the server has gone
	requests  []byte
	sent      time.Duration // when the latest of them left the client
	lateReply time.Duration

	// The client's end.
	replies       []byte
	err           error
	readable      chan struct{}
	timer         *time.Timer
	readDeadline  time.Time
	writeDeadline time.Time
}

func (c *conn) Write(p []byte) (int, error) {
	l, n := c.link, c.link.host.net
	trap := l.spring(p)
	if trap.Before != nil {
		trap.Before()
	}
	c.process.AwaitResume()

	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case c.err != nil:
		return 0, c.err
	case passed(c.writeDeadline):
		return 0, &net.OpError{Op: "write", Net: network, Err: os.ErrDeadlineExceeded}
	}
	packet, sent := bytes.Clone(p), n.Now()
	l.send(c, toServer, packet, trap.Late, func(packet []byte) {
		c.requests, c.sent, c.lateReply = join(c.requests, packet), sent, trap.LateReply
		l.host.serve(c)
	})
	if trap.Reset {
		c.reset()
	}
	return len(p), nil
}

func (c *conn) sendReplies(packet []byte) {
	c.link.send(c, toClient, packet, c.lateReply, func(packet []byte) {
		if c.err == nil {
			c.replies = join(c.replies, packet)
			signal(c.readable)
		}
	})
}

func (c *conn) push(message []byte) (open bool) {
	c.sendReplies(message)
	return c.err == nil
}

// join never writes to either slice, since the trace refers to them.
func join(buffered, packet []byte) []byte {
	if len(buffered) == 0 {
		return packet
	}
	return append(slices.Clip(buffered), packet...)
}

// Read, like a socket's, reports a passed deadline even if a reply is waiting.
func (c *conn) Read(p []byte) (int, error) {
	for {
		c.process.AwaitResume()
		n, deadline, err := c.take(p)
		switch {
		case n > 0 || err != nil:
			return n, err
		case passed(deadline):
			c.process.timedOut(c.link.host, deadline)
			return 0, &net.OpError{Op: "read", Net: network, Err: os.ErrDeadlineExceeded}
		}
		c.await(deadline)
	}
}

func (c *conn) take(p []byte) (n int, deadline time.Time, err error) {
	c.link.host.net.mu.Lock()
	defer c.link.host.net.mu.Unlock()
	switch {
	case passed(c.readDeadline):
	case len(c.replies) == 0:
		err = c.err
	default:
		n = copy(p, c.replies)
		c.replies = c.replies[n:]
	}
	return n, c.readDeadline, err
}

func (c *conn) await(deadline time.Time) {
	if deadline.IsZero() {
		<-c.readable
		return
	}
	if c.timer == nil {
		c.timer = time.NewTimer(time.Hour)
	}
	c.timer.Reset(time.Until(deadline))
	defer c.timer.Stop()
	select {
	case <-c.readable:
	case <-c.timer.C:
	}
}

func passed(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }

// reset needs the network's lock.
func (c *conn) reset() { c.fail(&net.OpError{Op: "read", Net: network, Err: syscall.ECONNRESET}) }

func (c *conn) fail(err error) {
	if c.err == nil {
		c.err = err
		signal(c.readable)
	}
}

func (c *conn) Close() error {
	c.link.host.net.locked(func() { c.fail(net.ErrClosed) })
	return nil
}

func (c *conn) SetDeadline(t time.Time) error {
	_ = c.SetWriteDeadline(t)
	return c.SetReadDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.link.host.net.locked(func() { c.readDeadline = t })
	signal(c.readable)
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.link.host.net.locked(func() { c.writeDeadline = t })
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return address(c.process.name) }
func (c *conn) RemoteAddr() net.Addr { return address(c.link.host.addr) }

type address string

func (a address) Network() string { return network }
func (a address) String() string  { return string(a) }
