package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/internal/placement"
	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/ring"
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
	err := errors.Join(cfg.check(), cfg.addRings(&chain))
	if err != nil {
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

func (cfg *Config) addRings(chain *failover.Config) error {
	if !slices.Contains(placement.Schemes(), cfg.Placement) {
		return badSetting("PLACEMENT", "Placement", fmt.Errorf("use one of %s", strings.Join(placement.Schemes(), ", ")))
	}
	master, masterLayout, err := cfg.ring("master", cfg.Master, cfg.MasterSelector)
	if err == nil && len(master.Addresses) == 0 {
		err = errors.New("is required: list the master ring's nodes, as in cache1:11211,cache2:11211")
	}
	if err != nil {
		return badSetting("MASTER", "Master", err)
	}
	backup, backupLayout, err := cfg.ring("backup", cfg.Backup, cfg.BackupSelector)
	for _, address := range backup.Addresses {
		if slices.ContainsFunc(master.Addresses, func(other ring.Address) bool { return strings.EqualFold(address.Addr, other.Addr) }) {
			err = fmt.Errorf("%q is also in the master ring; the rings may share no node", address.Addr)
		}
	}
	if err != nil {
		return badSetting("BACKUP", "Backup", err)
	}
	chain.Master, chain.Layout = master, fmt.Sprintf("placement=%s master=%s backup=%s", cfg.Placement, masterLayout, backupLayout)
	if len(backup.Addresses) > 0 {
		chain.Backup = &backup
	}
	return nil
}

// ring describes one ring, to the chain and in words.
func (cfg *Config) ring(name string, list []string, selector memcache.ServerSelector) (r ring.Config, layout string, err error) {
	r = ring.Config{Name: name, Timeout: cfg.Timeout, Dial: cfg.Dial, TLS: cfg.TLS, RenewTLS: cfg.tlsFiles.renewer(cfg.Logger, cfg.Timeout), Username: cfg.Username, Password: cfg.Password}
	if cfg.usualDial {
		r.Dial = ring.DialInOrder(net.DefaultResolver)
	}
	servers, notes, err := placement.ReadServers(strings.Join(list, ","))
	for _, note := range notes {
		cfg.warn("%s%s: %s", envPrefix, strings.ToUpper(name), note)
	}
	switch {
	case err != nil:
	case selector != nil && len(servers) > 0:
		err = errors.New("cannot be set together with a selector")
	case selector != nil:
		servers, r.Pick, err = fromSelector(selector)
	case len(servers) > 0:
		r.Pick, err = placement.New(cfg.Placement, servers, resolve)
	}
	var words []string
	for _, s := range servers {
		r.Addresses = append(r.Addresses, ring.Address{Network: s.Network, Addr: s.Addr})
		word := strings.TrimPrefix(s.Name+"="+s.Addr, "=")
		if s.Weight > 1 {
			word += fmt.Sprintf(":%d", s.Weight)
		}
		words = append(words, word)
	}
	return r, strings.Join(words, ","), err
}

func fromSelector(selector memcache.ServerSelector) (servers []placement.Server, pick func(string) int, err error) {
	positions := make(map[string]int)
	err = selector.Each(func(addr net.Addr) error {
		positions[addr.String()] = len(servers)
		servers = append(servers, placement.Server{Network: addr.Network(), Addr: addr.String()})
		return nil
	})
	return servers, func(key string) int {
		if addr, err := selector.PickServer(key); err == nil && addr != nil {
			if position, ok := positions[addr.String()]; ok {
				return position
			}
		}
		return -1
	}, err
}

// resolve serves spymemcached's placement, which hashes each node's IP address.
func resolve(host string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	ips, err := net.DefaultResolver.LookupIP(ctx, "ip", host)
	if err != nil {
		return "", err
	}
	// Java prefers IPv4.
	return ips[max(slices.IndexFunc(ips, func(ip net.IP) bool { return ip.To4() != nil }), 0)].String(), nil
}
