package redistier

import (
	"net"
	"syscall"
	"time"

	"github.com/twinring/twinring/internal/tier"
)

// A socket keeps go-redis's deadlines as a memcached node's are kept, so that neither
// a long transfer nor a pause in this process counts against Redis.
type socket struct {
	net.Conn
	reading, writing *tier.Deadline
}

// A peekableSocket lets go-redis see that an idle connection has been closed.
type peekableSocket struct {
	*socket
	raw syscall.Conn
}

func (s peekableSocket) SyscallConn() (syscall.RawConn, error) { return s.raw.SyscallConn() }

func newSocket(conn net.Conn, served *tier.Served) net.Conn {
	flow := &tier.Flow{Served: served}
	s := &socket{conn, tier.NewDeadline(conn.SetReadDeadline, flow), tier.NewDeadline(conn.SetWriteDeadline, flow)}
	if raw, ok := conn.(syscall.Conn); ok {
		return peekableSocket{s, raw}
	}
	return s
}

func (s *socket) Read(p []byte) (int, error) { return s.reading.Read(s.Conn.Read, p) }

func (s *socket) Write(p []byte) (int, error) { return s.writing.Write(s.Conn.Write, p) }

func (s *socket) SetReadDeadline(t time.Time) error { return start(s.reading, t) }

func (s *socket) SetWriteDeadline(t time.Time) error { return start(s.writing, t) }

func (s *socket) SetDeadline(t time.Time) error {
	_ = s.SetWriteDeadline(t)
	return s.SetReadDeadline(t)
}

func start(d *tier.Deadline, until time.Time) error {
	if until.IsZero() {
		d.Clear()
	} else {
		// The second look has to end in time. go-redis drops a frozen sentinel only if its context outlasts the read.
		now := time.Now()
		d.Start(now, until.Sub(now)*19/20)
	}
	return nil // a closed socket fails its next use
}
