package protocol

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/twinring/twinring/internal/rawconn"
)

const (
	readSize = 16 << 10
	// wideReadSize is for a client that fills the usual buffer, since only what one read brings runs side by side.
	wideReadSize = 256 << 10
	maxBatch     = 1024 // requests that are pending at once

	drainGrace = 100 * time.Millisecond // for requests already sent when Shutdown begins
	lingerTime = 250 * time.Millisecond

	// tick is how often we look at a client that we are waiting for. It is
	// also how late a hang-up that came with a request can be noticed.
	tick = 100 * time.Millisecond
	// While memory is tight, a client that holds some is dropped once it has moved less than minProgress in each of maxSlowTicks.
	minProgress  = 16 << 10
	maxSlowTicks = 3
	narrowBuffer = 128 << 10
)

// socket is one client of a Server.
type socket struct {
	session
	server     *Server
	conn       net.Conn
	quick      net.Conn // conn, for all but vectored writes
	buf, small []byte   // buf is small, or a wide one

	readBy, writeBy time.Time
	// Ticks are counted, and no clock is read, so that time in which this process stood still is not held against a client.
	moved, slowTicks, stillTicks int
	dropped, narrowed, sentLarge bool
}

func newSocket(s *Server, conn net.Conn) *socket {
	c := &socket{server: s, conn: conn, quick: rawconn.Wrap(conn), small: make([]byte, readSize)}
	c.buf, c.session = c.small, session{
		backend: s.Backend, peer: c, memory: newAccount(s.budget, s.running.Done()),
		limits: limits{line: cmp.Or(s.MaxLineBytes, DefaultMaxLineBytes), value: s.maxValue(), batch: maxBatch},
	}
	return c
}

func (c *socket) serve() {
	defer c.conn.Close()
	defer context.AfterFunc(c.server.running, func() { _ = c.conn.Close() })()
	defer context.AfterFunc(c.server.draining, func() { _ = c.conn.SetReadDeadline(time.Now()) })()
	c.readAll()
	c.partial = nil
	c.memory.close()
	c.linger()
}

// readAll goes on after the client has stopped taking replies, so that what it sent before hanging up still runs.
func (c *socket) readAll() {
	// grace counts only the time spent waiting for a request, so that all that has been sent still runs, however long it takes.
	for grace, draining := drainGrace, false; ; {
		began := time.Now()
		deadline, leaving := c.nextTick(began), draining && !c.midRequest()
		if leaving {
			deadline = began.Add(grace)
		}
		// Set the deadline, then look: the other order can undo Shutdown's wake-up.
		if _ = c.conn.SetReadDeadline(deadline); !draining && c.server.draining.Err() != nil {
			draining = true
			continue
		}
		if c.ended || leaving && grace <= 0 {
			return
		}
		n, err := c.quick.Read(c.buf)
		if leaving {
			grace -= time.Since(began)
		}
		if n == 0 && !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		if n > 0 && c.answerAll(c.buf[:n]) {
			c.serveBurst()
		}
	}
}

// nextTick deals with a tick that is due. It returns no time for a connection that is idle and holds nothing.
func (c *socket) nextTick(now time.Time) time.Time {
	if !now.Before(c.readBy) {
		if c.readBy = now.Add(tick); c.moved == 0 {
			c.trim()
		}
		if c.midRequest() && !c.ended {
			c.countTick("closed a connection that stalled in a request")
		}
		c.moved = 0
	}
	if c.midRequest() || c.hasBuffers() {
		return c.readBy
	}
	return time.Time{}
}

// serveBurst answers a busy client cheaply. Anything unusual is left for readAll to find.
func (c *socket) serveBurst() {
	burster, ok := c.quick.(rawconn.Burster)
	if !ok {
		return
	}
	_ = c.conn.SetReadDeadline(time.Now().Add(tick))
	if c.server.draining.Err() == nil { // after the deadline is set, as in readAll
		burster.ReadBurst(c.buf, c.answerAll)
	}
}

