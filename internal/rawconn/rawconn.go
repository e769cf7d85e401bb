// Package rawconn reads and writes sockets without telling Go's scheduler.
//
// A net.Conn announces each system call in case it blocks. Ours cannot, but a
// write wakes the peer, which on a busy machine often takes over the core. The
// scheduler mistakes that for blocking, and moves our work to another thread.
//
// One announced call on a request's path undoes most of the gain. So it is no
// use for Redis: go-redis makes its own to check each pooled connection.
package rawconn

// A Burster is a wrapped connection, which can read with one system call for
// each message. Read takes two: it tries the socket before it waits, and just
// after a reply that finds nothing.
type Burster interface {
	// ReadBurst passes what arrives to handle until that returns false, buf is
	// filled, or the read deadline passes. It also stops at an error or the end
	// of input, but may miss one that comes together with a message.
	ReadBurst(buf []byte, handle func([]byte) bool)
}
