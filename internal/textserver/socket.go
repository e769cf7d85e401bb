package textserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/rawconn"
)

const (
	// Clients parse the version to learn what they may send. This memcached
	// release has gat and gats, and no meta commands.
	protocolVersion = "1.5.3-twinring"

	readSize     = 16 << 10
	keysPerBatch = 128                    // bounds the values that one long get holds at once
	drainGrace   = 100 * time.Millisecond // for requests already sent when Shutdown begins
	lingerTime   = 250 * time.Millisecond
	burstTime    = 250 * time.Millisecond // how late a hang-up that came with a request can be noticed
)

// socket is one client of a Server.
type socket struct {
	session
	server  *Server
	conn    net.Conn
	quick   net.Conn // conn, for all but vectored writes
	stall   time.Duration
	writeBy time.Time
	broken  bool // a write failed
}

func newSocket(s *Server, conn net.Conn) *socket {
	c := &socket{server: s, conn: conn, quick: rawconn.Wrap(conn), stall: cmp.Or(s.StallTimeout, DefaultStallTimeout)}
	c.session = session{backend: s.Backend, peer: c, limits: limits{
		line:         cmp.Or(s.MaxLineBytes, DefaultMaxLineBytes),
		value:        cmp.Or(s.MaxValueBytes, DefaultMaxValueBytes),
		keysPerBatch: keysPerBatch,
	}}
	return c
}

func (c *socket) serve() {
	defer c.conn.Close()
	defer context.AfterFunc(c.server.running, func() { _ = c.conn.Close() })()
	defer context.AfterFunc(c.server.draining, func() { _ = c.conn.SetReadDeadline(time.Now()) })()

	buf := make([]byte, readSize)
	var leaveAt time.Time // zero until the server drains
	for !c.ended {
		deadline := leaveAt
		if c.midRequest() {
			deadline = time.Now().Add(c.stall)
		}
		// Set the deadline, then look: the other order can undo Shutdown's wake-up.
		_ = c.conn.SetReadDeadline(deadline)
		if leaveAt.IsZero() && c.server.draining.Err() != nil {
			leaveAt = time.Now().Add(drainGrace)
			continue
		}
		n, err := c.quick.Read(buf)
		c.answerAll(buf[:n])
		switch {
		case err == nil:
			if !c.ended {
				c.serveBurst(buf)
			}
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return
		case deadline.IsZero() || time.Now().Before(deadline): // Shutdown woke us
		case c.midRequest():
			c.warn("closed a connection that stalled in a request")
			return
		default:
			c.ended = true
		}
	}
	c.linger()
}

// serveBurst answers a busy client cheaply. Anything unusual is left for serve to find.
func (c *socket) serveBurst(buf []byte) {
	burster, ok := c.quick.(rawconn.Burster)
	if !ok {
		return
	}
	_ = c.conn.SetReadDeadline(time.Now().Add(burstTime))
	if c.server.draining.Err() == nil { // after the deadline is set, as in serve
		burster.ReadBurst(buf, func(requests []byte) bool {
			c.answerAll(requests)
			return !c.ended
		})
	}
}

// answerAll answers all that one read brought with one write.
func (c *socket) answerAll(requests []byte) {
	c.feed(requests)
	c.flush()
}

// linger lets the last replies arrive. Closing with input unread would reset
// the connection, which can discard them.
func (c *socket) linger() {
	if conn, ok := c.conn.(interface{ CloseWrite() error }); ok && !c.broken && conn.CloseWrite() == nil {
		_ = c.conn.SetReadDeadline(time.Now().Add(lingerTime))
		_, _ = io.Copy(io.Discard, c.conn)
	}
}

func (c *socket) flush() {
	c.publishCounts()
	if c.out.size() > 0 && !c.broken {
		if time.Until(c.writeBy) < c.stall { // moving it for every reply would cost a timer each
			c.writeBy = time.Now().Add(c.stall + c.stall/32)
			_ = c.conn.SetWriteDeadline(c.writeBy)
		}
		err := c.send()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			c.warn("closed a connection that stopped reading")
		}
		if err != nil {
			c.broken, c.ended = true, true
		}
	}
	c.out.reset()
}

func (c *socket) send() (err error) {
	if len(c.out.parts) == 0 {
		_, err = c.quick.Write(c.out.text)
		return err
	}
	c.out.seal()
	_, err = c.out.unsent.WriteTo(c.conn)
	return err
}

func (c *socket) publishCounts() {
	c.server.hits.Add(c.hits)
	c.server.misses.Add(c.misses)
	c.server.stores.Add(c.stores)
	c.hits, c.misses, c.stores = 0, 0, 0
}

func (c *socket) failed(err error) {
	if errors.Is(err, memcache.ErrMalformedKey) {
		c.reply(badFormat)
		return
	}
	c.server.log("a command failed", slog.Any("error", err))
	c.reply("SERVER_ERROR " + oneLine(err.Error()))
}

func (c *socket) warn(message string) {
	c.server.log(message, slog.Any("client", c.conn.RemoteAddr()))
}

func (c *socket) fullVersion() string {
	return strings.Join(strings.Fields(protocolVersion+" "+c.server.Version), "-")
}

// version does not ping the backend. Clients send it as a handshake, and would
// shun a server that can still answer from another tier.
func (c *socket) version() { c.reply("VERSION " + c.fullVersion()) }

func (c *socket) stats() {
	c.publishCounts()
	s := c.server
	hits, misses := s.hits.Load(), s.misses.Load()
	stat := func(name string, n int64) { c.reply(fmt.Sprintf("STAT %s %d", name, n)) }
	stat("pid", int64(os.Getpid()))
	stat("uptime", time.Now().Unix()-s.started.Unix())
	stat("time", time.Now().Unix())
	c.reply("STAT version " + c.fullVersion())
	s.mu.Lock()
	stat("max_connections", int64(s.maxConns()))
	stat("curr_connections", int64(s.conns))
	stat("total_connections", int64(s.accepted))
	stat("rejected_connections", int64(s.refused))
	s.mu.Unlock()
	stat("cmd_get", hits+misses)
	stat("cmd_set", s.stores.Load())
	stat("get_hits", hits)
	stat("get_misses", misses)
	c.reply("END")
}
