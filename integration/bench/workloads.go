package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"golang.org/x/sync/errgroup"

	"github.com/twinring/twinring/client"
)

const (
	small, medium, large = 100, 10_000, 500_000 // bytes in a value
	// Each size has keys of its own, and these two are for the cases that would spoil the others'.
	counter, deleted = 1, small + 1

	multiKeys = 100
	// bytesPerKey caps a data set at this much for each of -keys: 200 MB by default.
	bytesPerKey = 2000
	// bulkCallers move large values beside the measured callers, half of them writing.
	bulkCallers = 4
)

// A workload is one table of the throughput section.
type workload struct {
	name, title string
	size        int
	callers     []int
	contestants []string
	call        call

	writes    bool
	delayed   bool
	bulk      bool
	keyFactor int // if not zero, multiplies the keys, and the heap is measured
}

var (
	ladder      = []int{1, 16, 64, 256}
	readers     = []string{plain, twinring, dropIn, grafana, goMemcache, twemproxy, sidecar}
	writers     = append([]string{handRolled}, readers...)
	inProcess   = []string{plain, twinring, dropIn}
	counters    = []string{plain, twinring, dropIn, grafana}
	conditional = []string{plain, twinring}

	workloads = []workload{
		{name: "get", title: "Get, 100 B", size: small, callers: ladder, contestants: append([]string{shared, cancellable, fetch}, writers...), call: (*caller).get},
		{name: "set", title: "Set, 100 B", size: small, callers: ladder, contestants: append([]string{shared, cancellable}, writers...), call: (*caller).set, writes: true},
		{name: "get-10k", title: "Get, 10 KB", size: medium, callers: []int{64}, contestants: readers, call: (*caller).get},
		{name: "set-10k", title: "Set, 10 KB", size: medium, callers: []int{64}, contestants: writers, call: (*caller).set, writes: true},
		{name: "get-500k", title: "Get, 500 KB", size: large, callers: []int{16}, contestants: readers, call: (*caller).get},
		{name: "set-500k", title: "Set, 500 KB", size: large, callers: []int{16}, contestants: writers, call: (*caller).set, writes: true},
		{name: "multi", title: "GetMulti of 100 keys, 100 B", size: small, callers: []int{16}, contestants: append([]string{shared}, readers...), call: (*caller).getMulti},
		{name: "set-multi", title: "SetMulti of 100 keys, 100 B, against a loop", size: small, callers: []int{1, 16}, contestants: []string{plain, twinring, goMemcache}, call: (*caller).setMulti, writes: true},
		{name: "delete-multi", title: "SetMulti and then DeleteMulti of 100 keys, against two loops", size: deleted, callers: []int{1}, contestants: conditional, call: (*caller).setAndDeleteMulti, writes: true},
		{name: "incr", title: "Increment", size: counter, callers: []int{1, 64}, contestants: counters, call: (*caller).increment, writes: true},
		{name: "add", title: "Add of a new key, 100 B", size: small, callers: []int{1, 64}, contestants: conditional, call: (*caller).add, writes: true},
		{name: "cas", title: "CompareAndSwap, 100 B", size: small, callers: []int{1, 64}, contestants: conditional, call: (*caller).compareAndSwap, writes: true},
		{name: "update", title: "Update, 100 B, against Get and CompareAndSwap", size: small, callers: []int{1, 64}, contestants: conditional, call: (*caller).update, writes: true},
		{name: "fetch-miss", title: "Fetch of a missing key, 100 B, against Get and Set", size: small, callers: []int{1, 64}, contestants: conditional, call: (*caller).fetchMissing, writes: true},
		{name: "mix", title: "90% Get and 10% Set, 100 B", size: small, callers: []int{64}, contestants: writers, call: (*caller).mix, writes: true},
		{name: "get-rtt", title: "Get, 100 B, over a link that adds 2 ms", size: small, callers: []int{1, 64}, contestants: readers, call: (*caller).get, delayed: true},
		{name: "set-rtt", title: "Set, 100 B, over a link that adds 2 ms", size: small, callers: []int{1, 64}, contestants: writers, call: (*caller).set, writes: true, delayed: true},
		{name: "incr-rtt", title: "Increment, over a link that adds 2 ms", size: counter, callers: []int{1, 64}, contestants: counters, call: (*caller).increment, writes: true, delayed: true},
		{name: "beside", title: "Get, 100 B, beside four callers that get and set 500 KB", size: small, callers: []int{16}, contestants: readers, call: (*caller).get, writes: true, bulk: true},
		{name: "crowd", title: "Memory under the 90/10 mix", size: small, callers: []int{256}, contestants: inProcess, call: (*caller).mix, writes: true, keyFactor: 1},
		{name: "crowd", title: "Memory under the 90/10 mix, with ten times the callers and keys", size: small, callers: []int{2560}, contestants: inProcess, call: (*caller).mix, writes: true, keyFactor: 10},
	}
)

// length triples a round of large values, which would otherwise hold few calls.
func (w workload) length(round time.Duration) time.Duration {
	if w.size == large {
		return 3 * round
	}
	return round
}

// A dataSet is keys that all have the same value.
type dataSet struct {
	keys  []string
	value []byte
}

func newDataSet(keys, size int) dataSet {
	d := dataSet{keys: make([]string, keys), value: make([]byte, size)}
	if _, _ = rand.Read(d.value); size == counter {
		d.value[0] = '0'
	}
	for i := range d.keys {
		d.keys[i] = fmt.Sprintf("bench:%d:%07d", size, i)
	}
	return d
}

// share returns the keys of one caller out of n. While there are enough, no two
// callers have a key in common, so twinring saves nothing by merging their calls.
func (d dataSet) share(i, n int) []string {
	first := i * len(d.keys) / n
	return d.keys[first:max(first+1, (i+1)*len(d.keys)/n)]
}

func (d dataSet) store(ctx context.Context, set func(context.Context, *memcache.Item) error) error {
	callers := min(len(d.keys), 256, 1+2_000_000/len(d.value))
	var group errgroup.Group
	for i := range callers {
		group.Go(func() error {
			for _, key := range d.share(i, callers) {
				if err := ctx.Err(); err != nil {
					return err
				}
				if err := set(context.Background(), &memcache.Item{Key: key, Value: d.value}); err != nil {
					return fmt.Errorf("store %s: %w", key, err)
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// storeIn fills one ring and no other tier.
func (d dataSet) storeIn(ctx context.Context, ring []string) error {
	c, err := client.New(client.Config{Master: ring, Timeout: 5 * time.Second})
	if err != nil {
		return err
	}
	defer c.Close()
	return d.store(ctx, c.Set)
}

// storeEverywhere fills every tier, so that no contestant's first round pays for the servers' growth.
func (d dataSet) storeEverywhere(ctx context.Context, s setup) error {
	c, err := s.client(func(cfg *client.Config) { cfg.Timeout = time.Second / 2 })
	if err != nil {
		return err
	}
	defer c.Close()
	return d.store(ctx, c.Set)
}
