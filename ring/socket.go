package ring

import (
	"crypto/tls"
	"net"
	"slices"
	"time"

	"github.com/twinring/twinring/internal/rawconn"
	"github.com/twinring/twinring/internal/tier"
)

// A socket is a connection beneath TLS, with its deadline.
type socket struct {
	net.Conn
	dialled  net.Conn // as Dial returned it
	timeout  time.Duration
	deadline *tier.Deadline
}

func newSocket(dialled net.Conn, timeout time.Duration, served *tier.Served) *socket {
	conn := rawconn.Wrap(dialled)
	return &socket{Conn: conn, dialled: dialled, timeout: timeout, deadline: tier.NewDeadline(conn.SetDeadline, &tier.Flow{Served: served})}
}

// startRoundTrip gives the server a whole timeout, and returns the time.
func (s *socket) startRoundTrip() time.Time {
	now := time.Now()
	s.deadline.Start(now, s.timeout)
	return now
}

func (s *socket) Read(p []byte) (int, error) { return s.deadline.Read(s.Conn.Read, p) }

func (s *socket) Write(p []byte) (int, error) { return s.deadline.Write(s.Conn.Write, p) }

// maxRecord is half of memcached's read buffer. It stalls if part of a command and the next
// TLS record do not fit there together.
const maxRecord = 8 << 10

// shortRecords is a TLS connection that sends no record over maxRecord.
type shortRecords struct{ *tls.Conn }

func (c shortRecords) Write(p []byte) (written int, err error) {
	for record := range slices.Chunk(p, maxRecord) {
		n, err := c.Conn.Write(record)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}
