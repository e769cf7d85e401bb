package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

// pagesPerSecond asks for twice the allowed queries, as a cold page costs two.
const pagesPerSecond = allowedQueries

// An outcome is how one replay went.
type outcome struct {
	peakQueries              int
	whole, withFallback, bad int
	p99                      time.Duration
}

// compare replays the same peak on an empty cache, without twinring and with it.
func (s site) compare(ctx context.Context, cluster *testcluster.Cluster, length time.Duration) (plain, twinring outcome, err error) {
	mc := memcache.New(testcluster.Addrs(cluster.Master)...)
	mc.MaxIdleConns = 64
	defer mc.Close()
	plain = s.replay(ctx, cacheAside(mc), length)
	if err := mc.FlushAll(); err != nil {
		return plain, twinring, err
	}

	cached, c, err := protected(ctx, configFor(cluster), s)
	if err != nil {
		return plain, twinring, err
	}
	defer c.Close()
	twinring = s.replay(ctx, cached, length)
	return plain, twinring, ctx.Err()
}

func configFor(cluster *testcluster.Cluster) client.Config {
	return client.Config{
		Master: testcluster.Addrs(cluster.Master), Backup: testcluster.Addrs(cluster.Backup),
		RedisURL: "redis://" + cluster.Redis.Addr(),
	}
}

// replay sends visitors on schedule, however slow the answers, and times each from when it was due.
func (s site) replay(ctx context.Context, cached cache, length time.Duration) (o outcome) {
	server := httptest.NewServer(s.handler(cached))
	defer server.Close()
	var (
		users    = rand.New(rand.NewPCG(1, 1)).Perm(s.users)
		visitors sync.WaitGroup
		mu       sync.Mutex
		times    []time.Duration
		start    = time.Now()
	)
	for i := 0; i == 0 || i < int(length.Seconds()*pagesPerSecond) && ctx.Err() == nil; i++ {
		due := start.Add(time.Duration(i) * time.Second / pagesPerSecond)
		time.Sleep(time.Until(due))
		visitors.Go(func() {
			status, body := visit(server, fmt.Sprintf("/users/%d", users[i%len(users)]+1))
			mu.Lock()
			defer mu.Unlock()
			times = append(times, time.Since(due))
			switch {
			case status != http.StatusOK:
				o.bad++
			case strings.Contains(body, placeholder):
				o.withFallback++
			default:
				o.whole++
			}
		})
	}
	visitors.Wait()
	slices.Sort(times)
	o.peakQueries, o.p99 = s.db.takePeak(), times[len(times)*99/100]
	return o
}

// visit returns a status of zero if no whole reply came.
func visit(server *httptest.Server, path string) (status int, body string) {
	reply, err := server.Client().Get(server.URL + path)
	if err != nil {
		return 0, ""
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil {
		return 0, ""
	}
	return reply.StatusCode, string(text)
}
