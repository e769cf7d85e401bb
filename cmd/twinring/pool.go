package main

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/latency"
	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/internal/tier"
)

// A pool is the servers that the TWINRING_ variables name.
type pool struct {
	*client.Client
	admin   client.Admin
	cfg     client.Config
	ignored []string              // variables
	redis   redis.UniversalClient // for questions about Redis itself; nil without one
}

type role uint8

const (
	observer role = iota // repairs nothing, and does not announce itself
	operator             // repairs, sweeps when asked, and does not announce itself
	member
)

func open(as role, logger *slog.Logger) (*pool, error) {
	cfg, err := client.ConfigFromEnv()
	if err != nil {
		return nil, usageError{err}
	}
	cfg.Observer, cfg.Operator, cfg.Logger = as == observer, as == operator, logger
	cfg.NoAutoSweep = cfg.NoAutoSweep && as != operator // or it would flush a Redis that it is about to sweep
	c, err := client.New(cfg)
	if err != nil {
		return nil, usageError{err}
	}
	p := &pool{Client: c, admin: c.Admin()}
	if p.cfg, p.ignored = p.admin.Settings(); p.cfg.RedisURL != "" {
		if p.redis, err = redistier.Open(p.cfg.RedisURL, p.redisOptions()); err != nil {
			_ = c.Close()
			return nil, usageError{err}
		}
	}
	return p, nil
}

func (p *pool) redisOptions() redistier.Options {
	return redistier.Options{Timeout: p.cfg.Timeout, TLS: p.cfg.RedisTLS}
}

// awaitDials gives the servers that are still being dialled the time that a running client would.
// It waits after any timeout of Redis's, since the text does not tell a slow dial or a frozen sentinel from a frozen Redis.
func (p *pool) awaitDials() {
	dialling := func(node nodeReport) bool {
		return node.State == client.Down && (strings.Contains(node.Cause, "no connection yet") ||
			node.Tier == client.Redis && (strings.Contains(node.Cause, "timeout") || strings.Contains(node.Cause, "deadline")))
	}
	for end := time.Now().Add((tier.DialPatience + 3) * p.cfg.Timeout); time.Now().Before(end) && slices.ContainsFunc(p.nodes(), dialling); {
		time.Sleep(p.cfg.Timeout / 10)
	}
}

