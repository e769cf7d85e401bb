package testcluster

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// patience bounds every wait for a server. Only a broken one comes near it.
const patience = 30 * time.Second

// A runner controls what a server runs in: a process or a container.
// Server calls one method at a time, and only in a state where it applies.
type runner interface {
	start() error
	// exited explains why a server that was started is no longer running.
	exited() error
	kill() error
	freeze() error
	thaw() error
}

type state int

const (
	dead state = iota
	running
	frozen
	closed
)

// Server is one memcached, Redis or proxy. It is safe for concurrent use.
type Server struct {
	endpoint
	runner runner
	scope  *scope

	mu    sync.Mutex
	state state
}

// Addr is the server's own host:port or socket path. Restarts keep it.
func (s *Server) Addr() string { return s.addr }

// Port is the port in Addr, or 0 for a unix socket.
func (s *Server) Port() int {
	at, _ := netip.ParseAddrPort(s.addr)
	return int(at.Port())
}

// Addrs lists the servers' addresses, in order.
func Addrs(servers []*Server) []string {
	addrs := make([]string, len(servers))
	for i, s := range servers {
		addrs[i] = s.Addr()
	}
	return addrs
}

// Kill ends the server as a crash would, and returns once it is gone.
// Killing a dead server does nothing.
func (s *Server) Kill() error { return s.change("kill", s.kill) }

// Restart kills the server if it is alive, starts an empty one at the same
// address, and returns once that answers.
func (s *Server) Restart() error {
	return s.change("start", func() error {
		if err := s.kill(); err != nil {
			return err
		}
		if err := s.runner.start(); err != nil {
			return err
		}
		s.state = running
		return s.awaitAnswer()
	})
}

// Freeze suspends the server, and returns once it has stopped. Connections
// stay open and new ones are accepted, but nothing is answered until Thaw.
func (s *Server) Freeze() error {
	return s.change("freeze", func() error {
		switch s.state {
		case running:
			return s.enter(frozen, s.runner.freeze)
		case frozen:
			return nil
		default:
			return errors.New("it is not running")
		}
	})
}

// Thaw resumes a frozen server, which then runs what it was sent meanwhile.
// Thawing any other server does nothing.
func (s *Server) Thaw() error {
	return s.change("thaw", func() error {
		if s.state != frozen {
			return nil
		}
		return s.enter(running, s.runner.thaw)
	})
}

// A Link is a stretch of network to one server, which can be broken while the server
// lives on. It is safe for concurrent use. The methods of [relay] say what each fault is.
type Link interface {
	Addr() string
	Cut()
	DropReplies()
	Heal()
	Reset()
	SetDelay(d time.Duration)
}

// Link opens a new link to the server, which closes with the cluster.
// Give each client its own to cut off one client and not the others.
func (s *Server) Link() (Link, error) {
	if host, ok := s.runner.(simulatedHost); ok {
		return host.route(host.simulation.newAddr()), nil
	}
	l, err := newRelay(s.network, s.addr)
	if err != nil {
		return nil, err
	}
	return l, s.scope.onClose(l.close)
}

func (s *Server) isRunning() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state == running
}

func (s *Server) close() error {
	return s.change("stop", func() error { return s.enter(closed, s.kill) })
}

func (s *Server) change(verb string, do func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := errClosed
	if s.state != closed {
		err = do()
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, s.addr, err)
	}
	return nil
}

func (s *Server) enter(next state, do func() error) error {
	if err := do(); err != nil {
		return err
	}
	s.state = next
	return nil
}

func (s *Server) kill() error {
	if s.state == dead {
		return nil
	}
	return s.enter(dead, s.runner.kill)
}

func (s *Server) awaitAnswer() error {
	if _, ok := s.runner.(simulatedHost); ok {
		return nil
	}
	var exit error
	err := await(func() error {
		silence := s.ping()
		if silence == nil {
			return nil
		}
		if exit = s.runner.exited(); exit != nil {
			return nil
		}
		return silence
	})
	return errors.Join(exit, err)
}

// await calls try until it succeeds, or returns its last error.
func await(try func() error) error {
	start := time.Now()
	for {
		err, waited := try(), time.Since(start)
		if err == nil {
			return nil
		}
		if waited > patience {
			return fmt.Errorf("gave up after %v: %w", patience, err)
		}
		time.Sleep(min(time.Millisecond+waited/10, 50*time.Millisecond))
	}
}

// each runs do on all the servers at once.
func each(servers []*Server, do func(*Server) error) error {
	var g errgroup.Group
	for _, s := range servers {
		g.Go(func() error { return do(s) })
	}
	return g.Wait()
}
