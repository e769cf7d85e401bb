//go:build !unix

package rawconn

import "net"

// Closed reports false, as there is no way to look at a socket without reading it.
func Closed(net.Conn) bool { return false }
