package testcluster

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

// Sentinel is a Redis primary and replica, watched by three sentinels that
// declare a server down after one second and need two votes to fail over.
type Sentinel struct {
	// MasterName is what the sentinels call the pair.
	MasterName string
	// Primary and Replica are named for their roles at the start.
	Primary, Replica *Server
	Sentinels        []*Server
	// Replication carries what Primary sends to Replica, and nothing else.
	Replication Link
}

// NewSentinel returns once the replica is in sync and the sentinels are ready
// to fail over. The arguments go to the primary and the replica.
func NewSentinel(t testing.TB, redisArgs ...string) *Sentinel {
	t.Helper()
	return buildLocal(t, func(h *host) (*Sentinel, error) {
		s := &Sentinel{MasterName: "cache"}
		if err := s.startPair(h, redisArgs); err != nil {
			return nil, err
		}
		return s, s.startSentinels(h)
	})
}

// Failover has the first sentinel promote Replica though Primary is well, and
// waits as AwaitFailover does.
func (s *Sentinel) Failover() error {
	if err := await(func() error { return s.Sentinels[0].expect("SENTINEL FAILOVER "+s.MasterName, "+OK") }); err != nil {
		return err
	}
	return s.AwaitFailover()
}

// AwaitFailover returns once every running sentinel names Replica as the primary.
func (s *Sentinel) AwaitFailover() error {
	want := fmt.Sprintf("address=%s,", s.Replica.Addr())
	err := each(s.Sentinels, func(sentinel *Server) error {
		if !sentinel.isRunning() {
			return nil
		}
		return await(func() error { return sentinel.expect("INFO sentinel", want) })
	})
	if err != nil {
		return err
	}
	// Undo startPair's restriction, so that the sentinels can fail back.
	return s.Replica.expect("ACL SETUSER default +@all", "+OK")
}

func (s *Sentinel) startPair(h *host, args []string) (err error) {
	if s.Primary, err = h.redis(args...); err != nil {
		return err
	}
	if err := s.Primary.Restart(); err != nil {
		return err
	}
	if s.Replication, err = s.Primary.Link(); err != nil {
		return err
	}
	// Sentinels would soon point the replica straight at the primary, around the
	// link. So they may say "SLAVEOF NO ONE" to it, and no other SLAVEOF.
	replicaArgs := strings.Fields("--replicaof " + strings.Replace(s.Replication.Addr(), ":", " ", 1) +
		" --user default on nopass ~* &* +@all -slaveof +slaveof|no -replicaof +replicaof|no")
	if s.Replica, err = h.redis(append(replicaArgs, args...)...); err != nil {
		return err
	}
	if err := s.Replica.Restart(); err != nil {
		return err
	}
	return awaitReplication(s.Primary, s.Replica)
}

// awaitReplication waits until a message has travelled from primary to replica.
// Redis reports the link as up as much as a second before anything flows.
func awaitReplication(primary, replica *Server) error {
	return await(func() error {
		return errors.Join(primary.expect("PUBLISH testcluster hello", ":"), replica.expect("INFO commandstats", "cmdstat_publish"))
	})
}

func (s *Sentinel) startSentinels(h *host) (err error) {
	addrs := make([]netip.AddrPort, 3)
	for i := range addrs {
		if addrs[i], err = reservePort(h.scope, loopback); err != nil {
			return err
		}
	}
	for i, at := range addrs {
		config, err := h.writeFile(s.config(addrs, i))
		if err != nil {
			return err
		}
		sentinel, err := h.server(redisEndpoint(at), "redis-server", config, "--sentinel")
		if err != nil {
			return err
		}
		s.Sentinels = append(s.Sentinels, sentinel)
	}
	return each(s.Sentinels, func(sentinel *Server) error {
		if err := sentinel.Restart(); err != nil {
			return err
		}
		return await(func() error { return sentinel.expect("SENTINEL CKQUORUM "+s.MasterName, "+OK 3 ") })
	})
}

// config names the replica and the other sentinels, which would otherwise take
// seconds to discover.
func (s *Sentinel) config(sentinels []netip.AddrPort, self int) []byte {
	config := fmt.Appendf(nil, `bind %[1]s
port %[3]d
sentinel myid %040[3]d
sentinel monitor %[2]s %[1]s %[4]d 2
sentinel down-after-milliseconds %[2]s 1000
sentinel failover-timeout %[2]s 3000
sentinel known-replica %[2]s %[1]s %[5]d
`, loopback, s.MasterName, sentinels[self].Port(), s.Primary.Port(), s.Replica.Port())
	for i, at := range sentinels {
		if i != self {
			config = fmt.Appendf(config, "sentinel known-sentinel %s %s %[3]d %040[3]d\n", s.MasterName, loopback, at.Port())
		}
	}
	return config
}
