// Package ring talks to one ring of memcached nodes. A [Ring] places keys, and a
// [Node] looks after one server's connections, identity and health.
//
// It serves package client, which is the one that programs should use.
package ring

import (
	"context"
	"crypto/tls"
	"net"
	"strconv"
	"strings"
	"time"
)

// An Address is where a node listens, as [net.Dial] takes it.
type Address struct{ Network, Addr string }

// Canonical is the same for two spellings of one host's name.
func (a Address) Canonical() Address {
	if a.Network != "unix" {
		a.Addr = strings.ToLower(a.Addr)
	}
	return a
}

// Config describes a ring.
type Config struct {
	// Name starts the name of each node, which goes into its tokens.
	Name string
	// Addresses may repeat, to weight a node.
	Addresses []Address
	// IDs, if not nil, has the number in the name of each address's node. Otherwise that is its first position.
	IDs []int
	// Keep has nodes of other rings. One with the same name and address is shared with this ring, connections and all.
	Keep []*Node
	// Pick gives a key's index in Addresses, or -1 if it has none.
	Pick func(key string) int
	// Timeout bounds a request, and a caller's wait for a connection.
	Timeout time.Duration
	Dial    func(ctx context.Context, network, addr string) (net.Conn, error)
	TLS     *tls.Config
	// RenewTLS, if not nil, may change a copy of TLS for each new connection.
	RenewTLS func(*tls.Config)
	// Username and Password are given to a node that asks for a login.
	Username, Password string
	// Dispensable, if not nil, reports whether other tiers can stand in for this ring. Only then is a flapping node held out.
	Dispensable func() bool
}

// A Ring gives each key one home, whether or not that node is up.
type Ring struct {
	nodes []*Node
	index []int // into nodes, for each address
	pick  func(key string) int
}

// New returns a ring without contacting it. Whenever a node goes down or comes
// back, that is signalled on changes if there is room.
func New(cfg Config, changes chan<- struct{}) *Ring {
	r := &Ring{pick: cfg.Pick}
	seen := make(map[Address]int)
	for position, address := range cfg.Addresses {
		if cfg.IDs != nil { // which two spellings share
			address = address.Canonical()
		}
		if _, ok := seen[address]; !ok {
			seen[address] = len(r.nodes)
			r.nodes = append(r.nodes, cfg.nodeAt(position, changes))
		}
		r.index = append(r.index, seen[address])
	}
	return r
}

func (cfg Config) nodeAt(position int, changes chan<- struct{}) *Node {
	address, id := cfg.Addresses[position], position
	if cfg.IDs != nil {
		id = cfg.IDs[position]
	}
	name := NodeName(cfg.Name, id)
	for _, n := range cfg.Keep {
		if n.Name() == name && n.pool.address.Canonical() == address.Canonical() {
			return n
		}
	}
	cfg.Keep = nil // or each node would keep all earlier ones in memory
	return newNode(name, address, cfg, changes)
}

// NodeName is the name of a ring's node, such as "master-0".
func NodeName(ring string, id int) string { return ring + "-" + strconv.Itoa(id) }

// Nodes lists each node once, in order.
func (r *Ring) Nodes() []*Node { return r.nodes }

// Home returns the index in Nodes of key's node, or -1 if it has none.
func (r *Ring) Home(key string) int {
	if position := r.pick(key); position >= 0 {
		return r.index[position]
	}
	return -1
}

// Abandon takes every node out for good, so that the calls queued for them fail at once.
func (r *Ring) Abandon() {
	for _, n := range r.nodes {
		n.Abandon()
	}
}

// Close finishes the calls in flight and closes every connection.
func (r *Ring) Close() {
	for _, n := range r.nodes {
		n.Close()
	}
}
