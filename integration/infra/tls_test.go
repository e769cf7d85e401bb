package infra

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"strings"
	"testing"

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
			for _, status := range c.Stats().Nodes {
				assert.Equal(t, client.Down, status.State)
				assert.Regexp(t, mistake.cause, status.Cause)
			}
		})
	}
}