// answerAll answers all that one read brought with one write. It reports whether to read on into the same buffer.
func (c *socket) answerAll(requests []byte) (readOn bool) {
	c.moved += len(requests)
	c.feed(requests)
	if c.flush(); !c.midRequest() {
		c.slowTicks, c.stillTicks, c.proven = 0, 0, c.sentLarge
	}
	switch {
	case c.memory.holdsShared() && c.server.budget.isTight():
		c.trim()
	case len(requests) == readSize && len(c.buf) == readSize:
		if c.memory.take(wideReadSize) {
			c.buf, c.memory.buffer = make([]byte, wideReadSize), wideReadSize
		}
	default:
		return !c.ended
	}
	return false
}

func (c *socket) hasBuffers() bool { return c.hasSpare() || len(c.buf) > readSize }

// trim gives back the memory that only a busy client needs.
func (c *socket) trim() {
	if c.hasBuffers() {
		c.buf, c.memory.buffer = c.small, 0
		c.letGo()
	}
}

// countTick drops a client that has kept us waiting too long.
func (c *socket) countTick(why string) {
	if c.slowTicks, c.stillTicks = c.slowTicks+1, c.stillTicks+1; c.moved >= minProgress {
		c.slowTicks = 0
	}
	if c.moved > 0 {
		c.stillTicks = 0
	}
	if c.moved = 0; c.slowTicks > 0 {
		c.proven, c.sentLarge = false, false
		c.memory.setRank(false, false)
	}
	switch {
	case time.Duration(c.stillTicks)*tick >= cmp.Or(c.server.StallTimeout, DefaultStallTimeout):
		c.warn(why)
	case c.slowTicks >= maxSlowTicks && c.memory.holdsShared() && c.server.budget.isTight():
		c.warn(why + ", since others need its memory")
	default:
		return
	}
	c.server.dropped.Add(1)
	c.ended, c.deaf, c.dropped = true, true, true
}

// linger lets the last replies arrive. Closing with input unread would reset the connection, which can discard
// them. For a client that was dropped, that is what frees the kernel's memory.
func (c *socket) linger() {
	if tcp, ok := c.conn.(*net.TCPConn); ok && c.dropped {
		_ = tcp.SetLinger(0)
	}
	if conn, ok := c.conn.(interface{ CloseWrite() error }); ok && !c.deaf && conn.CloseWrite() == nil {
		_ = c.conn.SetReadDeadline(time.Now().Add(lingerTime))
		_, _ = io.Copy(io.Discard, c.conn)
	}
}

func (c *socket) send() {
	if c.publishCounts(); c.out.lent > 0 && !c.narrowed && c.server.budget.isTight() {
		c.narrow()
	}
	for sent := c.out.size() == 0; !sent && !c.deaf; {
		if now := time.Now(); c.writeBy.Sub(now) < tick/2 { // moving it for every reply would cost a timer each
			c.writeBy = now.Add(tick)
			_ = c.conn.SetWriteDeadline(c.writeBy)
		}
		n, err := c.out.writeTo(c.quick, c.conn)
		c.moved += n
		if sent = err == nil; errors.Is(err, os.ErrDeadlineExceeded) {
			c.recount()
			c.countTick("closed a connection that stopped reading")
		} else if err != nil {
			c.deaf = true
		}
	}
	c.sentLarge = c.sentLarge || c.out.lent > maxUnsent
	c.out.reset()
}

// narrow keeps the kernel from taking megabytes for a client that does not read, which would also hide that from us.
// It is only for when memory is tight, since a client may write a long pipeline before it reads any reply.
// A buffer that holds more already is left alone: it would take no write for so long that a steady reader seemed to have stopped.
func (c *socket) narrow() {
	if tcp, ok := c.conn.(*net.TCPConn); ok {
		unsent, known := rawconn.Unsent(tcp)
		c.narrowed = known && unsent < narrowBuffer && tcp.SetWriteBuffer(narrowBuffer) == nil
	}
}

func (c *socket) failed(err error) bool {
	c.server.log("a command failed", slog.Any("error", err))
	return true
}

func (c *socket) warn(message string) {
	c.server.log(message, slog.Any("client", c.conn.RemoteAddr()))
}
