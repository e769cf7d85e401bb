package batch

import (
	"sync"
	"sync/atomic"
)

// width is enough concurrent callers to fill batches, and few enough to leave
// room in them for others.
const width = 256

// Each calls do for 0 to n-1 and waits. The calls overlap, so that code written
// for one key at a time shares its round trips.
func Each(n int, do func(i int)) {
	var next atomic.Int64
	work := func() {
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			do(i)
		}
	}
	var workers sync.WaitGroup
	for range min(n, width) - 1 {
		workers.Go(work)
	}
	work()
	workers.Wait()
}
