package protocol

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

const (
	// maxIdleConns is above any likely number of callers. A connection is made only
	// when all are busy, and keeps about 9 KB, plus up to maxIdleText and maxIdleRequests.
	maxIdleConns    = 4096
	maxIdleRequests = 128
)

// NewClient returns a gomemcache client whose calls run on b, on the caller's
// goroutine. The backend's errors reach the caller as they are, except that a
// ReplyError reads as it would from a real server. The timeout only fills the
// client's Timeout field: nothing here can interrupt the backend.
func NewClient(b Backend, timeout time.Duration) *memcache.Client {
	client := memcache.NewFromSelector(selector{})
	client.Timeout, client.MaxIdleConns = timeout, maxIdleConns
	client.DialContext = func(_ context.Context, _, address string) (net.Conn, error) {
		c := new(memoryConn)
		c.session = session{backend: b, peer: c, limits: limits{math.MaxInt, math.MaxInt, math.MaxInt}}
		if address == string(emptyKeyAddr) {
			return &emptyKeyConn{memoryConn: c}, nil
		}
		return c, nil
	}
	return client
}

type memoryAddr string

const (
	backendAddr  memoryAddr = "twinring"
	emptyKeyAddr memoryAddr = "twinring-empty-key"
)

func (memoryAddr) Network() string  { return "memory" }
func (a memoryAddr) String() string { return string(a) }

// selector cannot simply refuse the empty key, because DeleteAll picks it.
type selector struct{}

func (selector) Each(f func(net.Addr) error) error { return f(backendAddr) }

func (selector) PickServer(key string) (net.Addr, error) {
	if key == "" {
		return emptyKeyAddr, nil
	}
	return backendAddr, nil
}

// memoryConn runs a command in the Write that completes it. It relies on
// gomemcache reading each reply in full before it sends another command.
type memoryConn struct {
	session
	err     error // for Read to return after the replies
	running bool  // stays true if the backend panics
}

// Write leaves a command's error to Read, since gomemcache's writer would
// remember it on a connection that may go back to the pool.
func (c *memoryConn) Write(p []byte) (int, error) {
	// A connection must not outlive a panic:
	//  1. The backend panics, and the caller recovers.
	//  2. gomemcache pools the connection with the request still in its buffer.
	//  3. The next call sends both, and takes the first reply for its own.
	if c.running {
		return 0, errors.New("twinring: connection dropped after a panic in an earlier call")
	}
	c.running = true
	if c.feed(p); c.widest > maxIdleRequests {
		c.pipeline = pipeline{}
	}
	c.running = false
	return len(p), nil
}

func (c *memoryConn) Read(p []byte) (int, error) {
	if c.out.size() == 0 {
		err := c.err
		if c.err = nil; err == nil {
			err = io.EOF
		}
		return 0, err
	}
	c.out.seal()
	n, err := c.out.unsent.Read(p)
	if err != nil { // all has been read
		c.out.reset()
	}
	return n, nil
}

func (*memoryConn) Close() error                     { return nil }
func (*memoryConn) LocalAddr() net.Addr              { return backendAddr }
func (*memoryConn) RemoteAddr() net.Addr             { return backendAddr }
func (*memoryConn) SetDeadline(time.Time) error      { return nil }
func (*memoryConn) SetReadDeadline(time.Time) error  { return nil }
func (*memoryConn) SetWriteDeadline(time.Time) error { return nil }

func (*memoryConn) send()         {}
func (*memoryConn) warn(string)   {}
func (*memoryConn) stats() []stat { return nil }

func (c *memoryConn) version() (string, error) {
	ping := Call{Verb: Ping}
	c.backend.Do(&ping, nil)
	return protocolVersion, ping.Err
}

func (c *memoryConn) failed(err error) bool {
	c.err = err
	return false
}

// emptyKeyConn runs DeleteAll's flush_all, and drops any other request
// unparsed: with its key missing, each word would be taken for another.
type emptyKeyConn struct {
	*memoryConn
	dropping bool // until the next Read, so a value cannot pass for a request
}

func (c *emptyKeyConn) Write(p []byte) (int, error) {
	if c.dropping = c.dropping || string(p) != "flush_all\r\n"; c.dropping {
		return len(p), nil
	}
	return c.memoryConn.Write(p)
}

func (c *emptyKeyConn) Read(p []byte) (int, error) {
	if c.dropping {
		c.dropping = false
		return 0, memcache.ErrMalformedKey
	}
	return c.memoryConn.Read(p)
}
