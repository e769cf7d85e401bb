package main

import (
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/testcluster"
)

func TestMain(m *testing.M) { os.Exit(testcluster.Main(m)) }

// start runs the service, and returns a function that gives a request's status, X-Cache and body.
func start(t *testing.T, cluster *testcluster.Cluster) func(method, path, body string) string {
	t.Helper()
	for _, setting := range append(cluster.Env(), "TWINRING_TIMEOUT=1s") {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ended := make(chan error, 1)
	go func() { ended <- run(t.Context(), l) }()
	t.Cleanup(func() { assert.NoError(t, <-ended) })

	browser := &http.Client{Timeout: 30 * time.Second}
	return func(method, path, body string) string {
		req, err := http.NewRequestWithContext(t.Context(), method, "http://"+l.Addr().String()+path, strings.NewReader(body))
		require.NoError(t, err)
		resp, err := browser.Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		text, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return strings.Join(strings.Fields(resp.Status[:4]+resp.Header.Get("X-Cache")+" "+string(text)), " ")
	}
}

func TestServesThroughAMasterOutage(t *testing.T) {
	cluster := testcluster.New(t, testcluster.Standard())
	call := start(t, cluster)
	assert.Equal(t, "200 miss Kettle", call("GET", "/products/1", ""))
	assert.Equal(t, "200 hit Kettle", call("GET", "/products/1", ""))
	assert.Equal(t, "200 1", call("POST", "/products/1/likes", ""))

	for _, node := range cluster.Master {
		require.NoError(t, node.Kill())
	}
	assert.Equal(t, "200 hit Kettle", call("GET", "/products/1", ""))
	assert.Equal(t, "200 2", call("POST", "/products/1/likes", ""))
	assert.Equal(t, "200", call("PUT", "/products/1", "Blue kettle"))
	assert.Equal(t, "200 miss Blue kettle", call("GET", "/products/1", ""))

	for _, node := range cluster.Master {
		require.NoError(t, node.Restart())
	}
	assert.Equal(t, "200 hit Blue kettle", call("GET", "/products/1", ""))
	assert.Equal(t, "200 3", call("POST", "/products/1/likes", ""))
}

func TestRefusesBadRequests(t *testing.T) {
	call := start(t, testcluster.New(t, testcluster.Options{Masters: 1}))
	assert.Equal(t, "404 the products are 1 and 2", call("GET", "/products/a%20b", ""))
	assert.Contains(t, call("PUT", "/products/1", strings.Repeat("x", maxNameBytes+1)), "400 send a name")
	assert.Equal(t, "200 miss Kettle", call("GET", "/products/1", ""))
}
