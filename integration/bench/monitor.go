package main

import (
	"context"
	"runtime"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/client"
)

// serverCounts are the servers' own account of a contestant.
type serverCounts struct{ connections, keysRead int }

// A monitor asks the servers for their counters.
type monitor struct {
	nodes    []string
	observer *client.Client
	redis    *redis.Client
}

func newMonitor(s setup) (*monitor, error) {
	observer, err := client.New(client.Config{Master: s.master, Backup: s.backup, Observer: true, Timeout: 10 * time.Second})
	if err != nil {
		return nil, err
	}
	return &monitor{append(s.master, s.backup...), observer, redis.NewClient(&redis.Options{Addr: s.redis})}, nil
}

func (m *monitor) close() {
	_ = m.observer.Close()
	_ = m.redis.Close()
}

func (m *monitor) read(ctx context.Context) (serverCounts, error) {
	number := func(text string) int {
		n, _ := strconv.Atoi(text)
		return n
	}
	info := m.redis.InfoMap(ctx, "clients")
	counts := serverCounts{connections: number(info.Item("Clients", "connected_clients"))}
	for _, node := range m.nodes {
		stats, _, err := m.observer.Admin().ServerStats(ctx, node)
		if err != nil {
			return counts, err
		}
		counts.connections += number(stats["curr_connections"])
		counts.keysRead += number(stats["cmd_get"])
	}
	return counts, info.Err()
}

func memStats() *runtime.MemStats {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return &stats
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // the second empties sync.Pools
	return float64(memStats().HeapAlloc)
}
