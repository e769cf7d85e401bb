package client

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/internal/redistier"
)

// assemble checks the settings, compiles the policies and describes the chain.
func (c *Client) assemble(lifetime context.Context) (failover.Config, error) {
	cfg := &c.cfg
	chain := failover.Config{
		Timeout: cfg.Timeout, WarmFor: cfg.WarmFor, JournalLimit: cfg.JournalLimit, JournalBytes: cfg.JournalBytes,
		FlushOnOverflow: cfg.FlushOnOverflow, NoAutoSweep: cfg.NoAutoSweep, Observer: cfg.Observer, Operator: cfg.Operator, Logger: cfg.Logger,
		Rules: make(map[string]*failover.Rule),
		Rule:  func(key string) *failover.Rule { return &c.policies.of(key).rule },
	}
	if (cfg.Username == "") != (cfg.Password == "") {
		cfg.warn("only one of %[1]sUSERNAME and %[1]sPASSWORD is set, so there is no login.", envPrefix)
		cfg.Username, cfg.Password = "", ""
	}
	var err error
	c.wanted, err = cfg.addRings(lifetime, &chain)
	if err = errors.Join(cfg.check(), err); err != nil {
		return chain, err
	}
	rdb := cfg.Redis
	if strings.TrimSpace(cfg.RedisURL) != "" {
		if rdb, err = cfg.openRedis(lifetime); err != nil {
			return chain, badSetting("REDIS_URL", "RedisURL", err)
		}
	}
	if rdb != nil {
		chain.Redis = &redistier.Config{Client: rdb, Borrowed: cfg.Redis != nil, Namespace: cfg.Namespace, Timeout: cfg.Timeout}
	}
	if c.policies, err = compilePolicies(*cfg, rdb); err != nil {
		if cfg.Redis == nil && rdb != nil {
			_ = rdb.Close() // it has not been used
		}
		return chain, err
	}
	if slices.ContainsFunc(c.policies, func(p *policy) bool { return p.rule.LocalTTL > 0 }) {
		chain.LocalBytes = cfg.LocalBytes
	}
	for _, p := range c.policies {
		chain.Rules[p.prefix], chain.NoBackupRule = &p.rule, chain.NoBackupRule || !p.rule.Backup
		if p.rule.Hedge > 0 && chain.Backup == nil {
			cfg.warn("policy %q: hedge has no effect without %sBACKUP.", p.name, envPrefix)
		}
	}
	return chain, nil
}

func (cfg *Config) openRedis(lifetime context.Context) (redis.UniversalClient, error) {
	if u, err := redistier.ParseURL(cfg.RedisURL); err == nil && len(u.Overridden) > 0 {
		cfg.warn("%sREDIS_URL: ignoring %s. Timeouts, retries, pools and the choice of server are set by twinring.", envPrefix, strings.Join(u.Overridden, ", "))
	}
	return redistier.Open(cfg.RedisURL, redistier.Options{
		Timeout: cfg.Timeout, TLS: cfg.RedisTLS, RenewTLS: cfg.redisTLSFiles.renewer(cfg.Logger, cfg.Timeout), Dial: cfg.Dial, Lifetime: lifetime,
	})
}
