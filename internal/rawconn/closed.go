//go:build unix

package rawconn

import (
	"errors"
	"net"
	"syscall"
)

// Closed reports whether the peer is known to have hung up on an idle connection.
// It sends nothing and does not wait. Bytes that nobody asked for count too, since
// TLS says goodbye before it hangs up.
func Closed(conn net.Conn) (closed bool) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return true
	}
	err = raw.Control(func(fd uintptr) {
		_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK) // Go's sockets never block
		closed = !errors.Is(err, syscall.EAGAIN)
	})
	return closed || err != nil
}
