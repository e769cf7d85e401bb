package simnet

import (
	"bytes"
	"slices"

	"github.com/twinring/twinring/internal/fake"
)

// A Server is what runs on a host.
type Server interface {
	Connect() fake.Session
	Restart()
}

// A Host is one server's place in the network.
type Host struct {
	net    *Network
	name   string
	addr   string
	server Server

	conns        []*conn
	dead, frozen bool
	scratch      []byte // replies are gathered here, so that each packet is allocated once
}

// AddHost makes server reachable at addr. The name labels it in traces.
func (n *Network) AddHost(name, addr string, server Server) *Host {
	h := &Host{net: n, name: name, addr: addr, server: server}
	n.locked(func() { n.hosts = append(n.hosts, h) })
	return h
}

// Addr is what clients dial.
func (h *Host) Addr() string { return h.addr }

// Kill resets every connection, and refuses new ones until Restart.
func (h *Host) Kill() {
	h.net.locked(func() {
		h.dead, h.frozen = true, false
		for _, c := range h.conns {
			c.session = nil
			c.reset()
		}
		h.conns = nil
	})
}

// Restart brings the server back empty, as a new process.
func (h *Host) Restart() {
	h.Kill()
	h.net.locked(func() {
		h.server.Restart()
		h.dead = false
	})
}

// Freeze leaves connections open and accepts new ones, but runs nothing until Thaw.
func (h *Host) Freeze() { h.net.locked(func() { h.frozen = true }) }

// Thaw runs what has arrived meanwhile, taking the connections in any order. That
// includes those whose clients have hung up.
func (h *Host) Thaw() {
	h.net.locked(func() {
		h.frozen = false
		conns := slices.Clone(h.conns)
		h.net.random.Shuffle(len(conns), func(i, j int) { conns[i], conns[j] = conns[j], conns[i] })
		for _, c := range conns {
			h.serve(c)
		}
	})
}

// serve runs the whole commands that have arrived on c, and sends their replies.
func (h *Host) serve(c *conn) {
	if h.frozen || c.session == nil {
		return
	}
	var (
		replies = h.scratch[:0]
		hangUp  bool
	)
	for len(c.requests) > 0 && !hangUp {
		var used int
		start := len(replies)
		if used, replies, hangUp = c.session.Step(c.requests, replies); used == 0 {
			break
		}
		h.net.record(c, c.requests[:used], replies[start:])
		c.requests = c.requests[used:]
	}
	if h.scratch = replies; len(replies) > 0 {
		c.sendReplies(bytes.Clone(replies))
	}
	if hangUp {
		c.session = nil
		c.link.send(c, toClient, nil, 0, func([]byte) { c.reset() })
	}
}
