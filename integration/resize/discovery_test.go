package resize

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

const (
	serviceName     = "_memcached._tcp.cache.test."
	discoveryFailed = "discovery has failed, so the last list stands"
)

// A directory lists the master ring in DNS.
type directory struct {
	*testcluster.DNS
	queries atomic.Int64
}

func newDirectory(t *testing.T, ring nodes) *directory {
	d := &directory{DNS: testcluster.NewDNS(t)}
	d.SetA("node.cache.test", "127.0.0.1")
	d.list(ring)
	return d
}

func (d *directory) list(ring nodes) {
	var targets []string
	for _, node := range ring {
		targets = append(targets, "node.cache.test:"+strconv.Itoa(node.Port()))
	}
	d.SetSRV(serviceName, targets...)
}

func (d *directory) install(cfg *client.Config) {
	cfg.Master, cfg.Resolver = []string{"dnssrv+" + serviceName}, d.Resolver()
	dial := cfg.Resolver.Dial
	cfg.Resolver.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		d.queries.Add(1)
		return dial(ctx, network, addr)
	}
}

// byPort is the order that discovery gives.
func byPort(ring nodes) nodes {
	return slices.SortedFunc(slices.Values(ring), func(a, b *testcluster.Server) int { return a.Port() - b.Port() })
}

func TestSharedListsFollowAChangedAnswerByAMove(t *testing.T) {
	t.Parallel()
	r := rig.New(t, testcluster.Options{Masters: 3, Backups: 1, Redis: true})
	d := newDirectory(t, r.Master[:2])
	p := newPool(t, r, d.install)

	d.list(r.Master)
	await(t, "the switch", func() bool { return p.clients[0].Stats().Move.Epoch == 2 })
	p.wait()
	assertUses(t, p.clients[0], lists{master: byPort(r.Master), backup: r.Backup})
	p.assertServes(client.Master)
	p.assertPlaced(r.Master)
}

func TestAFailedOrEmptyAnswerKeepsTheList(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*directory){
		"failed": func(d *directory) { d.Fail(true) },
		"empty":  func(d *directory) { d.list(nil) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var log logbook
			r := rig.New(t, testcluster.Options{Masters: 2, Backups: 1, Redis: true})
			d := newDirectory(t, r.Master)
			p := newPool(t, r, d.install, log.install)
			wanted := p.clients[0].Admin().WantedLayout()

			spoil(d)
			await(t, "each client's warning", func() bool { return log.count(discoveryFailed) == len(p.clients) })
			assert.Equal(t, wanted, p.clients[0].Admin().WantedLayout())
			p.assertServes(client.Master)

			p.deploy(d.install) // these clients never get an answer, and have only the pool's lists
			assertUses(t, p.clients[0], lists{master: byPort(r.Master), backup: r.Backup})
			p.assertServes(client.Master)
		})
	}
}

func TestFixedListsWithRedisAreLookedUpOnce(t *testing.T) {
	t.Parallel()
	r := rig.New(t, testcluster.Options{Masters: 2, Redis: true})
	d, witnessed := newDirectory(t, r.Master[:1]), newDirectory(t, r.Master[:1])
	c := r.Client(quick, d.install)
	// A client without Redis shows when a lookup would have been made.
	witness := r.Client(quick, witnessed.install, withoutRedis)
	queries := d.queries.Load()

	d.list(r.Master)
	witnessed.list(r.Master)
	await(t, "the witness to follow", func() bool { return len(addrsOf(witness)) == 2 })
	assertUses(t, c, lists{master: r.Master[:1]})
	assert.Equal(t, queries, d.queries.Load())

	var log logbook
	assertUses(t, r.Client(quick, d.install, log.install), lists{master: byPort(r.Master)})
	await(t, "the warning", func() bool { return log.count("other clients use other lists") > 0 })
}

func TestFixedListsWithRedisNeedTheFirstAnswer(t *testing.T) {
	t.Parallel()
	r := rig.New(t, testcluster.Options{Redis: true})
	d, cfg := newDirectory(t, nil), r.Config()
	d.install(&cfg)
	for _, failing := range []bool{false, true} {
		d.Fail(failing)
		_, err := client.New(cfg)
		assert.ErrorContains(t, err, "TWINRING_MASTER")
		assert.ErrorContains(t, err, serviceName)
	}
}

func withoutRedis(cfg *client.Config) { cfg.RedisURL = "" }

func TestWithoutRedisAClientFollowsByItself(t *testing.T) {
	t.Parallel()
	r := rig.New(t, testcluster.Options{Masters: 3})
	d := newDirectory(t, r.Master[:2])
	c := r.Client(quick, d.install)

	d.list(r.Master[1:])
	want := testcluster.Addrs(byPort(r.Master[1:]))
	await(t, "the new list", func() bool {
		for i := range 10 {
			require.NoError(t, c.Set(t.Context(), item(keyN(i), "first")))
			if _, err := c.Get(t.Context(), keyN(i)); !errors.Is(err, memcache.ErrCacheMiss) { // it may have moved since
				require.NoError(t, err)
			}
		}
		return slices.Equal(addrsOf(c), want)
	})
	kill(t, r.Master[0])
	values := make(map[string]string)
	for i := 10; i < 100; i++ {
		values[keyN(i)] = "second"
		require.NoError(t, c.Set(t.Context(), item(keyN(i), "second")))
	}
	assertPlaced(t, r, c, r.Master[1:], values)
}

// This counts goroutines, so it is not parallel.
func TestCloseEndsDiscovery(t *testing.T) {
	r := rig.New(t, testcluster.Options{Masters: 1, Redis: true})
	d := newDirectory(t, r.Master)
	for _, mode := range []func(*client.Config){shared, withoutRedis} {
		before := goleak.IgnoreCurrent()
		c := r.Client(quick, d.install, mode)
		require.NoError(t, c.Set(t.Context(), item("k", "v")))
		require.NoError(t, c.Close())
		goleak.VerifyNone(t, before)
	}
}
