package infra

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

func open(t *testing.T, cfg client.Config) *client.Client {
	t.Helper()
	cfg.Timeout, cfg.Logger = timeout, slog.New(slog.NewTextHandler(t.Output(), nil))
	c, err := client.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func secured(servers *testcluster.TLSCluster, settings *tls.Config) client.Config {
	cfg := client.Config{
		Master: testcluster.Addrs(servers.Master), Backup: testcluster.Addrs(servers.Backup),
		RedisURL: "redis://" + servers.Redis.Addr(), TLS: settings, RedisTLS: settings,
	}
	if settings != nil {
		cfg.RedisURL = "rediss://" + servers.Redis.Addr()
	}
	return cfg
}

func TestTLSFromCode(t *testing.T) {
	t.Parallel()
	servers := testcluster.NewTLS(t, rig.Single(), testcluster.RequireClientCert)
	settings := servers.ClientConfig()
	settings.ServerName = ""
	c := open(t, secured(servers, settings))
	awaitAllUp(t, c)

	large := strings.Repeat("many TLS records ", 30_000)
	set(t, c, "large", large)
	require.NoError(t, servers.Master[0].Restart())
	got, err := c.Get(t.Context(), "large")
	require.NoError(t, err)
	assert.Len(t, got.Value, len(large))

	requireEveryTierServes(t, c, servers.Cluster)
	assert.Empty(t, settings.ServerName, "the caller's settings are left alone")
}

func TestTLSFromTheEnvironment(t *testing.T) {
	servers := testcluster.NewTLS(t, rig.Single(), testcluster.RequireClientCert)
	for _, setting := range servers.Env() {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
	t.Setenv("TWINRING_REDIS_URL", fmt.Sprint("rediss://", servers.Redis.Addr()))
	for _, prefix := range []string{"TWINRING_TLS_", "TWINRING_REDIS_TLS_"} {
		t.Setenv(prefix+"CA", servers.CAFile)
		t.Setenv(prefix+"CERT", servers.CertFile)
		t.Setenv(prefix+"KEY", servers.KeyFile)
		t.Setenv(prefix+"SERVER_NAME", "localhost")
	}
	cfg, err := client.ConfigFromEnv()
	require.NoError(t, err)

	requireEveryTierServes(t, open(t, cfg), servers.Cluster)
}

func TestTLSMistakesKeepTheServersOutAndSayWhy(t *testing.T) {
	t.Parallel()
	servers := testcluster.NewTLS(t, rig.Single(), testcluster.RequireClientCert)
	with := func(change func(*tls.Config)) *tls.Config {
		settings := servers.ClientConfig()
		change(settings)
		return settings
	}
	for name, mistake := range map[string]struct {
		settings *tls.Config
		cause    string
	}{
		"unknown CA":   {with(func(s *tls.Config) { s.RootCAs = nil }), "certificate"},
		"another name": {with(func(s *tls.Config) { s.ServerName = "other.test" }), "not other.test"},
		// The server hangs up, and its alert may be lost.
		"no client certificate": {with(func(s *tls.Config) { s.Certificates = nil }), "certificate required|reset|broken pipe|EOF"},
		"no TLS":                {nil, "."},
	} {
		t.Run(name, func(t *testing.T) {
			c := open(t, secured(servers, mistake.settings))
			_, err := c.Get(t.Context(), "k")
			require.ErrorIs(t, err, client.ErrUnavailable)
			// A handshake can outlast the call, as when it first loads the system's CAs. A probe then finds the cause.
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				for _, status := range c.Stats().Nodes {
					assert.Equal(t, client.Down, status.State)
					assert.Regexp(t, mistake.cause, status.Cause)
				}
			}, patience, poll)
		})
	}
}

func TestMixedPipelinesUnderTLSStallNoConnection(t *testing.T) {
	t.Parallel()
	var longestWrite atomic.Int64
	r := rig.NewSecured(t, testcluster.Options{Masters: 1}, testcluster.Security{TLS: true})
	c := r.Client(func(cfg *client.Config) { cfg.Timeout = 4 * timeout }, watchingWrites(func(record []byte) {
		if size := int64(len(record)); size > longestWrite.Load() {
			longestWrite.Store(size)
		}
	}))
	var callers sync.WaitGroup
	for i := range 64 {
		callers.Go(func() {
			for round := 0; round < 20 && !t.Failed(); round++ {
				assert.NoError(t, c.Set(t.Context(), &memcache.Item{Key: fmt.Sprint("k", i), Value: make([]byte, 100+rand.IntN(20<<10))}))
			}
		})
	}
	callers.Wait()
	_, err := c.GetMulti(t.Context(), longKeys(2000, 60))
	require.NoError(t, err)
	assert.InDelta(t, 8<<10, longestWrite.Load(), 64, "a longer record can stall any version, though rarely")
}

// The servers of the second cluster stand for the first ones after a restart with a new CA.
func TestCertificatesThatAreRenewedOnDiskAreUsed(t *testing.T) {
	old, renewed := testcluster.NewTLS(t, rig.Single(), testcluster.RequireClientCert), testcluster.NewTLS(t, rig.Single(), testcluster.RequireClientCert)
	dir := t.TempDir()
	install := func(files map[string]string) {
		for name, from := range files {
			text, err := os.ReadFile(from)
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
			t.Setenv("TWINRING_TLS_"+name, filepath.Join(dir, name))
			t.Setenv("TWINRING_REDIS_TLS_"+name, filepath.Join(dir, name))
		}
	}
	install(map[string]string{"CA": old.CAFile, "CERT": old.CertFile, "KEY": old.KeyFile})
	for _, setting := range old.Env() {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
	cfg, err := client.ConfigFromEnv()
	require.NoError(t, err)
	var restarted atomic.Bool
	cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if restarted.Load() {
			addr = renewed.Servers()[slices.Index(testcluster.Addrs(old.Servers()), addr)].Addr()
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	c := open(t, cfg)

	install(map[string]string{"CERT": renewed.CertFile})
	_, _, err = c.Admin().ServerStats(t.Context(), "master-0")
	require.NoError(t, err, "half a renewal leaves the old pair in use")

	install(map[string]string{"CA": renewed.CAFile, "KEY": renewed.KeyFile})
	restarted.Store(true)
	kill(t, old.Servers()...)
	_ = c.Ping(t.Context()) // which finds the old connections dead
	requireEveryTierServes(t, c, renewed.Cluster)
}
