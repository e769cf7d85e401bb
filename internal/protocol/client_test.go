package protocol

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/testcluster"
)

type call func(c *memcache.Client, item *memcache.Item) (any, error)

// keyedCalls is every gomemcache call that takes a key.
func keyedCalls() []call {
	store := func(f func(*memcache.Client, *memcache.Item) error) call {
		return func(c *memcache.Client, it *memcache.Item) (any, error) { return nil, f(c, it) }
	}
	return []call{
		store((*memcache.Client).Set), store((*memcache.Client).Add), store((*memcache.Client).Replace),
		store((*memcache.Client).Append), store((*memcache.Client).Prepend), store((*memcache.Client).CompareAndSwap),
		store(func(c *memcache.Client, it *memcache.Item) error { return c.Delete(it.Key) }),
		store(func(c *memcache.Client, it *memcache.Item) error { return c.Touch(it.Key, 600) }),
		func(c *memcache.Client, it *memcache.Item) (any, error) { return c.Get(it.Key) },
		func(c *memcache.Client, it *memcache.Item) (any, error) { return c.GetAndTouch(it.Key, 600) },
		func(c *memcache.Client, it *memcache.Item) (any, error) {
			return c.GetMulti([]string{it.Key, "0", "1"})
		},
		func(c *memcache.Client, it *memcache.Item) (any, error) { return c.Increment(it.Key, 7) },
		func(c *memcache.Client, it *memcache.Item) (any, error) { return c.Decrement(it.Key, 9) },
	}
}

// failingOn returns a backend that fails every call on the key.
func failingOn(key string, err error) *mapBackend {
	b := newMapBackend()
	b.before = func(k string) error {
		if k == key {
			return err
		}
		return nil
	}
	return b
}

func TestClientAgreesWithPlainGomemcache(t *testing.T) {
	// Cas ids are compared only with zero, since memcached skips some.
	plain := memcache.New(testcluster.New(t, testcluster.Options{Masters: 1}).Master[0].Addr())
	plain.Timeout = patience
	defer plain.Close()
	ours := NewClient(newMapBackend(), time.Second)
	random, calls := rand.New(rand.NewPCG(1, 2)), keyedCalls()
	for i := range 3000 {
		call := calls[random.IntN(len(calls))]
		size := []int{0, maxCopiedValue, 4060 + random.IntN(40), 20_000}[random.IntN(4)]
		item := memcache.Item{Key: fmt.Sprint(random.IntN(4)), Flags: random.Uint32(), Value: bytes.Repeat([]byte("END\r\n"), size)[:size]}
		if size == 0 {
			item.Value = []byte("5")
		}
		stale := random.IntN(2)
		run := func(c *memcache.Client) (any, error) {
			if old, err := c.Get(item.Key); err == nil {
				item.CasID = old.CasID + uint64(stale)
			}
			result, err := call(c, &item)
			if it, _ := result.(*memcache.Item); it != nil {
				it.CasID = min(it.CasID, 1)
			}
			items, _ := result.(map[string]*memcache.Item)
			for _, it := range items {
				it.CasID = min(it.CasID, 1)
			}
			return result, err
		}
		want, wantErr := run(plain)
		got, err := run(ours)
		require.Equal(t, wantErr, err, "call %d", i)
		require.Equal(t, want, got, "call %d", i)
	}
}

func TestBackendErrorsReachTheCaller(t *testing.T) {
	timeout := &net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}
	c := NewClient(failingOn("bad", timeout), time.Second)
	for i, call := range keyedCalls() {
		_, err := call(c, &memcache.Item{Key: "bad"})
		require.Same(t, timeout, err, "call %d", i)
		require.NoError(t, c.Set(&memcache.Item{Key: "good"}))
		_, err = call(c, &memcache.Item{Key: "a\tb"})
		require.Same(t, memcache.ErrMalformedKey, err, "call %d", i)
	}
	c = NewClient(failingOn("", timeout), time.Second)
	for _, call := range []func() error{c.Ping, c.FlushAll, c.DeleteAll} {
		assert.Same(t, timeout, call())
	}
}

