package protocol

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/testcluster"
)

// BenchmarkGet sets this package's own cost, over a map, beside real servers.
func BenchmarkGet(b *testing.B) {
	memcached := testcluster.New(b, testcluster.Options{Masters: 1}).Master
	for _, target := range []struct {
		name   string
		client *memcache.Client
	}{
		{"memory", NewClient(newMapBackend(), patience)},
		{"socket", memcache.New(serve(b, new(Server)))},
		{"memcached", memcache.New(memcached[0].Addr())},
	} {
		c := target.client
		c.Timeout, c.MaxIdleConns = patience, maxIdleConns
		b.Cleanup(func() { _ = c.Close() })
		require.NoError(b, c.Set(&memcache.Item{Key: "user:1234567", Value: make([]byte, 100)}))
		get := func() {
			if _, err := c.Get("user:1234567"); err != nil {
				b.Error(err)
			}
		}
		b.Run(target.name+"/1", func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				get()
			}
		})
		for _, callers := range []int{64, 256} {
			b.Run(fmt.Sprint(target.name, "/", callers), func(b *testing.B) {
				b.SetParallelism(max(callers/runtime.GOMAXPROCS(0), 1))
				b.RunParallel(func(pb *testing.PB) {
					for pb.Next() {
						get()
					}
				})
			})
		}
	}
}
