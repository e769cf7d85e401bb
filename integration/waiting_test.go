package integration

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func waitFor(condition func() bool) bool {
	for end := time.Now().Add(patience); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

func awaitEqual[T any](t *testing.T, want T, get func() T) {
	t.Helper()
	var got T
	waitFor(func() bool { got = get(); return assert.ObjectsAreEqual(want, got) })
	require.Equal(t, want, got)
}

// throughout checks something again and again for d.
func throughout(d time.Duration, check func()) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		check()
	}
}

func took(work func()) time.Duration {
	began := time.Now()
	work()
	return time.Since(began)
}

func names(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = "k" + strconv.Itoa(i)
	}
	return keys
}

func together(n int, work func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { work(i) })
	}
	all.Wait()
}

func forEach(keys []string, work func(key string)) {
	const callers = 64
	together(callers, func(i int) {
		for ; i < len(keys); i += callers {
			work(keys[i])
		}
	})
}

// inBackground has n callers repeat work until stop is called, or the test ends.
func inBackground(t *testing.T, n int, work func(caller, round int)) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		together(n, func(i int) {
			for round := 0; !t.Failed(); round++ {
				work(i, round)
				select {
				case <-stopping:
					return
				case <-time.After(time.Duration(n) * 200 * time.Microsecond): // leaves the cores to other tests
				}
			}
		})
	}()
	stop = sync.OnceFunc(func() { close(stopping); <-stopped })
	t.Cleanup(stop)
	return stop
}
