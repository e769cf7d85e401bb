package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/twinring/twinring/client"
)

// trialWrite is refused wherever a real write would be. It changes nothing: it
// needs the key to exist, and no cache key is empty.
const trialWrite = `redis.call('set', KEYS[1], '', 'xx') return 1`

func (d *diagnosis) checkRedis(ctx context.Context, p *pool, s server) {
	switch info := s.primaries["redis"]; {
	case info["redis_mode"] == "sentinel":
		d.problem("redis-mode", "redis", "The URL names a Sentinel as if it were Redis.", "Use redis+sentinel://host:port?master_name=NAME.")
		return
	case info["redis_mode"] == "cluster":
		d.problem("redis-mode", "redis", "The URL names one node of a Redis Cluster.", "Start TWINRING_REDIS_URL with redis+cluster://.")
		return
	case s.State == client.Down:
		d.problem("unreachable", "redis", "It cannot be used: "+s.Cause, remedy(s.Cause))
		return
	case s.err != nil:
		d.warning("no-stats", "redis", "It does not answer INFO, so its memory settings go unchecked: "+s.err.Error(), "Let the Redis user run INFO.")
	}
	trial, cancel := context.WithTimeout(ctx, 3*p.cfg.Timeout)
	defer cancel()
	if err := p.redis.Eval(trial, trialWrite, []string{p.cfg.Namespace + ":v:"}).Err(); err != nil {
		failure, _, _ := strings.Cut(err.Error(), " script: ")
		d.problem("redis-refuses-writes", "redis", "It refuses writes: "+failure, remedy(failure))
	}
	for _, name := range slices.Sorted(maps.Keys(s.primaries)) {
		d.checkEviction(name, s.primaries[name])
	}
	d.checkLayouts(ctx, p)
}

// checkEviction wants a policy that evicts copies, which have a TTL, and spares
// the journal, which has none.
func (d *diagnosis) checkEviction(subject string, info facts) {
	const fix = "Set maxmemory-policy to volatile-lru, in redis.conf and with CONFIG SET."
	switch policy, limit := info["maxmemory_policy"], info.number("maxmemory"); {
	case strings.HasPrefix(policy, "allkeys"):
		d.problem("redis-evicts-journal", subject, "Its maxmemory-policy, "+policy+", can evict the journal. A node that returns could then serve old values.", fix)
	case limit == 0:
		d.warning("redis-no-limit", subject, "It has no maxmemory, so it can grow until its host runs out.", "Set maxmemory, and set maxmemory-policy to volatile-lru.")
	case policy == "noeviction":
		d.warning("redis-no-eviction", subject, fmt.Sprintf("It uses %s of %s, and with maxmemory-policy noeviction keeps no new copies once full.",
			humanize.IBytes(info.number("used_memory")), humanize.IBytes(limit)), fix)
	}
}

func (d *diagnosis) checkLayouts(ctx context.Context, p *pool) {
	own, inUse, err := p.admin.Layouts(ctx)
	if err != nil {
		d.warning("layouts-unknown", "redis", "The other clients' rings could not be read: "+err.Error(), remedy(err.Error()))
	}
	for _, layout := range inUse {
		if layout != own {
			d.problem("layouts-differ", "namespace "+p.cfg.Namespace, fmt.Sprintf("In the last two minutes a client used [%s], but here it is [%s].", layout, own),
				"Give every client the same lists, spelt alike, and the same placement. Give each separate pool its own TWINRING_NAMESPACE.")
		}
	}
}
