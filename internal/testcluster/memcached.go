package testcluster

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
)

// NewUnixMemcached starts a memcached whose Addr is the path of a unix socket.
func NewUnixMemcached(t testing.TB, args ...string) *Server {
	t.Helper()
	return newSingle(t, func(h *host) (*Server, error) {
		path := filepath.Join(h.dir, "memcached.sock")
		return h.memcachedOn("unix", path, append([]string{"-s", path}, args...)...)
	})
}

// NewMemcachedAt starts a memcached on a loopback address such as 127.0.0.2.
// Port 0 picks a free one. macOS has only 127.0.0.1 until an alias is added,
// and there the test is skipped.
func NewMemcachedAt(t testing.TB, ip string, port int, args ...string) *Server {
	t.Helper()
	return newSingle(t, func(h *host) (*Server, error) {
		at, err := netip.ParseAddrPort(fmt.Sprintf("%s:%d", ip, port))
		switch {
		case err != nil:
		case port == 0:
			at, err = reservePort(h.scope, ip)
		default:
			err = reserve(h.scope, at)
		}
		if err != nil {
			return nil, err
		}
		return h.memcachedAt(at, args...)
	})
}

// NewTwemproxy starts twemproxy in front of the backends. Each setting is a line
// of the pool's configuration, such as "distribution: modula" or "timeout: 100";
// the rest keep twemproxy's defaults (fnv1a_64, ketama, no timeout, no ejection).
func NewTwemproxy(t testing.TB, backends []*Server, settings ...string) *Server {
	t.Helper()
	return newSingle(t, func(h *host) (*Server, error) {
		at, err := reservePort(h.scope, loopback)
		if err != nil {
			return nil, err
		}
		stats, err := reservePort(h.scope, loopback)
		if err != nil {
			return nil, err
		}
		lines := append([]string{"pool:", "listen: " + at.String()}, settings...)
		lines = append(lines, "servers:")
		for _, addr := range Addrs(backends) {
			lines = append(lines, " - "+addr+":1")
		}
		config, err := h.writeFile([]byte(strings.Join(lines, "\n  ") + "\n"))
		if err != nil {
			return nil, err
		}
		e := endpoint{network: "tcp", addr: at.String(), protocol: memcachedProtocol()}
		return h.server(e, "nutcracker", "-c", config, "-a", loopback, "-s", portOf(stats))
	})
}

func newSingle(t testing.TB, prepare func(*host) (*Server, error)) *Server {
	t.Helper()
	return buildLocal(t, func(h *host) (*Server, error) {
		s, err := prepare(h)
		if err != nil {
			return nil, err
		}
		return s, s.Restart()
	})
}
