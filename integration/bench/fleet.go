package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

const missedKeys = 4000

// redisWork is Redis's own account of what it has done.
type redisWork struct{ commands, bytes, cpuSeconds float64 }

// workDuring returns Redis's work while do runs, and how many seconds that took.
func workDuring(ctx context.Context, addr string, do func() error) (w redisWork, seconds float64, err error) {
	rdb := redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: time.Minute})
	defer rdb.Close()
	add := func(sign float64) error {
		info := rdb.InfoMap(ctx, "stats", "cpu")
		number := func(section, name string) float64 {
			n, _ := strconv.ParseFloat(info.Item(section, name), 64)
			return sign * n
		}
		w.commands += number("Stats", "total_commands_processed")
		w.bytes += number("Stats", "total_net_input_bytes") + number("Stats", "total_net_output_bytes")
		w.cpuSeconds += number("CPU", "used_cpu_user") + number("CPU", "used_cpu_sys")
		return info.Err()
	}
	err = add(-1)
	began := time.Now()
	err = errors.Join(err, do())
	seconds = time.Since(began).Seconds()
	return w, seconds, errors.Join(err, add(1))
}

func (w redisWork) less(other redisWork, times float64) redisWork {
	return redisWork{w.commands - times*other.commands, w.bytes - times*other.bytes, w.cpuSeconds - times*other.cpuSeconds}
}

// A fleet is clients in this process.
type fleet []*client.Client

func (s setup) fleet(size int) (f fleet, err error) {
	for range size {
		c, err := s.client(func(cfg *client.Config) { cfg.Logger = slog.New(slog.DiscardHandler) })
		if err != nil {
			f.close()
			return nil, err
		}
		f = append(f, c)
	}
	return f, nil
}

func (f fleet) close() {
	var closing sync.WaitGroup
	for _, c := range f {
		closing.Go(func() { _ = c.Close() })
	}
	closing.Wait()
}

// keepBusy has the clients take turns at a call, until the function that it returns is called.
func (f fleet) keepBusy(ctx context.Context, perSecond int, call func(c *client.Client, i int) error) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { pace(ctx, perSecond, time.Hour, func(i int) error { return call(f[i%len(f)], i) }) })
	return func() {
		cancel()
		running.Wait()
	}
}

