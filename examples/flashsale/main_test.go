package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/testcluster"
)

const patience = 30 * time.Second

type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) find(pattern string) []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return regexp.MustCompile(pattern).FindAllString(o.text.String(), -1)
}

func (o *output) await(t *testing.T, pattern string, n int) []string {
	t.Helper()
	require.Eventually(t, func() bool { return len(o.find(pattern)) == n }, patience, 5*time.Millisecond, pattern)
	return o.find(pattern)
}

func request(t *testing.T, method, url string, visitor int) []byte {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	require.NoError(t, err)
	req.Header.Set("Cookie", fmt.Sprint("visitor=", visitor))
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	require.Equal(t, http.StatusOK, resp.StatusCode)
	assert.Contains(t, resp.Header.Get("Cache-Control"), "no-store")
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return body
}

func ask(t *testing.T, method, url string, visitor int) (s status) {
	t.Helper()
	require.NoError(t, json.Unmarshal(request(t, method, url, visitor), &s))
	return s
}

func TestSale(t *testing.T) {
	const crowd = 60
	addr := testcluster.New(t, testcluster.Options{Redis: true}).Redis.Addr()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	out, ended := new(output), make(chan error, 1)
	go func() {
		ended <- run(ctx, settings{redisURL: "redis://" + addr, units: 10, clicks: 400, drawAfter: 5 * time.Second}, out)
	}()
	urls := out.await(t, `http://\S+`, servers)
	assert.InDelta(t, 0.9, ask(t, http.MethodGet, urls[0]+"/status", 0).BlockRate, 1e-9)

	states := map[string]int{}
	for visitor := range crowd {
		states[ask(t, http.MethodPost, urls[visitor%servers]+"/enter", visitor).State]++
	}
	assert.Equal(t, map[string]int{"entered": 20, "closed": 40}, states)
	assert.Contains(t, string(request(t, http.MethodGet, urls[0], 0)), "Enter the draw")

	out.await(t, `candidates=20 sold=10`, servers)
	assert.Len(t, out.find(`granted`), 10)
	clear(states)
	for visitor := range crowd {
		state := ask(t, http.MethodGet, urls[0]+"/status", visitor).State
		assert.Equal(t, state, ask(t, http.MethodPost, urls[1]+"/enter", visitor).State, "the servers disagree")
		states[state]++
	}
	assert.Equal(t, map[string]int{"won": 10, "lost": 10, "over": 40}, states)

	stop()
	require.NoError(t, <-ended)
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	defer rdb.Close()
	keys, err := rdb.Keys(t.Context(), "*").Result()
	require.NoError(t, err)
	assert.Empty(t, keys)
}

func TestBadSettings(t *testing.T) {
	require.ErrorContains(t, run(t.Context(), settings{}, io.Discard), "must be above 0")
	err := run(t.Context(), settings{redisURL: "redis://:hunter2@[", units: 1, clicks: 1, drawAfter: time.Second}, io.Discard)
	require.EqualError(t, err, "-redis must look like redis://host:port")
}
