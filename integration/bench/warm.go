package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"golang.org/x/sync/errgroup"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

const (
	trialKeys = 500_000
	trialSkew = 1.05
)

// A warmTrial is a cache that is too small for its data, until its master is lost.
type warmTrial struct {
	title            string
	keepsWarm, redis bool
	// losesBackup leaves only Redis.
	losesBackup bool

	before, after float64 // hit rates
	reads         float64 // by the rings, for each read of a caller's
}

func (b *bench) warm(ctx context.Context) error {
	fmt.Fprintf(b.out, `
## Keeping mirrors warm

Zipf %v over %s keys of 1 KB, on nodes of -m 8. Callers make %s reads a second for %s, and store what they miss. The last %s
give the hit rate and the reads. The master is then killed, and the same reads go on for as long, without the stores.
`, trialSkew, whole(trialKeys), whole(callsPerSecond), b.trial+b.steady, b.steady)
	trials := []*warmTrial{
		{title: "Nothing is kept warm"},
		{title: "twinring", keepsWarm: true},
		{title: "twinring, with a Redis of 10 MB, and the backup lost too", keepsWarm: true, redis: true, losesBackup: true},
	}
	var group errgroup.Group
	for _, trial := range trials {
		group.Go(func() error { return b.runTrial(ctx, trial) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	b.printHeader("Client", "Hit rate before", "After", "Ratio", "Reads of the rings for each Get")
	for _, t := range trials {
		b.printRow(t.title, decimals(100*t.before, 1)+"%", decimals(100*t.after, 1)+"%", decimals(t.after/t.before, 2), decimals(t.reads, 2))
	}
	b.verdicts = append(b.verdicts,
		atLeast("Hit rate after losing the master / before", 0.9, trials[1].after/trials[1].before),
		atMost("Reads while keeping warm / without", 1.2, trials[1].reads/trials[0].reads))
	return nil
}

func (b *bench) runTrial(ctx context.Context, t *warmTrial) error {
	opts := single()
	opts.MemcachedArgs, opts.RedisArgs = []string{"-m", "8"}, []string{"--maxmemory", "10mb", "--maxmemory-policy", "volatile-lru"}
	cluster, err := testcluster.Start(opts)
	if err != nil {
		return err
	}
	defer cluster.Close()
	s := b.setupFor(cluster)
	m, err := newMonitor(s)
	if err != nil {
		return err
	}
	defer m.close()
	c, err := s.client(func(cfg *client.Config) {
		if cfg.Observer = !t.keepsWarm; !t.redis { // an observer serves calls, and does no more
			cfg.RedisURL = ""
		}
	})
	if err != nil {
		return err
	}
	defer c.Close()

	use := newTrialCaller(c)
	use(ctx, b.trial, true)
	start, startErr := m.read(ctx)
	hits, calls := use(ctx, b.steady, true)
	end, endErr := m.read(ctx)
	t.before, t.reads = hits/calls, float64(end.keysRead-start.keysRead)/calls
	if err = errors.Join(startErr, endErr, cluster.Master[0].Kill()); t.losesBackup {
		err = errors.Join(err, cluster.Backup[0].Kill())
	}
	hits, calls = use(ctx, b.steady, false)
	t.after = hits / calls
	return errors.Join(err, ctx.Err())
}

// newTrialCaller returns a function that reads for a while. Every trial's keys come in the same order.
func newTrialCaller(c *client.Client) func(ctx context.Context, length time.Duration, stores bool) (hits, calls float64) {
	var mu sync.Mutex
	zipf, value := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), trialSkew, 1, trialKeys-1), make([]byte, 1000)
	return func(ctx context.Context, length time.Duration, stores bool) (float64, float64) {
		var hits atomic.Int64
		run := pace(ctx, callsPerSecond, length, func(int) error {
			mu.Lock()
			key := "trial:" + strconv.FormatUint(zipf.Uint64(), 10)
			mu.Unlock()
			_, err := c.Get(context.Background(), key)
			if err == nil {
				hits.Add(1)
			} else if stores {
				return c.Set(context.Background(), &memcache.Item{Key: key, Value: value})
			}
			return nil
		})
		return float64(hits.Load()), float64(len(run.latencies))
	}
}
