package fake_test

import (
	"context"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/fake"
	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/redistier"
)

type recordingConn struct {
	net.Conn
	sent *[]byte
}

func (c recordingConn) Write(p []byte) (int, error) {
	*c.sent = append(*c.sent, p...)
	return c.Conn.Write(p)
}

// redisTraffic records 500 calls of the project's scripts and 1,000 plain commands.
func redisTraffic(b *testing.B) (sent []byte) {
	dial := dialer(fake.NewRedis())
	rdb := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		return recordingConn{conn, &sent}, err
	}})
	store := redistier.New(redistier.Config{Client: rdb, Namespace: "ns", Timeout: time.Minute}, nil)
	defer store.Close()
	j := journal.New(store, journal.Limits{Entries: 100}, time.Second)
	defer j.Close()
	book := j.Open("master-0", func() uint64 { return 1 })
	for i := range 100 {
		key := strconv.Itoa(i % 8)
		book.Record(key, false).Wait()
		book.Ask("absent").Wait()
		require.NoError(b, j.Survey(b.Context(), func(*journal.List) journal.Interest { return journal.All }))
		_, err := store.Lease(key, 1, time.Second, redistier.IfFree)
		require.NoError(b, err)
		for range 5 {
			require.NoError(b, store.Put(key, &redistier.Record{Value: []byte("value")}, redistier.Terms{Keep: time.Hour}))
			require.NoError(b, store.Get(b.Context(), nil, key)[0].Err)
		}
	}
	return sent
}

// BenchmarkRun is the servers' share of one simulated run.
func BenchmarkRun(b *testing.B) {
	toRedis, scripts := redisTraffic(b), fake.NewScripts()
	var toMemcached, out []byte
	for i := range 1000 {
		key := strconv.Itoa(i % 8)
		toMemcached = append(toMemcached, "set "+key+" 0 60 5\r\nvalue\r\nmg "+key+" v f c t\r\n"...)
	}
	play := func(s fake.Session, in []byte) {
		for used := 1; used > 0; in = in[used:] {
			used, out, _ = s.Step(in, out[:0])
		}
	}
	b.ReportAllocs()
	for b.Loop() {
		play(fake.NewMemcached().Connect(), toMemcached)
		play(fake.NewRedisWith(scripts).Connect(), toRedis)
	}
}
