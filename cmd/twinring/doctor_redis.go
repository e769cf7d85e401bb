package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/redisinfo"
	"github.com/twinring/twinring/internal/redistier"
)

// trialWrite is refused wherever a real write would be. It changes nothing: it
// needs the key to exist, and no cache key is empty.
const trialWrite = `redis.call('set', KEYS[1], '', 'xx') return 1`

func (d *diagnosis) checkRedis(ctx context.Context, p *pool, s server) {
	info := s.primaries["redis"]
	switch mode := cmp.Or(info["redis_mode"], info["server_mode"]); { // the second is Valkey's
	case d.checkSentinels(ctx, p):
		return
	case mode == "sentinel":
		d.problem("redis-mode", "redis", "The URL names a Sentinel as if it were Redis.", "Use redis+sentinel://host:port?master_name=NAME.")
		return
	case mode == "cluster":
		d.problem("redis-mode", "redis", "The URL names one node of a Redis Cluster.", "Start TWINRING_REDIS_URL with redis+cluster://.")
		return
	case s.State == client.Down:
		d.problem("unreachable", "redis", "It cannot be used: "+s.Cause, remedy(s.Cause))
		return
	case s.err != nil:
		d.warning("no-stats", "redis", "It does not answer INFO, so its memory settings go unchecked, Bloom filters do not work, and a failover that loses journal entries goes unnoticed (P2): "+s.err.Error(), "Let the Redis user run INFO.")
	}
	trial, cancel := context.WithTimeout(ctx, 3*p.cfg.Timeout)
	defer cancel()
	if err := p.redis.Eval(trial, trialWrite, []string{p.cfg.Namespace + ":v:"}).Err(); err != nil {
		failure, _, _ := strings.Cut(err.Error(), " script: ")
		d.problem("redis-refuses-writes", "redis", "It refuses writes: "+failure, remedy(failure))
	}
	if err := p.redis.Time(trial).Err(); redisinfo.IsReply(err) {
		d.warning("no-time", "redis", "It refuses TIME, so leases go by each client's own clock, and a difference between those can let two callers load a key (P4).", "Let the Redis user run TIME.")
	}
	if slices.ContainsFunc(p.cfg.Policies, func(policy client.Policy) bool { return policy.LocalTTL > 0 }) {
		d.checkMessages(trial, p)
	}
	for _, name := range slices.Sorted(maps.Keys(s.primaries)) {
		d.checkEviction(name, s.primaries[name])
	}
	d.checkLists(ctx, p)
}

// checkMessages publishes an empty one, which listeners ignore.
func (d *diagnosis) checkMessages(ctx context.Context, p *pool) {
	channel := redistier.Channel(p.cfg.Namespace)
	subscription := p.redis.Subscribe(ctx, channel)
	defer subscription.Close()
	_, err := subscription.Receive(ctx)
	if err = cmp.Or(err, p.redis.Publish(ctx, channel, "").Err()); redisinfo.IsReply(err) {
		d.warning("no-messages", "redis", "It refuses messages, so a local copy hides other clients' writes for its whole local_ttl: "+redisinfo.Redact(err).Error(),
			"Let the Redis user run PUBLISH and SUBSCRIBE on the channel "+channel+".")
	}
}

// checkSentinels reports whether none of them names the primary, in which case nothing is known of Redis itself.
func (d *diagnosis) checkSentinels(ctx context.Context, p *pool) (allFail bool) {
	sentinels := redistier.AskSentinels(ctx, p.cfg.RedisURL, p.redisOptions())
	allFail = len(sentinels) > 0 && !slices.ContainsFunc(sentinels, func(s redistier.Sentinel) bool { return s.Err == nil })
	report, effect := d.warning, "The others name the primary, but a failover needs most of them."
	if allFail {
		report, effect = d.problem, "No other names the primary, so Redis cannot be found."
	}
	for _, s := range sentinels {
		if s.Err != nil {
			report("sentinel", "sentinel "+s.Addr, "It cannot be used: "+s.Err.Error()+". "+effect, remedy(s.Err.Error()))
		}
	}
	return allFail
}

// checkEviction wants a policy that evicts copies, which have a TTL, and spares
// the journal, which has none.
func (d *diagnosis) checkEviction(subject string, info facts) {
	const fix = "Set maxmemory-policy to volatile-lru, in redis.conf and with CONFIG SET."
	switch policy, limit := info["maxmemory_policy"], info.number("maxmemory"); {
	case strings.HasPrefix(policy, "allkeys"):
		d.problem("redis-evicts-journal", subject, "Its maxmemory-policy, "+policy+", can evict the journal. A node that returns could then serve old values.", fix)
	case policy == "": // a hosted service that keeps its memory settings to itself
	case limit == 0:
		d.warning("redis-no-limit", subject, "It has no maxmemory, so it can grow until its host runs out.", "Set maxmemory, and set maxmemory-policy to volatile-lru.")
	case policy == "noeviction":
		d.warning("redis-no-eviction", subject, fmt.Sprintf("It uses %s of %s, and with maxmemory-policy noeviction keeps no new copies once full.",
			humanize.IBytes(info.number("used_memory")), humanize.IBytes(limit)), fix)
	}
}
