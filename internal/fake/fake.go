// Package fake holds an in-memory memcached (as 1.6.18) and Redis (as 7.0) for
// the simulator and package clienttest.
//
// They have no goroutines, channels, timers or sockets: the caller moves the
// bytes, and time.Now is their only clock, so they follow a synctest bubble's.
// Each is safe for concurrent use. The contract tests compare their replies with
// the real servers'.
//
// These differences could hide a bug:
//   - Lua's `..` keeps all of a number's digits, where Redis keeps 14.
//   - memcached's clock never skips a second, and its LRU is exact.
//   - A key listing is one instant's, and is never refused as busy.
//   - Redis is never full, and SCAN never repeats a key.
package fake

// A Session is one connection to a server. It hangs up at its first Step after
// the server has restarted.
type Session interface {
	// Step runs the first whole command in `in`, appends its reply to out, and says
	// how many bytes it used (0 if the command is incomplete) and whether the server
	// hangs up. It keeps no reference to either slice.
	Step(in, out []byte) (used int, reply []byte, hangUp bool)
}

// A Pusher is a Session that can also send what its client has not asked for.
type Pusher interface {
	// OnPush gives it the way to do so, which is called during another session's Step and reports whether the client is still there.
	OnPush(send func(message []byte) bool)
}

const crlf = "\r\n"
