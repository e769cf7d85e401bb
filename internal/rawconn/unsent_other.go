//go:build !linux

package rawconn

import "net"

// Unsent cannot tell here how many bytes the kernel holds for the peer.
func Unsent(*net.TCPConn) (n int, known bool) { return 0, false }
