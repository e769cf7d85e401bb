//go:build linux && (amd64 || arm64)

package rawconn

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// maxTransfer keeps each call short, as the garbage collector has to wait for it.
const maxTransfer = 256 << 10

// Wrap returns a faster conn for one reader and one writer at a time, or conn
// itself if it is not a bare socket: a wrapper must not be bypassed.
func Wrap(conn net.Conn) net.Conn {
	c := &socket{Conn: conn}
	switch conn := conn.(type) {
	case *net.TCPConn:
		c.raw, _ = conn.SyscallConn()
	case *net.UnixConn:
		c.raw, _ = conn.SyscallConn()
	}
	if c.raw == nil {
		return conn
	}
	c.in = transfer{op: "read", trap: syscall.SYS_RECVFROM, await: c.raw.Read}
	c.out = transfer{op: "write", trap: syscall.SYS_SENDTO, await: c.raw.Write}
	c.in.try, c.out.try = c.in.attempt, c.out.attempt
	return c
}

type socket struct {
	net.Conn
	raw     syscall.RawConn
	in, out transfer
}

func (c *socket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := c.move(&c.in, p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (c *socket) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = c.move(&c.out, p[written:])
		written += n
	}
	return written, err
}

func (c *socket) ReadBurst(buf []byte, handle func([]byte) bool) {
	c.in.p = buf[:min(len(buf), maxTransfer)]
	_ = c.raw.Read(func(fd uintptr) (over bool) {
		if !c.in.attempt(fd) {
			return false
		}
		// Only a short read shows that nothing is left.
		return c.in.n == 0 || !handle(buf[:c.in.n]) || c.in.n == len(c.in.p)
	})
	c.in.p = nil
}

// move waits until some of p has gone one way, and words errors as net does.
func (c *socket) move(t *transfer, p []byte) (int, error) {
	t.p = p[:min(len(p), maxTransfer)]
	err := t.await(t.try)
	t.p = nil
	switch {
	case err != nil:
		err = errors.Unwrap(err) // the deadline has passed, or the socket is closed
	case t.errno != 0:
		err = os.NewSyscallError(t.op, t.errno)
	default:
		return t.n, nil
	}
	local := c.LocalAddr()
	return 0, &net.OpError{Op: t.op, Net: local.Network(), Source: local, Addr: c.RemoteAddr(), Err: err}
}

// A transfer is one direction of a socket. It holds the call under way, as a
// closure would cost an allocation each time.
type transfer struct {
	op    string
	trap  uintptr
	await func(try func(fd uintptr) bool) error
	try   func(fd uintptr) bool

	p     []byte
	n     int
	errno syscall.Errno
}

// attempt reports false if the socket is not ready. It never sleeps, so no signal interrupts it.
func (t *transfer) attempt(fd uintptr) bool {
	n, _, errno := syscall.RawSyscall6(t.trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(t.p))), uintptr(len(t.p)),
		syscall.MSG_DONTWAIT|syscall.MSG_NOSIGNAL, 0, 0)
	t.n, t.errno = max(int(n), 0), errno
	t.noteAccess()
	return errno != syscall.EAGAIN
}
