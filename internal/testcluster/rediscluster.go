package testcluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

const (
	shards    = 3
	hashSlots = 16384
)

// RedisCluster is a Redis Cluster of three primaries, each with a third of the
// slots in order. A node that restarts is empty but keeps its place.
type RedisCluster struct {
	// Replicas[i] follows Primaries[i%3]. Both are named for their first roles.
	Primaries, Replicas []*Server
}

// NewRedisCluster returns once every node agrees on the layout, which takes
// Redis two or three seconds. It needs Redis 7 or later.
func NewRedisCluster(t testing.TB, replicasEach int, redisArgs ...string) *RedisCluster {
	t.Helper()
	return buildLocal(t, func(h *host) (*RedisCluster, error) {
		nodes, err := several(shards*(1+replicasEach), h.clusterNode, redisArgs...)
		if err != nil {
			return nil, err
		}
		c := &RedisCluster{Primaries: nodes[:shards:shards], Replicas: nodes[shards:]}
		if err := each(nodes, (*Server).Restart); err != nil {
			return nil, err
		}
		if err := c.join(); err != nil {
			return nil, err
		}
		if err := c.replicate(); err != nil {
			return nil, err
		}
		return c, each(nodes, func(node *Server) error {
			return await(func() error { return c.agrees(node) })
		})
	})
}

// Servers lists the primaries, then the replicas.
func (c *RedisCluster) Servers() []*Server { return slices.Concat(c.Primaries, c.Replicas) }

func (h *host) clusterNode(args ...string) (*Server, error) {
	bus, err := reservePort(h.scope, loopback)
	if err != nil {
		return nil, err
	}
	return h.redis(append([]string{
		"--cluster-enabled", "yes",
		"--cluster-port", portOf(bus),
		"--cluster-node-timeout", "1500",
		"--cluster-replica-validity-factor", "0",
		"--repl-ping-replica-period", "1",
	}, args...)...)
}

// join deals out the slots and introduces every node to every other.
func (c *RedisCluster) join() error {
	for i, primary := range c.Primaries {
		for _, command := range []string{
			fmt.Sprintf("CLUSTER SET-CONFIG-EPOCH %d", i+1),
			fmt.Sprintf("CLUSTER ADDSLOTSRANGE %d %d", i*hashSlots/shards, (i+1)*hashSlots/shards-1),
		} {
			if err := primary.expect(command, "+OK"); err != nil {
				return err
			}
		}
	}
	nodes := c.Servers()
	for i, node := range nodes {
		// A node's line in this list starts "id ip:port@bus".
		self, err := node.ask("CLUSTER NODES")
		if err != nil {
			return err
		}
		var bus int
		_, afterAt, _ := strings.Cut(self, "@")
		if _, err := fmt.Sscanf(afterAt, "%d", &bus); err != nil {
			return fmt.Errorf("find the bus port in %q: %w", self, err)
		}
		meet := fmt.Sprintf("CLUSTER MEET %s %d %d", loopback, node.Port(), bus)
		if err := each(nodes[:i], func(other *Server) error { return other.expect(meet, "+OK") }); err != nil {
			return err
		}
	}
	return nil
}

func (c *RedisCluster) replicate() error {
	for i, replica := range c.Replicas {
		id, err := c.Primaries[i%shards].ask("CLUSTER MYID")
		if err != nil {
			return err
		}
		if err := await(func() error { return replica.expect("CLUSTER REPLICATE "+id, "+OK") }); err != nil {
			return err
		}
	}
	return each(c.Replicas, func(replica *Server) error {
		return await(func() error { return replica.expect("INFO replication", "master_link_status:up") })
	})
}

func (c *RedisCluster) agrees(node *Server) error {
	layout, err := node.ask("CLUSTER NODES")
	if err != nil {
		return err
	}
	if strings.Count(layout, "master") != shards || strings.Count(layout, "slave") != len(c.Replicas) {
		return fmt.Errorf("%s sees:\n%s", node.Addr(), layout)
	}
	return node.expect("CLUSTER INFO", "cluster_state:ok")
}
