package protocol

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Clients parse the version to learn what they may send. We answer as this release of memcached does.
const protocolVersion = "1.6.18-twinring"

type stat struct{ name, value string }

// isStatsGroup is true of the general statistics, and of the groups that monitors ask for.
func isStatsGroup(group string) bool {
	return slices.Contains([]string{"", "items", "slabs", "sizes", "settings"}, group)
}

// statsOf has nothing for any group but the general one, since we hold no items.
func (s *session) statsOf(group string) []stat {
	if group != "" {
		return nil
	}
	return s.peer.stats()
}

// version does not ping the backend. Clients send it as a handshake, and would
// shun a server that can still answer from another tier.
func (c *socket) version() (string, error) {
	return strings.Join(strings.Fields(protocolVersion+" "+c.server.Version), "-"), nil
}

func (c *socket) publishCounts() {
	if c.hits > 0 {
		c.server.hits.Add(c.hits)
	}
	if c.misses > 0 {
		c.server.misses.Add(c.misses)
	}
	if c.stores > 0 {
		c.server.stores.Add(c.stores)
	}
	c.hits, c.misses, c.stores = 0, 0, 0
}

func (c *socket) stats() []stat {
	c.publishCounts()
	s, now := c.server, time.Now().Unix()
	version, _ := c.version()
	hits, misses := s.hits.Load(), s.misses.Load()
	number := func(name string, n int64) stat { return stat{name, strconv.FormatInt(n, 10)} }
	s.mu.Lock()
	defer s.mu.Unlock()
	return []stat{
		number("pid", int64(os.Getpid())),
		number("uptime", now-s.started.Unix()),
		number("time", now),
		{"version", version},
		number("max_connections", int64(s.maxConns())),
		number("curr_connections", int64(s.conns)),
		number("total_connections", int64(s.accepted)),
		number("rejected_connections", int64(s.refused)),
		number("dropped_connections", s.dropped.Load()),
		number("buffer_bytes", int64(s.budget.used())),
		number("cmd_get", hits+misses),
		number("cmd_set", s.stores.Load()),
		number("get_hits", hits),
		number("get_misses", misses),
	}
}