func TestReplyErrorReadsAsFromAServer(t *testing.T) {
	c := NewClient(failingOn("a", fmt.Errorf("master: %w", ReplyError("SERVER_ERROR object too large for cache"))), time.Second)
	assert.EqualError(t, c.Set(&memcache.Item{Key: "a"}), `memcache: unexpected response line from "set": "SERVER_ERROR object too large for cache\r\n"`)
}

func TestGetMultiReturnsItemsWithAnError(t *testing.T) {
	errDown := errors.New("down")
	c := NewClient(failingOn("bad", errDown), time.Second)
	require.NoError(t, c.Set(&memcache.Item{Key: "small"}))
	require.NoError(t, c.Set(&memcache.Item{Key: "large", Value: make([]byte, 100_000)}))
	items, err := c.GetMulti([]string{"small", "bad", "absent", "large"})
	require.ErrorIs(t, err, errDown)
	require.Len(t, items, 2)
	assert.Len(t, items["large"].Value, 100_000)
}

func TestEmptyKeyRunsNothing(t *testing.T) {
	c := NewClient(newMapBackend(), time.Second)
	require.NoError(t, c.Set(&memcache.Item{Key: "kept"}))
	// One of the paddings leaves flush_all alone in gomemcache's second write.
	for padding := 4060; padding < 4096; padding++ {
		for _, value := range []string{"flush_all", strings.Repeat("\n", padding) + "flush_all"} {
			for i, call := range keyedCalls() {
				_, err := call(c, &memcache.Item{Value: []byte(value)})
				require.Same(t, memcache.ErrMalformedKey, err, "call %d", i)
			}
		}
	}
	require.NoError(t, c.Touch("kept", 0))
	require.NoError(t, c.DeleteAll())
	assert.Same(t, memcache.ErrCacheMiss, c.Touch("kept", 0))
}

func TestBackendPanicGivesNoOneAWrongReply(t *testing.T) {
	b := newMapBackend()
	c := NewClient(b, time.Second)
	require.NoError(t, c.Set(&memcache.Item{Key: "a"}))
	b.before = func(string) error { panic("bug") }
	require.Panics(t, func() { _, _ = c.Get("a") })
	b.before = nil
	_, err := c.Get("b")
	require.ErrorContains(t, err, "after a panic")
	_, err = c.Get("b")
	assert.Same(t, memcache.ErrCacheMiss, err)
}

func TestConcurrentCallersGetTheirOwnValues(t *testing.T) {
	c := NewClient(newMapBackend(), time.Second)
	var callers sync.WaitGroup
	for i := range 64 {
		callers.Go(func() {
			item := &memcache.Item{Key: fmt.Sprint(i), Value: bytes.Repeat([]byte{byte(i)}, 1+100*i)}
			for range 20 {
				assert.NoError(t, c.Set(item))
				if got, err := c.Get(item.Key); assert.NoError(t, err) {
					assert.Equal(t, item.Value, got.Value)
				}
			}
		})
	}
	callers.Wait()
}

func memory() (allocated, live int64) {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.TotalAlloc), int64(stats.HeapAlloc)
}

func TestHugeValueIsBufferedOnceAndLetGo(t *testing.T) {
	const size = 16 << 20
	c := NewClient(newMapBackend(), time.Second)
	item := &memcache.Item{Key: "a", Value: make([]byte, size)}
	allocatedBefore, liveBefore := memory()
	require.NoError(t, c.Set(item))
	_, err := c.Get("a")
	require.NoError(t, err)
	require.NoError(t, c.DeleteAll()) // on another connection
	allocated, live := memory()
	assert.Less(t, allocated-allocatedBefore, int64(size*7/2), "one copy each: ours, the backend's and gomemcache's")
	assert.Less(t, live-liveBefore, int64(size/4))
	runtime.KeepAlive(c)
	runtime.KeepAlive(item)
}
