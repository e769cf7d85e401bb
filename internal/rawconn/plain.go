//go:build !linux || !(amd64 || arm64) || race

package rawconn

import "net"

// Wrap returns conn. Elsewhere the system calls are not stable or not always
// there, and the race detector has to see what passes through a socket.
func Wrap(conn net.Conn) net.Conn { return conn }
