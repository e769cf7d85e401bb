package infra

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

// names stands in for DNS. It knows no names but those it was given.
type names struct{ addrs sync.Map }

func (n *names) point(name string, s *testcluster.Server) { n.addrs.Store(name, s.Addr()) }

func (n *names) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(addr)
	target, ok := n.addrs.Load(host)
	if !ok {
		return nil, &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
	}
	return (&net.Dialer{}).DialContext(ctx, network, fmt.Sprint(target))
}

// named starts two masters, a backup and Redis, to be reached by name only.
func named(t *testing.T) (*rig.Rig, *names, client.Config) {
	t.Helper()
	r, dns := rig.New(t, testcluster.Options{Masters: 2, Backups: 1, Redis: true}), &names{}
	dns.point("m0.test", r.Master[0])
	dns.point("m1.test", r.Master[1])
	dns.point("b0.test", r.Backup[0])
	dns.point("redis.test", r.Redis)
	return r, dns, client.Config{Master: []string{"m0.test", "m1.test"}, Backup: []string{"b0.test"}, RedisURL: "redis://redis.test", Dial: dns.dial}
}

func setMany(t *testing.T, c *client.Client, value string) (keys []string) {
	t.Helper()
	for i := range 40 {
		keys = append(keys, fmt.Sprint("key:", i))
		set(t, c, keys[i], value)
	}
	return keys
}

func held(t *testing.T, r *rig.Rig, s *testcluster.Server, keys []string) (found []string) {
	t.Helper()
	items, err := r.Plain(s).GetMulti(keys)
	require.NoError(t, err)
	for key := range items {
		found = append(found, key)
	}
	return found
}

func TestACustomDialerCarriesEveryTier(t *testing.T) {
	t.Parallel()
	r, _, cfg := named(t)
	requireEveryTierServes(t, open(t, cfg), r.Cluster)
}

func TestANameThatMovesIsFollowed(t *testing.T) {
	t.Parallel()
	for name, oldDies := range map[string]bool{"the old server is dead": true, "the old server lives on": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, dns, cfg := named(t)
			a := open(t, cfg)
			awaitAllUp(t, a)
			keys := setMany(t, a, "before")
			onOld := held(t, r, r.Master[0], keys)
			require.NotEmpty(t, onOld)

			moved := testcluster.NewMemcachedAt(t, "127.0.0.2", 0)
			dns.point("m0.test", moved)
			if oldDies {
				kill(t, r.Master[0])
			}

			require.Eventually(t, func() bool {
				_ = a.Set(t.Context(), &memcache.Item{Key: onOld[0], Value: []byte("probe")})
				return len(held(t, r, moved, onOld[:1])) == 1
			}, patience, 5*poll, "the client never reached the name's new address")
			z := open(t, cfg)
			awaitAllUp(t, a)
			awaitAllUp(t, z)
			setMany(t, a, "after")
			assert.ElementsMatch(t, onOld, held(t, r, moved, keys))
			for _, key := range keys {
				requireValue(t, z, key, "after", client.Master)
			}
		})
	}
}

func TestANameThatDoesNotResolveAtStart(t *testing.T) {
	t.Parallel()
	r, dns, cfg := named(t)
	dns.addrs.Delete("m0.test")
	c := open(t, cfg)
	rig.AwaitState(t, c, "master-0", client.Down)
	assert.Contains(t, node(c, "master-0").Cause, "no such host")

	keys := setMany(t, c, "v")
	onSecond := held(t, r, r.Master[1], keys)
	require.NotEmpty(t, onSecond)
	requireValue(t, c, onSecond[0], "v", client.Master)

	dns.point("m0.test", r.Master[0])
	awaitAllUp(t, c)
	for _, key := range keys {
		requireValue(t, c, key, "v", client.Master)
	}
	assert.Len(t, held(t, r, r.Master[0], keys), len(keys)-len(onSecond), "no key moved to the other node meanwhile")
}

func TestUnixSockets(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "sock") //nolint:usetesting // t.TempDir can be too long for a socket's path
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "redis")
	testcluster.New(t, testcluster.Options{Redis: true, RedisArgs: []string{"--unixsocket", socket}})
	master, backup := testcluster.NewUnixMemcached(t), testcluster.NewUnixMemcached(t)

	c := open(t, client.Config{Master: []string{master.Addr()}, Backup: []string{backup.Addr()}, RedisURL: "unix://" + socket + "?db=1"})

	requireEveryTierServes(t, c, &testcluster.Cluster{Master: []*testcluster.Server{master}, Backup: []*testcluster.Server{backup}})
}

func TestIPv6(t *testing.T) {
	t.Parallel()
	listener, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "[::1]:0")
	if err != nil {
		t.Skip("loopback has no IPv6 address")
	}
	require.NoError(t, listener.Close())
	opts := rig.Single()
	opts.MemcachedArgs, opts.RedisArgs = []string{"-l", "::1"}, []string{"--bind", "127.0.0.1", "::1"}
	servers := testcluster.New(t, opts)
	at := func(s *testcluster.Server) string { return fmt.Sprint("[::1]:", s.Port()) }

	c := open(t, client.Config{Master: []string{at(servers.Master[0])}, Backup: []string{at(servers.Backup[0])}, RedisURL: "redis://" + at(servers.Redis)})

	requireEveryTierServes(t, c, servers)
}

// byTenant sends keys that start with a digit to that server, and knows no others.
type byTenant []*testcluster.Server

func (s byTenant) PickServer(key string) (net.Addr, error) {
	if tenant := int(key[0] - '0'); tenant < len(s) {
		return net.ResolveTCPAddr("tcp", s[tenant].Addr())
	}
	return nil, memcache.ErrNoServers
}

func (s byTenant) Each(visit func(net.Addr) error) error {
	var list memcache.ServerList
	if err := list.SetServers(testcluster.Addrs(s)...); err != nil {
		return err
	}
	return list.Each(visit)
}

func TestACallersOwnSelectors(t *testing.T) {
	t.Parallel()
	r := rig.New(t, testcluster.Standard())
	c := open(t, client.Config{MasterSelector: byTenant(r.Master), BackupSelector: byTenant(r.Backup), RedisURL: r.Config().RedisURL})
	awaitAllUp(t, c)
	keys := []string{"0:a", "0:b", "1:a", "1:b"}
	for _, key := range keys {
		set(t, c, key, "v")
	}
	for i := range 2 {
		assert.ElementsMatch(t, keys[2*i:2*i+2], held(t, r, r.Master[i], keys))
		assert.ElementsMatch(t, keys[2*i:2*i+2], held(t, r, r.Backup[i], keys))
	}
	assert.Error(t, c.Set(t.Context(), &memcache.Item{Key: "homeless"}))

	kill(t, r.Master[1])

	requireValue(t, c, "0:a", "v", client.Master)
	requireValue(t, c, "1:a", "v", client.Backup)
}

func TestKetamaPlacementAgreesWithARealTwemproxy(t *testing.T) {
	t.Parallel()
	r := rig.New(t, testcluster.Options{Masters: 3, Backups: 2})
	proxy := r.Plain(testcluster.NewTwemproxy(t, r.Master))
	c := r.Client(patient, func(cfg *client.Config) { cfg.Placement = "twemproxy" })
	awaitAllUp(t, c)

	keys := setMany(t, c, "v")

	items, err := proxy.GetMulti(keys)
	require.NoError(t, err)
	assert.Len(t, items, len(keys))
	kill(t, r.Master...)
	for _, key := range keys {
		requireValue(t, c, key, "v", client.Backup)
	}
}
