package metrics_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
	"github.com/twinring/twinring/metrics"
)

func TestMain(m *testing.M) { os.Exit(testcluster.Main(m)) }

func start(t *testing.T) (*testcluster.Cluster, *client.Client) {
	t.Helper()
	cluster := testcluster.New(t, testcluster.Options{Masters: 1, Backups: 1})
	c, err := client.New(client.Config{
		Master: testcluster.Addrs(cluster.Master), Backup: testcluster.Addrs(cluster.Backup), Timeout: time.Second,
		Policies: []client.Policy{{Prefix: "user:", Name: "users"}}, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return cluster, c
}

func scrape(t *testing.T, c *client.Client) string {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(metrics.NewCollector(c)))
	page := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	require.Equal(t, http.StatusOK, page.Code, page.Body.String())
	return page.Body.String()
}

func TestAFailoverShowsInTheMetrics(t *testing.T) {
	cluster, c := start(t)
	series := testutil.CollectAndCount(metrics.NewCollector(c))

	require.NoError(t, c.Set(t.Context(), &memcache.Item{Key: "user:1", Value: []byte("a")}))
	for i := range 3 {
		_, err := c.Get(t.Context(), "other:"+strconv.Itoa(i))
		require.ErrorIs(t, err, memcache.ErrCacheMiss)
	}
	require.NoError(t, cluster.Master[0].Kill())
	_, err := c.Get(t.Context(), "user:1")
	require.NoError(t, err)
	require.NoError(t, c.Set(t.Context(), &memcache.Item{Key: "user:2", Value: []byte("b")}))

	page := scrape(t, c)
	for _, line := range []string{
		`twinring_hits_total{policy="users",source="backup"} 1`,
		`twinring_hits_total{policy="users",source="master"} 0`,
		`twinring_misses_total{policy="default"} 3`,
		`twinring_writes_total{policy="users"} 2`,
		`twinring_node_state{node="master-0",state="down",tier="master"} 1`,
		`twinring_node_state{node="master-0",state="up",tier="master"} 0`,
		`twinring_node_state{node="backup-0",state="up",tier="backup"} 1`,
		`twinring_node_pending_repairs{node="master-0",tier="master"} 1`,
		`twinring_node_missed_writes_total{node="master-0",tier="master"} 1`,
		`twinring_operation_duration_seconds_count{operation="get"} 4`,
		`twinring_operation_duration_seconds_bucket{operation="set",le="4.096"} 2`,
	} {
		assert.Contains(t, page, line+"\n")
	}
	assert.Equal(t, series, testutil.CollectAndCount(metrics.NewCollector(c)), "traffic adds no series")
}

func TestNamesAreConventionalAndCoverTheAlerts(t *testing.T) {
	_, c := start(t)
	problems, err := testutil.CollectAndLint(metrics.NewCollector(c))
	require.NoError(t, err)
	assert.Empty(t, problems)

	rules, err := os.ReadFile("alerts.yml")
	require.NoError(t, err)
	names, page := regexp.MustCompile(`twinring_\w+`).FindAllString(string(rules), -1), scrape(t, c)
	require.NotEmpty(t, names)
	for _, name := range names {
		assert.Contains(t, page, "# TYPE "+name+" ")
	}
}
