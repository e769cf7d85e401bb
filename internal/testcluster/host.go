package testcluster

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
)

// starting lets one cluster start at a time. A package's parallel tests all begin together, and
// dozens of servers starting at once would keep the first test's client waiting past its timeout.
var starting sync.Mutex

// A host makes servers that run as local processes. They share a temporary
// directory and a janitor, and are returned not yet started.
type host struct {
	scope *scope
	dir   string
	group int
}

func newHost(sc *scope) (*host, error) {
	dir, err := os.MkdirTemp("", "twinring-")
	if err != nil {
		return nil, err
	}
	j, err := startJanitor(sc, `command -p rm -rf "$1"; kill -KILL 0`, dir)
	if err != nil {
		_ = os.Remove(dir)
		return nil, err
	}
	return &host{scope: sc, dir: dir, group: j.group}, nil
}

func localCluster(sc *scope, opts Options) (*Cluster, error) {
	h, err := newHost(sc)
	if err != nil {
		return nil, err
	}
	return h.cluster(opts, h.memcached, h.redis)
}

// A maker prepares one server with extra command-line arguments.
type maker func(args ...string) (*Server, error)

func (h *host) cluster(opts Options, memcached, redis maker) (c *Cluster, err error) {
	c = &Cluster{scope: h.scope}
	if c.Master, err = several(opts.Masters, memcached, opts.MemcachedArgs...); err != nil {
		return nil, err
	}
	if c.Backup, err = several(opts.Backups, memcached, opts.MemcachedArgs...); err != nil {
		return nil, err
	}
	if opts.Redis {
		if c.Redis, err = redis(opts.RedisArgs...); err != nil {
			return nil, err
		}
	}
	starting.Lock()
	defer starting.Unlock()
	return c, each(c.Servers(), (*Server).Restart)
}

func several(n int, newServer maker, args ...string) ([]*Server, error) {
	var servers []*Server
	for range n {
		s, err := newServer(args...)
		if err != nil {
			return nil, err
		}
		servers = append(servers, s)
	}
	return servers, nil
}

func (h *host) memcached(args ...string) (*Server, error) {
	at, err := reservePort(h.scope, loopback)
	if err != nil {
		return nil, err
	}
	return h.memcachedAt(at, args...)
}

func (h *host) memcachedAt(at netip.AddrPort, args ...string) (*Server, error) {
	listen := []string{"-l", at.Addr().String(), "-p", portOf(at)}
	return h.memcachedOn("tcp", at.String(), slices.Concat(listen, args)...)
}

func (h *host) memcachedOn(network, addr string, args ...string) (*Server, error) {
	// memcached refuses to run as root unless told to, and ignores -u otherwise.
	defaults := []string{"-u", "root", "-U", "0", "-t", "2"}
	e := endpoint{network: network, addr: addr, protocol: memcachedProtocol()}
	return h.server(e, "memcached", slices.Concat(defaults, args)...)
}

func (h *host) redis(args ...string) (*Server, error) {
	at, err := reservePort(h.scope, loopback)
	if err != nil {
		return nil, err
	}
	return h.redisAt(at, args...)
}

func (h *host) redisAt(at netip.AddrPort, args ...string) (*Server, error) {
	defaults := []string{"--bind", loopback, "--port", portOf(at), "--save", "", "--repl-diskless-sync-delay", "0"}
	return h.server(redisEndpoint(at), "redis-server", slices.Concat(defaults, args)...)
}

func (h *host) server(e endpoint, program string, args ...string) (*Server, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return nil, fmt.Errorf("%s is %w (looked on PATH)", program, ErrNotInstalled)
	}
	dir, err := os.MkdirTemp(h.dir, program)
	if err != nil {
		return nil, err
	}
	p := &process{argv: append([]string{path}, args...), dir: dir, group: h.group}
	s := &Server{endpoint: e, runner: p, scope: h.scope}
	return s, h.scope.onClose(s.close)
}

// writeFile saves a configuration file under a unique name, and returns its path.
func (h *host) writeFile(content []byte) (string, error) {
	f, err := os.CreateTemp(h.dir, "config")
	if err != nil {
		return "", err
	}
	_, err = f.Write(content)
	return f.Name(), errors.Join(err, f.Close())
}

func redisEndpoint(at netip.AddrPort) endpoint {
	return endpoint{network: "tcp", addr: at.String(), protocol: redisProtocol()}
}

func portOf(at netip.AddrPort) string { return strconv.Itoa(int(at.Port())) }
