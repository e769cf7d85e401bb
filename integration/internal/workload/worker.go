package workload

import (
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/twinring/twinring/integration/internal/history"
)

// tokensHeld is how many reads a worker keeps, to try their tokens later.
const tokensHeld = 16

// Keys choose the key of each kind of call. The kinds must share none.
type Keys interface {
	// Value is for every kind of write and plain read.
	Value(r *rand.Rand, writing bool) string
	// Row is for Fetch, and the writes that invalidate it.
	Row(r *rand.Rand) string
	// Lock starts with [history.LockPrefix].
	Lock(r *rand.Rand) string
	// Counter is new for each call with one client.
	Counter(client, serial int) string
}

// A Worker picks one call after another. Each of its methods makes one, or a few
// that belong together.
type Worker struct {
	*Caller
	Rand *rand.Rand
	Keys Keys

	tokens   []history.Call
	counter  string
	counters int
}

// UpTo returns a random duration below d.
func (w *Worker) UpTo(d time.Duration) time.Duration { return time.Duration(w.Rand.Int64N(int64(d))) }

// UseValue writes or reads an ordinary value.
func (w *Worker) UseValue() {
	writable := func() string { return w.Keys.Value(w.Rand, true) }
	write := func(ops ...history.Op) { w.Perform(history.Call{Op: ops[w.Rand.IntN(len(ops))], Key: writable()}) }
	readable := func() string { return w.Keys.Value(w.Rand, false) }
	switch dice := w.Rand.IntN(100); {
	case dice < 23:
		write(history.Set)
	case dice < 26:
		w.WriteMulti(history.Set, writable(), writable(), writable())
	case dice < 33:
		write(history.Delete)
	case dice < 34:
		w.WriteMulti(history.Delete, writable(), writable())
	case dice < 37: // only a client that makes them often sends conditional writes without a read
		for range 5 {
			write(history.Add, history.Update)
			time.Sleep(w.UpTo(history.Timeout / 8))
		}
	case dice < 44:
		write(history.Add, history.Replace, history.Append, history.Prepend, history.Update, history.Touch, history.GetAndTouch)
	case dice < 47:
		w.swap(w.Perform(history.Call{Op: history.Get, Key: writable()}))
	case dice < 52 && len(w.tokens) > 0:
		w.swap(w.tokens[w.Rand.IntN(len(w.tokens))])
	case dice < 62:
		w.GetMulti(readable(), readable(), readable())
	default:
		if read := w.Perform(history.Call{Op: history.Get, Key: readable()}); len(w.tokens) < tokensHeld {
			w.tokens = append(w.tokens, read)
		} else {
			w.tokens[w.Rand.IntN(tokensHeld)] = read
		}
	}
}

func (w *Worker) swap(read history.Call) {
	if read.Token != 0 {
		w.Perform(history.Call{Op: history.CAS, Key: read.Key, Token: read.Token})
	}
}

// UseRow reads rows through the cache, or invalidates or rewrites one.
func (w *Worker) UseRow() {
	key := w.Keys.Row(w.Rand)
	switch dice := w.Rand.IntN(100); {
	case dice < 25:
		w.Perform(history.Call{Op: history.Delete, Key: key})
	case dice < 30:
		w.Perform(history.Call{Op: history.Set, Key: key})
	case dice < 40:
		w.Fetch(w.UpTo(history.Timeout/2), key, w.Keys.Row(w.Rand))
	default:
		w.Fetch(w.UpTo(history.Timeout/2), key)
	}
}

// LockAndCount tries a lock that all clients want, and moves a counter of its own.
func (w *Worker) LockAndCount() {
	w.Perform(history.Call{Op: history.Add, Key: w.Keys.Lock(w.Rand)})
	if w.counter == "" {
		w.counters++
		key := w.Keys.Counter(w.ID, w.counters)
		if w.Perform(history.Call{Op: history.Add, Key: key, Value: strconv.Itoa(history.CounterStart)}).Outcome == history.OK {
			w.counter = key
		}
		return
	}
	op := history.Increment
	if w.Rand.IntN(4) == 0 {
		op = history.Decrement
	}
	if w.Perform(history.Call{Op: op, Key: w.counter}).Outcome == history.Miss {
		w.counter = ""
	} else if w.Rand.IntN(3) == 0 { // by now the client may hold a lease
		w.LockAndCount()
	}
}