// openQuietly is for the commands that report the servers' states themselves.
func openQuietly(as role) (*pool, error) {
	p, err := open(as, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	for _, name := range p.ignored {
		warn("ignoring the unknown variable %s", name)
	}
	for _, warning := range p.admin.Warnings() {
		warn("%s", warning)
	}
	p.awaitDials()
	return p, nil
}

func (p *pool) close() {
	_ = p.Close()
	if p.redis != nil {
		_ = p.redis.Close()
	}
}

// facts are what a server says of itself, by name.
type facts map[string]string

func (f facts) number(name string) uint64 {
	n, _ := strconv.ParseUint(f[name], 10, 64)
	return n
}

// A server is a memcached node, or Redis, at one moment.
type server struct {
	nodeReport
	stats, settings facts            // of memcached
	primaries       map[string]facts // Redis's INFO, by address in a Cluster
	err             error            // why those are missing

	can    client.Abilities // of memcached, once they have been tried
	canErr error
}

// items counts all of Redis's keys, though they may be other programs' too.
func (s server) items() int {
	n := s.stats.number("curr_items")
	for _, info := range s.primaries {
		for _, fields := range info {
			var keys uint64
			_, _ = fmt.Sscanf(fields, "keys=%d", &keys) // only a database's line starts so
			n += keys
		}
	}
	return int(n)
}

// survey asks all the servers about themselves at once.
func (p *pool) survey(ctx context.Context) []server {
	for range latency.Recent {
		_ = p.Ping(ctx) // a client learns of a fault, or of a delay, only by making calls
	}
	nodes := p.nodes()
	servers := make([]server, len(nodes))
	batch.Each(len(nodes), func(i int) {
		s := &servers[i]
		if s.nodeReport = nodes[i]; s.Tier == client.Redis {
			s.primaries, s.err = p.redisInfo(ctx, s.State != client.Down)
		} else if s.State != client.Down {
			s.stats, s.settings, s.err = p.admin.ServerStats(ctx, s.Name)
		}
	})
	return servers
}

// redisInfo tries again while a Redis that is up times out: this client has yet to make its
// first connection, which may take a slow dial, or a wait for a frozen sentinel.
func (p *pool) redisInfo(ctx context.Context, up bool) (primaries map[string]facts, err error) {
	for range tier.DialPatience {
		if primaries, err = p.askInfo(ctx); !up || !tier.IsTimeout(err) {
			break
		}
	}
	return primaries, err
}

// askInfo uses INFO, since hosted Redis often withholds CONFIG.
func (p *pool) askInfo(ctx context.Context) (map[string]facts, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*p.cfg.Timeout)
	defer cancel()
	var mu sync.Mutex
	primaries := make(map[string]facts)
	ask := func(name string, server redis.Cmdable) error {
		text, err := server.Info(ctx).Result()
		if err != nil {
			return err
		}
		info := make(facts)
		for line := range strings.Lines(text) {
			name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
			info[name] = value
		}
		mu.Lock()
		defer mu.Unlock()
		primaries[name] = info
		return nil
	}
	if cluster, ok := p.redis.(*redis.ClusterClient); ok {
		err := cluster.ForEachMaster(ctx, func(_ context.Context, c *redis.Client) error { return ask("redis "+c.Options().Addr, c) })
		if len(primaries) > 0 {
			err = nil // a dead primary stays listed after it has been replaced
		}
		return primaries, err
	}
	return primaries, ask("redis", p.redis)
}

// A nodeReport is a server's status, less the counts that are only this process's.
// It never holds Redis's URL, which may have a password.
type nodeReport struct {
	Name    string        `json:"name"`
	Addr    string        `json:"addr,omitempty"`
	Tier    client.Source `json:"tier"`
	State   client.State  `json:"state"`
	Cause   string        `json:"cause"`
	Role    string        `json:"role,omitempty"`
	Pending int           `json:"pending"`
	// LatencySeconds is the median of a few round trips, or zero if it is down.
	LatencySeconds float64 `json:"latency_seconds"`
	Slow           bool    `json:"slow"`
	Degraded       string  `json:"degraded,omitempty"`
}

func reportOn(node client.NodeStatus) nodeReport {
	r := nodeReport{Name: node.Name, Addr: node.Addr, Tier: node.Tier, State: node.State, Role: node.Role, Pending: node.Pending, Slow: node.Slow, Degraded: node.Degraded}
	if r.Cause = r.shorten(node.Cause); node.State != client.Down {
		r.LatencySeconds = node.Latency.Seconds()
	}
	return r
}

func (r nodeReport) state() string { return strings.TrimSuffix(string(r.State)+", "+r.Role, ", ") }

func (r nodeReport) latency() string {
	if r.LatencySeconds == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1fms", r.LatencySeconds*1000)
}

func (p *pool) nodes() (nodes []nodeReport) {
	for _, node := range p.Stats().Nodes {
		nodes = append(nodes, reportOn(node))
	}
	return nodes
}

func (p *pool) hasOneTier() bool {
	return !slices.ContainsFunc(p.nodes(), func(n nodeReport) bool { return n.Tier != client.Master })
}

func (r nodeReport) label() string {
	if r.Addr == "" {
		return r.Name
	}
	return fmt.Sprintf("%s (%s)", r.Name, r.Addr)
}

// shorten drops what comes before the cause in one of this server's errors.
func (r nodeReport) shorten(failure string) string {
	if _, cause, found := strings.Cut(failure, r.label()+": "); found {
		return cause
	}
	return failure
}
