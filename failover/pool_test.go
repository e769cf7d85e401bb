package failover

import (
	"log/slog"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/fake"
	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/internal/simnet"
	"github.com/twinring/twinring/ring"
)

const timeout = 200 * time.Millisecond

func TestMain(m *testing.M) {
	logging.Disable()
	m.Run()
}

// servers are one in-memory server for each tier.
type servers struct {
	t                     *testing.T
	network               *simnet.Network
	master, backup, redis *simnet.Host
	clients               int
}

// onServers runs test on virtual time.
func onServers(t *testing.T, test func(t *testing.T, s *servers)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &servers{t: t, network: simnet.New(1)}
		t.Cleanup(s.network.Close)
		s.master = s.network.AddHost("master", "127.0.0.1:1", fake.NewMemcached())
		s.backup = s.network.AddHost("backup", "127.0.0.1:2", fake.NewMemcached())
		s.redis = s.network.AddHost("redis", "127.0.0.1:3", fake.NewRedis())
		test(t, s)
	})
}

// config is for a new process, which replays nothing unasked.
func (s *servers) config() Config {
	s.clients++
	dial := s.network.AddMachine().Start("client" + strconv.Itoa(s.clients)).Dial
	ringOf := func(name string, host *simnet.Host) *ring.Config {
		return &ring.Config{
			Name: name, Addresses: []ring.Address{{Network: "tcp", Addr: host.Addr()}},
			Pick: func(string) int { return 0 }, Timeout: timeout, Dial: dial,
		}
	}
	rdb, err := redistier.Open(s.redis.Addr(), redistier.Options{Timeout: timeout, Dial: dial})
	require.NoError(s.t, err)
	rule := &Rule{Backup: true, Redis: true, RedisTTL: time.Hour}
	return Config{
		Master: *ringOf("master", s.master), Backup: ringOf("backup", s.backup),
		Redis:   &redistier.Config{Client: rdb, Namespace: "test", Timeout: timeout},
		Rule:    func(string) *Rule { return rule },
		Timeout: timeout, WarmFor: time.Minute, JournalLimit: 100, Observer: true, Logger: slog.New(slog.DiscardHandler),
	}
}

func (s *servers) chain(cfg Config) *Chain {
	c := New(cfg)
	s.t.Cleanup(func() { assert.NoError(s.t, c.Close()) })
	return c
}

// replayingChain is for a test in which the journal is worked off in the background.
func (s *servers) replayingChain() *Chain {
	cfg := s.config()
	cfg.Observer = false
	return s.chain(cfg)
}

// pool returns one that has been surveyed, and has nothing running in the background.
func (s *servers) pool() *pool {
	p := newPool(s.config())
	s.t.Cleanup(func() { assert.NoError(s.t, p.close()) })
	newSurveyor(p).survey(s.t.Context())
	return p
}

func routeOf(t *testing.T, p *pool) *route {
	t.Helper()
	rt, err := p.route("k")
	require.NoError(t, err)
	return &rt
}

func itemOf(key, value string) *memcache.Item { return &memcache.Item{Key: key, Value: []byte(value)} }

// give stores one value in each replica, and nothing for "".
func give(t *testing.T, rt *route, values ...string) {
	t.Helper()
	for i, value := range values {
		if value != "" {
			require.NoError(t, rt.homes[i].write(rt.changeTo(itemOf(rt.key, value), time.Now()), func() {}).err)
		}
	}
}

func valuesOf(t *testing.T, rt *route) (values []string) {
	t.Helper()
	for _, m := range rt.replicas() {
		held, err := m.inspect(rt.key)
		require.NoError(t, err)
		values = append(values, string(held.Value))
	}
	return values
}