func (f fleet) await(ctx context.Context, position int, state client.State) error {
	for _, c := range f {
		err := await(ctx, "every client to see a server "+string(state), time.Minute, func() bool { return c.Stats().Nodes[position].State == state })
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) fleets(ctx context.Context) error {
	fmt.Fprintf(b.out, `
## Fleets

A server is frozen while the clients overwrite %s keys between them. They run in this process, and share
1,000 reads a second. The time runs from the thaw until each of them sees the server up. Redis's work is what it did in that
time, less what the same clients cost it in as long a time with nothing to repair. Commands include those inside scripts.
`, whole(min(missedKeys, b.keys)))
	b.printHeader("Returning", "Clients", "Seconds", "Commands", "KB", "CPU, ms")
	for _, returning := range []client.Source{client.Master, client.Redis} {
		var works []redisWork
		for _, size := range []int{2, b.clients} {
			fmt.Fprintln(b.progress, "fleet:", returning, size)
			work, seconds, err := b.fleetRepair(ctx, returning, size)
			if err != nil {
				return err
			}
			b.printRow(returning.String(), whole(size), decimals(seconds, 2), whole(work.commands), whole(work.bytes/1e3), whole(work.cpuSeconds*1e3))
			if works = append(works, work); size > 2 {
				what := fmt.Sprintf("%s returns to %s clients: ", returning, whole(size))
				b.verdicts = append(b.verdicts, atMost(what+"seconds to repair", 5, seconds),
					atMost(what+"Redis's commands / those for 2", 2, work.commands/works[0].commands),
					atMost(what+"Redis's bytes / those for 2", 2, work.bytes/works[0].bytes))
			}
		}
	}
	return errors.Join(b.idleClient(ctx), b.capacity(ctx))
}

func (b *bench) fleetRepair(ctx context.Context, returning client.Source, size int) (work redisWork, seconds float64, err error) {
	cluster, err := startServers(single())
	if err != nil {
		return work, 0, err
	}
	defer cluster.Close()
	s := b.setupFor(cluster)
	f, err := s.fleet(size)
	if err != nil {
		return work, 0, err
	}
	defer f.close()
	data := newDataSet(min(missedKeys, b.keys), small)
	if err := data.store(ctx, f[0].Set); err != nil {
		return work, 0, err
	}
	defer f.keepBusy(ctx, 1000, func(c *client.Client, i int) error {
		_, err := c.Get(context.Background(), data.keys[i%len(data.keys)])
		return err
	})()
	polling, pollingSeconds, err := workDuring(ctx, s.redis, func() error { return sleep(ctx, min(6*defaultTimeout, b.steady)) })
	if err != nil {
		return work, 0, err
	}

	server, position := cluster.Master[0], 0
	if returning == client.Redis {
		server, position = cluster.Redis, 2
	}
	if err := errors.Join(server.Freeze(), f.await(ctx, position, client.Down), f.overwrite(ctx, data)); err != nil {
		return work, 0, err
	}
	if err := server.Thaw(); err != nil {
		return work, 0, err
	}
	work, seconds, err = workDuring(ctx, s.redis, func() error { return f.await(ctx, position, client.Up) })
	return work.less(polling, seconds/pollingSeconds), seconds, err
}

// overwrite gives each key a new value, through the clients in turn.
func (f fleet) overwrite(ctx context.Context, data dataSet) error {
	value := slices.Concat(data.value, []byte("new"))
	run := pace(ctx, 1000, time.Duration(len(data.keys))*time.Millisecond, func(i int) error {
		return f[i%len(f)].Set(context.Background(), &memcache.Item{Key: data.keys[i%len(data.keys)], Value: value})
	})
	if run.failed > 0 {
		return fmt.Errorf("%d Sets failed: %w", run.failed, run.lastErr)
	}
	return sleep(ctx, 5*defaultTimeout) // for them to settle
}

// capacity measures what Redis spends on a client, and on a write.
func (b *bench) capacity(ctx context.Context) error {
	size := 5 * b.clients
	fmt.Fprintf(b.out, `
### What a client costs Redis

%s clients of two masters and two backups, in this process. They share the calls, so few of those share a round trip.
`, whole(size))
	cluster, err := startServers(testcluster.Options{Masters: 2, Backups: 2, Redis: true})
	if err != nil {
		return err
	}
	defer cluster.Close()
	s, data := b.setupFor(cluster), newDataSet(b.keys, small)
	f, err := s.fleet(size)
	if err != nil {
		return err
	}
	defer f.close()
	b.printHeader("The clients make", "Redis's CPU, % of a core", "KB a second")
	measure := func(title string, call func(c *client.Client, i int) error) error {
		defer f.keepBusy(ctx, size, call)()
		_ = sleep(ctx, b.steady/4)
		work, seconds, err := workDuring(ctx, s.redis, func() error { return sleep(ctx, b.steady) })
		b.printRow(title, decimals(100*work.cpuSeconds/seconds, 1), whole(work.bytes/seconds/1e3))
		return err
	}
	set := func(c *client.Client, i int) error {
		return c.Set(context.Background(), &memcache.Item{Key: data.keys[i%len(data.keys)], Value: data.value})
	}
	return errors.Join(
		measure("A Get each second, which leaves Redis only their polls", func(c *client.Client, i int) error {
			_, _ = c.Get(context.Background(), data.keys[0])
			return nil
		}),
		measure("A Set each second", set),
		cluster.Master[0].Kill(),
		measure("A Set each second, with one master dead", set))
}
