package simnet

import (
	"context"
	"net"
	"syscall"
	"time"

	"github.com/twinring/twinring/internal/fake"
)

// A Machine is where clients run. It has a link to every host.
type Machine struct {
	net   *Network
	links map[string]*Link // by address
}

// AddMachine links a machine to the hosts so far.
func (n *Network) AddMachine() *Machine {
	m := &Machine{net: n, links: make(map[string]*Link)}
	n.locked(func() {
		for _, h := range n.hosts {
			m.links[h.addr] = &Link{host: h}
		}
	})
	return m
}

// Link returns the machine's path to h.
func (m *Machine) Link(h *Host) *Link { return m.links[h.addr] }

// A Process is one client on a machine.
type Process struct {
	net   *Network
	name  string
	links map[string]*Link
	// OnTimeout, if not nil, is told when a host has kept the process waiting in vain.
	OnTimeout func(h *Host)

	conns     []*conn
	resumed   chan struct{} // not nil during a pause
	resumedAt time.Time
	dead      bool
}

// Start adds a process. The name labels it in traces.
func (m *Machine) Start(name string) *Process {
	return &Process{net: m.net, name: name, links: m.links}
}

// Dial connects at once, as to a relay nearby, so that a slow link delays only requests.
// A pause does not hold it either. Its callers' timers go on, so they would give up again and
// again, and the process would take a pause for an outage, which a stopped one cannot.
func (p *Process) Dial(ctx context.Context, _, addr string) (net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	p.net.mu.Lock()
	defer p.net.mu.Unlock()
	l := p.links[addr]
	if l == nil || p.dead || l.host.dead && !l.dropping[toServer] {
		return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
	}
	c := &conn{process: p, link: l, id: len(p.conns), session: l.host.server.Connect(), readable: make(chan struct{}, 1)}
	c.lost[toServer] = l.dropping[toServer]
	if pusher, ok := c.session.(fake.Pusher); ok {
		pusher.OnPush(c.push)
	}
	p.conns, l.host.conns = append(p.conns, c), append(l.host.conns, c)
	return c, nil
}

// Pause stands in for SIGSTOP. Goroutines cannot be stopped, so each is held at its
// next read or write, which is the first that anyone else could notice of it.
func (p *Process) Pause() {
	p.net.locked(func() {
		if p.resumed == nil {
			p.resumed = make(chan struct{})
		}
	})
}

// Resume ends a pause.
func (p *Process) Resume() {
	p.net.locked(func() {
		if p.resumed != nil {
			close(p.resumed)
			p.resumed, p.resumedAt = nil, time.Now()
		}
	})
}

// AwaitResume returns once the process is not paused.
func (p *Process) AwaitResume() {
	p.net.mu.Lock()
	resumed := p.resumed
	p.net.mu.Unlock()
	if resumed != nil {
		<-resumed
	}
}

// Kill cuts the process off for good. What it has already sent still arrives.
func (p *Process) Kill() {
	p.net.locked(func() {
		p.dead = true
		for _, c := range p.conns {
			c.reset()
		}
	})
	p.Resume()
}

// timedOut reports a timeout, unless its deadline passed while the process was paused.
func (p *Process) timedOut(h *Host, deadline time.Time) {
	var paused bool
	p.net.locked(func() { paused = !p.resumedAt.Before(deadline) })
	if !paused && p.OnTimeout != nil {
		p.OnTimeout(h)
	}
}
