package sim

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/internal/fake"
	"github.com/twinring/twinring/internal/simnet"
)

// redirect has a client reach another process under a node's name, while moved is set.
func (p *pool) redirect(n history.Node, to *simnet.Host, moved *atomic.Bool) func(*client.Config) {
	return func(cfg *client.Config) {
		dial := cfg.Dial
		cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if addr == p.hosts[n].Addr() && moved.Load() {
				addr = to.Addr()
			}
			return dial(ctx, network, addr)
		}
	}
}

// The race on recentCopies.
func TestACopyFromAProcessThatTheNameHasLeftIsTakenBack(t *testing.T) {
	for name, lag := range map[string]time.Duration{"the copier follows the name soon": 2 * timeout, "the copier follows it late": 5 * bound} {
		t.Run(name, func(t *testing.T) {
			scripted(t, shape{}, func(t *testing.T, p *pool) {
				next := fake.NewMemcached()
				spare := p.net.AddHost("spare", "127.0.0.1:2000", next)
				var moved [2]atomic.Bool
				a, z := p.client(p.redirect(master, spare, &moved[0])), p.client(p.redirect(master, spare, &moved[1]), withoutSweeps)
				a.set("old")
				p.awaitCalm()
				inspecting, inspect := a.hold(backup, "mg "+key)
				p.restart(backup)
				p.await(inspecting)

				moved[1].Store(true)
				z.link(master).Reset()
				time.Sleep(timeout / 10)
				z.remove()
				inspect()
				time.Sleep(lag)
				assert.Contains(t, p.net.Trace(key), "backup-0 add "+key)

				moved[0].Store(true)
				a.link(master).Reset()
				p.memcached[master] = next
				_ = a.Cache.Ping(t.Context())
				time.Sleep(patience)
				p.assertEverywhere("")
			})
		})
	}
}
