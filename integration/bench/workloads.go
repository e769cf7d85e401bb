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

	setEvery  int  // one call in this many is a Set; zero is none
	multi     bool // reads are GetMulti
	delayed   bool
	bulk      bool
	keyFactor int // if not zero, multiplies the keys, and the heap is measured
}

var (
	ladder    = []int{1, 16, 64, 256}
	readers   = []string{plain, twinring, dropIn, twemproxy, sidecar}
	writers   = []string{plain, twinring, dropIn, handRolled, twemproxy, sidecar}
	inProcess = []string{plain, twinring, dropIn}

	workloads = []workload{
		{name: "get", title: "Get, 100 B", size: small, callers: ladder, contestants: append([]string{shared, cancellable, fetch}, writers...)},
		{name: "set", title: "Set, 100 B", size: small, callers: ladder, contestants: append([]string{shared, cancellable}, writers...), setEvery: 1},
		{name: "get-10k", title: "Get, 10 KB", size: medium, callers: []int{64}, contestants: readers},
		{name: "set-10k", title: "Set, 10 KB", size: medium, callers: []int{64}, contestants: writers, setEvery: 1},
		{name: "get-500k", title: "Get, 500 KB", size: large, callers: []int{16}, contestants: readers},
		{name: "set-500k", title: "Set, 500 KB", size: large, callers: []int{16}, contestants: writers, setEvery: 1},
		{name: "multi", title: "GetMulti of 100 keys, 100 B", size: small, callers: []int{16}, contestants: append([]string{shared}, readers...), multi: true},
		{name: "mix", title: "90% Get and 10% Set, 100 B", size: small, callers: []int{64}, contestants: writers, setEvery: 10},
		{name: "get-rtt", title: "Get, 100 B, with 1 ms added to each round trip", size: small, callers: []int{1, 64}, contestants: readers, delayed: true},
		{name: "set-rtt", title: "Set, 100 B, with 1 ms added to each round trip", size: small, callers: []int{64}, contestants: writers, setEvery: 1, delayed: true},
		{name: "beside", title: "Get, 100 B, beside four callers that get and set 500 KB", size: small, callers: []int{16}, contestants: readers, bulk: true},
		{name: "crowd", title: "Memory under the 90/10 mix", size: small, callers: []int{256}, contestants: inProcess, setEvery: 10, keyFactor: 1},
		{name: "crowd", title: "Memory under the 90/10 mix, with ten times the callers and keys", size: small, callers: []int{2560}, contestants: inProcess, setEvery: 10, keyFactor: 10},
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
	_, _ = rand.Read(d.value)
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
