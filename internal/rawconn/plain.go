//go:build !linux || !(amd64 || arm64)

package rawconn

import "net"

// Wrap returns conn. Elsewhere the system calls are not stable or not always there.
func Wrap(conn net.Conn) net.Conn { return conn }
