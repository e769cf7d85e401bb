package clienttest

import (
	"time"

	"github.com/twinring/twinring/internal/simnet"
)

// A Node is one server. Each fault takes effect at once, and clients learn of it as they would of a real one.
type Node struct {
	pool *Pool
	name string
	host *simnet.Host
}

// Name is the one in [client.NodeStatus].
func (n *Node) Name() string { return n.name }

// Kill breaks its connections, and refuses new ones until Restart.
func (n *Node) Kill() { n.host.Kill() }

// Restart replaces it with a new process, which is empty.
func (n *Node) Restart() { n.host.Restart() }

// Freeze leaves its connections open, but has it answer nothing until Thaw.
func (n *Node) Freeze() { n.host.Freeze() }

// Thaw has it go on with its items, and run what it was sent meanwhile.
func (n *Node) Thaw() { n.host.Thaw() }

// SetDelay adds d to each of its round trips. Zero ends that.
func (n *Node) SetDelay(d time.Duration) { n.pool.machine.Link(n.host).SetDelay(d / 2) }

// A Ring is the nodes of one tier.
type Ring []*Node

// Kill kills them all.
func (r Ring) Kill() { r.each((*Node).Kill) }

// Restart restarts them all.
func (r Ring) Restart() { r.each((*Node).Restart) }

// Freeze freezes them all.
func (r Ring) Freeze() { r.each((*Node).Freeze) }

// Thaw thaws them all.
func (r Ring) Thaw() { r.each((*Node).Thaw) }

func (r Ring) each(do func(*Node)) {
	for _, n := range r {
		do(n)
	}
}

func (r Ring) addrs() (addrs []string) {
	r.each(func(n *Node) { addrs = append(addrs, n.host.Addr()) })
	return addrs
}
