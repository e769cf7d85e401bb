package main

import (
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/client"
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

func (p *pool) hasOneTier() bool {
	return !slices.ContainsFunc(p.nodes(), func(n nodeReport) bool { return n.Tier != client.Master })
}
