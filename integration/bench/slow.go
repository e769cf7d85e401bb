package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

const (
	slowBy         = 100 * time.Millisecond
	defaultTimeout = 200 * time.Millisecond
)

// A slowMirror is one case of writes beside a slow server.
type slowMirror struct {
	title      string
	redis      bool // or else the backup
	by         time.Duration
	keys, size int
	// keepsUp means that the link can carry the load.
	keepsUp bool
}

var slowMirrors = []slowMirror{
	{"The backup, 2 KB", false, slowBy, 100_000, 2000, true},
	{"Redis, 2 KB", true, slowBy, 100_000, 2000, true},
	{"Redis, one hot key", true, slowBy / 2, 1, 2000, true},
	{"The backup, 10 KB: more than it can take", false, slowBy, 100_000, medium, false},
}

func (b *bench) slow(ctx context.Context) error {
	fmt.Fprintf(b.out, `
## Slow servers

%s calls a second start on schedule for %s. A relay's delay begins with the first of them, so the client's time to
adapt is counted. The round trip is measured through the same relay, with no load.
`, whole(callsPerSecond), b.steady)
	b.printHeader("Sets, with this mirror slow", "Round trip, ms", "p50, ms", "p99, ms", "Failed", "Writes that it missed")
	for _, m := range slowMirrors {
		fmt.Fprintln(b.progress, "slow:", m.title)
		if err := b.slowMirror(ctx, m); err != nil {
			return err
		}
	}
	b.printHeader("Gets, with one master in two slow", "p50, ms", "p99, ms", "Failed", "Hedges")
	for _, hedge := range []time.Duration{0, 10 * time.Millisecond} {
		if err := b.slowMaster(ctx, hedge); err != nil {
			return err
		}
	}
	return b.largeRequests(ctx)
}

func (b *bench) slowMirror(ctx context.Context, m slowMirror) error {
	cluster, err := startServers(single())
	if err != nil {
		return err
	}
	defer cluster.Close()
	s := b.setupFor(cluster)
	server, addr, position := cluster.Backup[0], &s.backup[0], 1
	if m.redis {
		server, addr, position = cluster.Redis, &s.redis, 2
	}
	link, err := server.Link()
	if err != nil {
		return err
	}
	*addr = link.Addr()
	c, err := s.client()
	if err != nil {
		return err
	}
	defer c.Close()

	data := newDataSet(m.keys, m.size)
	link.SetDelay(m.by / 2)
	run := pace(ctx, callsPerSecond, b.steady, func(i int) error {
		return c.Set(context.Background(), &memcache.Item{Key: data.keys[i%m.keys], Value: fmt.Appendf(data.value[:m.size:m.size], "%d", i)})
	})
	missed := c.Stats().Nodes[position].MissedWrites
	roundTrip, err := roundTripTo(ctx, link.Addr(), m.redis)
	if err != nil {
		return err
	}
	p50, p99 := run.quantile(0.5), run.quantile(0.99)
	b.printRow(m.title, decimals(millis(roundTrip), 1), decimals(millis(p50), 1), decimals(millis(p99), 1), whole(run.failed), whole(int(missed)))
	if m.keepsUp {
		b.verdicts = append(b.verdicts, atMost(m.title+": median Set / the slow round trip", 1.2, float64(p50)/float64(roundTrip)))
	}
	b.verdicts = append(b.verdicts, atMost(m.title+": p99 of Set, in timeouts", 2, float64(p99)/float64(defaultTimeout)), none(m.title+": failed Sets", run.failed))
	return nil
}

// roundTripTo returns the shortest of a few exchanges.
func roundTripTo(ctx context.Context, addr string, redis bool) (shortest time.Duration, err error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	request := map[bool]string{false: "mn\r\n", true: "ping\r\n"}[redis]
	shortest = time.Hour
	for range 3 {
		began := time.Now()
		_, writeErr := conn.Write([]byte(request))
		_, readErr := conn.Read(make([]byte, 64))
		shortest, err = min(shortest, time.Since(began)), errors.Join(err, writeErr, readErr)
	}
	return shortest, err
}

func (b *bench) slowMaster(ctx context.Context, hedge time.Duration) error {
	cluster, err := startServers(testcluster.Options{Masters: 2, Backups: 2, Redis: true})
	if err != nil {
		return err
	}
	defer cluster.Close()
	link, err := cluster.Master[0].Link()
	if err != nil {
		return err
	}
	s, data := b.setupFor(cluster), newDataSet(min(b.keys, 10_000), small)
	if err := errors.Join(data.storeIn(ctx, s.master), data.storeIn(ctx, s.backup)); err != nil {
		return err
	}
	s.master[0] = link.Addr()
	c, err := s.client(func(cfg *client.Config) { cfg.Policies = []client.Policy{{Hedge: hedge}} })
	if err != nil {
		return err
	}
	defer c.Close()

	link.SetDelay(slowBy / 2)
	run := pace(ctx, callsPerSecond, b.steady, func(i int) error {
		_, err := c.Get(context.Background(), data.keys[i%len(data.keys)])
		return err
	})
	title, p99 := "No hedge", millis(run.quantile(0.99))
	if hedge > 0 {
		title = "hedge=" + hedge.String()
		b.verdicts = append(b.verdicts, atMost("p99 of a hedged Get, ms", 25, p99), none("Hedged Gets that failed or missed", run.failed))
	}
	b.printRow(title, decimals(millis(run.quantile(0.5)), 1), decimals(p99, 1), whole(run.failed), whole(int(c.Stats().Nodes[0].Hedges)))
	return nil
}
