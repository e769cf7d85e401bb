package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

// linearSlack is how much longer a key may take in a larger repair that still counts as linear.
const linearSlack = 1.5

// single has one node in each tier, so that the master misses every write.
func single() testcluster.Options { return testcluster.Options{Masters: 1, Backups: 1, Redis: true} }

type repairResult struct {
	keys                     int
	seconds                  float64
	processBytes, redisBytes float64
	old, absent              int // on the node, afterwards
}

func (r repairResult) perKey(total float64) float64 { return total / float64(r.keys) }

func (b *bench) repair(ctx context.Context) error {
	fmt.Fprint(b.out, `
## Repair

A master node is frozen while each of its keys is overwritten, and then thawed with its old data. The time
runs from the thaw until the journal is empty, with no other traffic. Then every key is read straight from the node.
`)
	b.printHeader("Missed keys", "Seconds", "µs a key", "Process bytes a key", "Redis bytes a key", "Still old", "Absent")
	var smallest repairResult
	for i, keys := range slices.Sorted(slices.Values(b.repairKeys)) {
		fmt.Fprintln(b.progress, "repair, keys:", keys)
		r, err := b.repairOnce(ctx, keys)
		if err != nil {
			return err
		}
		b.printRow(whole(keys), decimals(r.seconds, 2), decimals(r.perKey(r.seconds*1e6), 1),
			whole(r.perKey(r.processBytes)), whole(r.perKey(r.redisBytes)), whole(r.old), whole(r.absent))
		if keys == 100_000 {
			b.verdicts = append(b.verdicts, atMost("Seconds to repair 100,000 keys", 5, r.seconds))
		}
		if i == 0 {
			smallest = r
		} else {
			what := fmt.Sprintf("Repair time a key, at %s keys / at %s", whole(keys), whole(smallest.keys))
			b.verdicts = append(b.verdicts, atMost(what, linearSlack, r.perKey(r.seconds)/smallest.perKey(smallest.seconds)))
		}
		b.verdicts = append(b.verdicts, none(fmt.Sprintf("Old values left after repairing %s keys", whole(keys)), r.old))
	}
	return b.staleness(ctx)
}

func (b *bench) repairOnce(ctx context.Context, keys int) (repairResult, error) {
	r := repairResult{keys: keys}
	cluster, err := startServers(single())
	if err != nil {
		return r, err
	}
	defer cluster.Close()
	s, node := b.setupFor(cluster), cluster.Master[0]
	s.callers = 1
	if err := newDataSet(keys, small).storeIn(ctx, s.master); err != nil {
		return r, err
	}
	c, err := s.client()
	if err != nil {
		return r, err
	}
	defer c.Close()

	// The keys are made in between, so that those the journal keeps alive count against it.
	heapBefore := liveHeap()
	value, err := missWrites(ctx, c, node, keys)
	if err != nil {
		return r, err
	}
	r.processBytes = liveHeap() - heapBefore
	if r.redisBytes, err = journalBytes(ctx, s.redis); err != nil {
		return r, err
	}

	start := time.Now()
	if err := errors.Join(node.Thaw(), awaitMaster(ctx, c, client.Up)); err != nil {
		return r, err
	}
	r.seconds = time.Since(start).Seconds()

	direct := s.gomemcache(s.master...)
	defer direct.Close()
	for chunk := range slices.Chunk(newDataSet(keys, small).keys, 1000) {
		items, err := direct.GetMulti(chunk)
		if err != nil {
			return r, err
		}
		r.absent += len(chunk) - len(items)
		for _, item := range items {
			if !bytes.Equal(item.Value, value) {
				r.old++
			}
		}
	}
	return r, nil
}

// missWrites freezes the node, gives every key a new value, and returns that value.
func missWrites(ctx context.Context, c *client.Client, node *testcluster.Server, keys int) ([]byte, error) {
	if err := node.Freeze(); err != nil {
		return nil, err
	}
	_ = c.Ping(ctx) // so that the client finds out
	if err := awaitMaster(ctx, c, client.Down); err != nil {
		return nil, err
	}
	data := newDataSet(keys, small)
	if err := data.store(ctx, c.Set); err != nil {
		return nil, err
	}
	err := await(ctx, "the writes to settle", time.Minute, func() bool { return c.Stats().Unsettled == 0 })
	return data.value, errors.Join(err, sleep(ctx, 100*time.Millisecond)) // the last read-back is still under way
}

func awaitMaster(ctx context.Context, c *client.Client, want client.State) error {
	var status client.NodeStatus
	err := await(ctx, "the master to be "+string(want), 10*time.Minute, func() bool {
		status = c.Stats().Nodes[0]
		return status.State == want || status.State == client.Overflowed
	})
	if err == nil && status.State != want {
		return fmt.Errorf("the master is %s: %s", status.State, status.Cause)
	}
	return err
}

func journalBytes(ctx context.Context, addr string) (float64, error) {
	rdb := redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: time.Minute})
	defer rdb.Close()
	size, err := rdb.MemoryUsage(ctx, "twinring:j1:{twinring}:keys:master-0", 1000).Result()
	if err != nil {
		return 0, fmt.Errorf("size the journal in Redis: %w", err)
	}
	return float64(size), nil
}
