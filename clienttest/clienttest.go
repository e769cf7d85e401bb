// Package clienttest gives tests a real twinring client on servers in memory:
//
//	c, pool := clienttest.New(t)
//	pool.Master[0].Kill()
//
// It needs no installed program and opens no socket, so it also works inside
// [testing/synctest], where expiries and timeouts take no real time. The servers answer as
// memcached 1.6 and Redis 7 do, to the commands that twinring sends. They never run out of memory.
package clienttest

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/fake"
	"github.com/twinring/twinring/internal/simnet"
)

// An Option changes a client's settings. Those that say where the servers are and how to reach them stay the pool's.
type Option = func(*client.Config)

// New returns a client, which logs to the test, and its pool. Both are closed when the test ends.
func New(t testing.TB, options ...Option) (*client.Client, *Pool) {
	t.Helper()
	p := NewPool()
	p.logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	t.Cleanup(func() {
		if err := p.Close(); err != nil {
			t.Error(err)
		}
	})
	c, err := p.Client(options...)
	if err != nil {
		t.Fatal(err)
	}
	return c, p
}

// A Pool is two masters, two backups and Redis. It is safe for concurrent use.
type Pool struct {
	Master, Backup Ring
	Redis          *Node

	network *simnet.Network
	machine *simnet.Machine
	logger  *slog.Logger

	mu      sync.Mutex
	clients []*client.Client
	closed  bool
}

// NewPool is for code that has no test, such as an example. Its clients log nothing, and the caller must Close it.
func NewPool() *Pool {
	p := &Pool{network: simnet.New(1), logger: slog.New(slog.DiscardHandler)}
	p.network.StopTracing()
	nodes := 0
	add := func(name string, server simnet.Server) *Node {
		nodes++
		return &Node{pool: p, name: name, host: p.network.AddHost(name, fmt.Sprint("127.0.0.1:", nodes), server)}
	}
	for i := range 2 {
		p.Master = append(p.Master, add(fmt.Sprint("master-", i), fake.NewMemcached()))
		p.Backup = append(p.Backup, add(fmt.Sprint("backup-", i), fake.NewMemcached()))
	}
	p.Redis = add("redis", fake.NewRedis())
	p.machine = p.network.AddMachine()
	return p
}

// Client starts one more, as another process of the service would. It is closed with the pool.
func (p *Pool) Client(options ...Option) (*client.Client, error) {
	var cfg client.Config
	for _, option := range options {
		option(&cfg)
	}
	if cfg.Logger == nil {
		cfg.Logger = p.logger
	}
	cfg.Master, cfg.Backup, cfg.RedisURL = p.Master.addrs(), p.Backup.addrs(), "redis://"+p.Redis.host.Addr()
	cfg.MasterSelector, cfg.BackupSelector, cfg.Redis, cfg.TLS, cfg.RedisTLS = nil, nil, nil, nil, nil
	cfg.Dial = p.machine.Start("client").Dial
	c, err := client.New(cfg)
	if err == nil && !p.adopt(c) {
		return nil, errors.Join(errors.New("clienttest: the pool is closed"), c.Close())
	}
	return c, err
}

func (p *Pool) adopt(c *client.Client) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clients = append(p.clients, c)
	return !p.closed
}

// Homes returns the nodes that c keeps key on, in the order that it reads them. A key that is not valid has none.
func (p *Pool) Homes(c *client.Client, key string) (homes []*Node) {
	names, _ := c.Admin().Homes(key)
	for _, n := range slices.Concat(p.Master, p.Backup, Ring{p.Redis}) {
		if slices.Contains(names, n.name) {
			homes = append(homes, n)
		}
	}
	return homes
}

// Close closes the clients, and then stops the servers.
func (p *Pool) Close() (err error) {
	p.mu.Lock()
	clients := p.clients
	p.clients, p.closed = nil, true
	p.mu.Unlock()
	for _, c := range clients {
		err = errors.Join(err, c.Close())
	}
	p.network.Close()
	return err
}
