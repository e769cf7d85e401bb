package batch

import (
	"sync"
	"sync/atomic"
	"time"
)

// width is enough concurrent callers to fill batches, and few enough to leave
// room in them for others.
const width = 256

// Each calls do for 0 to n-1 and waits. The calls overlap, so that code written
// for one key at a time shares its round trips.
func Each(n int, do func(i int)) {
	l := &loop{n: n, do: do}
	l.addWorkers(min(n, width) - 1)
	l.work()
	l.workers.Wait()
}

// EachLazily is Each for calls that seldom wait, and so are not worth a goroutine. It makes them
// in turn, and starts all that are left together once that has taken longer than patience.
func EachLazily(n int, patience time.Duration, do func(i int)) {
	l := &loop{n: n, do: do}
	l.workers.Add(1)
	spread := time.AfterFunc(patience, func() {
		defer l.workers.Done()
		l.addWorkers(n - int(l.next.Load()))
	})
	if l.work(); spread.Stop() {
		l.workers.Done()
	}
	l.workers.Wait()
}

type loop struct {
	n       int
	do      func(i int)
	next    atomic.Int64
	workers sync.WaitGroup
}

func (l *loop) work() {
	for i := int(l.next.Add(1)) - 1; i < l.n; i = int(l.next.Add(1)) - 1 {
		l.do(i)
	}
}

func (l *loop) addWorkers(n int) {
	for range n {
		l.workers.Go(l.work)
	}
}
