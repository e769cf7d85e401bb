//go:build !linux || race

package rawconn

import "net"

// Wrap returns conn. Only Linux keeps its system calls stable, and the race
// detector has to see what passes through a socket.
func Wrap(conn net.Conn) net.Conn { return conn }
