//go:build unix

package textserver

import (
	"errors"
	"net"
	"syscall"
	"time"
)

// burstTime is how late a hang-up that came together with a request can be noticed.
const burstTime = 250 * time.Millisecond

// serveBurst answers a busy client with one read for each request. A net.Conn
// takes two, since it tries the socket before it waits, and just after a reply
// that finds nothing. Anything unusual is left for serve to find.
func (c *socket) serveBurst(buf []byte) {
	var raw syscall.RawConn
	switch conn := c.conn.(type) { // not any syscall.Conn: a wrapper's Read must not be bypassed
	case *net.TCPConn:
		raw, _ = conn.SyscallConn()
	case *net.UnixConn:
		raw, _ = conn.SyscallConn()
	default:
		return
	}
	_ = c.conn.SetReadDeadline(time.Now().Add(burstTime))
	if c.server.draining.Err() != nil { // after the deadline is set, as in serve
		return
	}
	_ = raw.Read(func(fd uintptr) (over bool) {
		n, err := syscall.Read(int(fd), buf)
		if n <= 0 {
			return !errors.Is(err, syscall.EAGAIN)
		}
		c.answerAll(buf[:n])
		return c.ended || n == len(buf) // only a short read shows that nothing is left
	})
}
