package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/latency"
	"github.com/twinring/twinring/internal/tier"
)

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
