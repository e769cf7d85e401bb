package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/testcluster"
)

func TestMain(m *testing.M) { os.Exit(testcluster.Main(m)) }

// newSite has a deadline that a busy machine can meet.
func newSite(t *testing.T) site {
	db, err := openDatabase(t.Context(), t.TempDir(), 1000)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return site{db: db, users: 1000, deadline: 20 * time.Second}
}

func TestTwiceTheAllowedLoad(t *testing.T) {
	const seconds = 2
	plain, twinring, err := newSite(t).compare(t.Context(), testcluster.New(t, testcluster.Standard()), seconds*time.Second)
	require.NoError(t, err)
	t.Logf("cache-aside %+v, twinring %+v", plain, twinring)
	assert.Greater(t, plain.peakQueries, allowedQueries, "the replay is no overload")
	assert.LessOrEqual(t, twinring.peakQueries, allowedQueries)
	assert.Equal(t, seconds*pagesPerSecond, twinring.whole+twinring.withFallback)
	assert.Positive(t, twinring.whole)
}

func TestAPageIsAssembledFromCachedFragments(t *testing.T) {
	s, cfg := newSite(t), configFor(testcluster.New(t, testcluster.Standard()))
	cfg.Timeout = time.Second
	cached, c, err := protected(t.Context(), cfg, s)
	require.NoError(t, err)
	defer c.Close()
	server := httptest.NewServer(s.handler(cached))
	defer server.Close()

	for _, step := range []struct {
		path, text      string
		status, queries int
	}{
		{"/users/3", "<main>Hello from User 3 / Good morning</main>", http.StatusOK, 3},
		{"/users/3", "<h1>User 3, followed by 0</h1>", http.StatusOK, 0},
		{"/users/4", "Latest: User 999: Good morning", http.StatusOK, 2},
		{"/users/123456", "no such user", http.StatusNotFound, 0},
		{"/users/x", "a number", http.StatusBadRequest, 0},
	} {
		status, body := visit(server, step.path)
		assert.Equal(t, step.status, status, step.path)
		assert.Contains(t, body, step.text)
		assert.Equal(t, step.queries, s.db.takePeak(), step.path)
	}
}
