package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

const (
	workers = 5
	// pause is a worker's mean rest between calls.
	pause = 12 * time.Millisecond

	valueKeys = 300
	rowKeys   = 12
	// lockEvery is how often a new lock comes up for grabs.
	lockEvery  = 100 * time.Millisecond
	tokensHeld = 64
)

// A worker makes one call after another.
type worker struct {
	*child
	*rand.Rand
	epoch int
	began moment

	tokens  []call // reads whose tokens are kept for later
	counter string
}

func (c *child) startTraffic(epoch int, began moment) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for i, step := range [workers]func(*worker){(*worker).useValue, (*worker).useValue, (*worker).useValue, (*worker).useRow, (*worker).lockAndCount} {
		w := &worker{child: c, epoch: epoch, began: began, Rand: rand.New(rand.NewPCG(c.Seed, uint64(epoch<<32|c.ID<<8|i)))}
		running.Go(func() {
			for ctx.Err() == nil {
				step(w)
				time.Sleep(w.upTo(2 * pause))
			}
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}

func (w *worker) upTo(d time.Duration) time.Duration { return time.Duration(w.Int64N(int64(d))) }

// valueKey is skewed: hot keys have races, and cold ones stay wrong for long enough to be seen.
func (w *worker) valueKey() string {
	u := w.Float64()
	return values.key(w.epoch, strconv.Itoa(int(u*u*valueKeys)))
}

func (w *worker) useValue() {
	key := w.valueKey()
	switch dice := w.IntN(100); {
	case dice < 20:
		w.perform(call{Op: opSet, Key: key})
	case dice < 25:
		w.perform(call{Op: opDelete, Key: key})
	case dice < 30:
		w.swap(w.perform(call{Op: opGet, Key: key}))
	case dice < 36 && len(w.tokens) > 0:
		w.swap(w.tokens[w.IntN(len(w.tokens))])
	case dice < 55:
		w.getMulti(key, w.valueKey(), w.valueKey(), w.valueKey())
	default:
		if read := w.perform(call{Op: opGet, Key: key}); len(w.tokens) < tokensHeld {
			w.tokens = append(w.tokens, read)
		} else {
			w.tokens[w.IntN(tokensHeld)] = read
		}
	}
}

func (w *worker) swap(read call) {
	if read.Token != 0 {
		w.perform(call{Op: opCAS, Key: read.Key, Token: read.Token})
	}
}

func (w *worker) getMulti(keys ...string) {
	var calls []call
	for _, key := range keys {
		calls = append(calls, w.begin(call{Op: opGetMulti, Key: key}))
	}
	results, err := w.cache.GetMulti(context.Background(), keys)
	for _, k := range calls {
		switch r, found := results[k.Key]; {
		case found:
			w.end(k, r, nil)
		case err == nil:
			w.end(k, r, memcache.ErrCacheMiss)
		default: // the error may be another key's, so this one's outcome is open
		}
	}
}

// useRow reads a row through the cache, or changes it at the origin and invalidates it.
func (w *worker) useRow() {
	key := rows.key(w.epoch, strconv.Itoa(w.IntN(rowKeys)))
	if w.IntN(4) == 0 {
		_, err := w.origin.Increment(key, 1)
		exitOn(err)
		w.perform(call{Op: opDelete, Key: key})
		return
	}
	fetch, slowness := w.begin(call{Op: opFetch, Key: key}), w.upTo(timeout/2)
	// A dead holder's lease is not worth waiting out.
	ctx, cancel := context.WithTimeout(context.Background(), bound)
	defer cancel()
	r, err := w.cache.Fetch(ctx, key, time.Minute, func(context.Context) ([]byte, error) {
		load := w.begin(call{Op: opLoad, Key: key, Asked: fetch.When.From})
		row, err := w.origin.Get(key)
		exitOn(err)
		time.Sleep(slowness)
		load.Value, load.When.To, load.Outcome = fmt.Sprintf("%s@%s", load.Value, row.Value), w.Clock.now(), ok
		w.send(message{Call: &load})
		return []byte(load.Value), nil
	})
	if err == nil || ctx.Err() == nil {
		w.end(fetch, r, err)
	}
}

// lockAndCount tries a lock that all clients want, and increments a counter of its own.
func (w *worker) lockAndCount() {
	newest := int((w.Clock.now() - w.began) / lockEvery)
	w.perform(call{Op: opAdd, Key: locks.key(w.epoch, strconv.Itoa(max(newest-w.IntN(30), 0)))})
	if w.counter == "" {
		key := counters.key(w.epoch, fmt.Sprintf("%d.%d", w.ID, w.serial.Add(1)))
		if w.perform(call{Op: opAdd, Key: key, Value: "0"}).Outcome == ok {
			w.counter = key
		}
	} else if w.perform(call{Op: opIncrement, Key: w.counter}).Outcome == miss {
		w.counter = ""
	}
}
