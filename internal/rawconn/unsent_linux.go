package rawconn

import (
	"net"

	"golang.org/x/sys/unix"
)

// Unsent returns how many bytes the kernel holds for the peer, if it can tell.
func Unsent(conn *net.TCPConn) (n int, known bool) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, false
	}
	closed := raw.Control(func(fd uintptr) { n, err = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
	return n, closed == nil && err == nil
}
