package main

import (
	"log/slog"
	"sync"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

// clients are those of the services' present deploy. The traffic holds the read lock for each call.
type clients struct {
	sync.RWMutex
	ours  *client.Client
	plain *memcache.Client
}

// deploy gives both services new clients, whose master rings leave out the first few nodes.
func (d *demo) deploy(leftOut int) error {
	ours, err := client.New(client.Config{
		Master: d.ourServers.masters()[leftOut:], Backup: testcluster.Addrs(d.ourServers.Backup), RedisURL: "redis://" + d.ourServers.Redis.Addr(),
		Membership: client.SharedMembership, MoveAfter: d.pace, Policies: []client.Policy{{Hedge: d.timeout / 10}},
		Timeout: d.timeout, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	plain := memcache.New(d.plainServers.masters()[leftOut:]...)
	plain.MaxIdleConns = callers
	d.clients.replace(ours, plain)
	return nil
}

// replace closes the earlier clients once their calls have ended.
func (c *clients) replace(ours *client.Client, plain *memcache.Client) {
	c.Lock()
	c.ours, c.plain, ours, plain = ours, plain, c.ours, c.plain
	c.Unlock()
	if ours != nil {
		_, _ = ours.Close(), plain.Close() // neither has anything more to tell
	}
}
