// Package workload makes the calls of the simulator and the soak, and records them
// for package history.
package workload

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
)

// longTTL outlasts any run, so a touch changes nothing that the checker looks at.
const longTTL = time.Hour

// A Caller is one client. It is safe for concurrent use.
type Caller struct {
	ID     int
	Cache  *client.Client
	Now    func() history.Moment
	Record func(history.Call)

	serial atomic.Int64
}

// begin also records a write, as unknown, in case the client dies during it.
func (c *Caller) begin(k history.Call) history.Call {
	k.ID, k.Client, k.Outcome, k.When = int(c.serial.Add(1)), c.ID, history.Unknown, history.Span{From: c.Now(), To: history.Forever}
	if k.Value == "" && k.HasValue() {
		k.Value = strconv.Itoa(c.ID) + "." + strconv.Itoa(k.ID)
	}
	if k.IsWrite() {
		c.Record(k)
	}
	return k
}

func (c *Caller) end(k history.Call, r client.Result, err error) history.Call {
	k.When.To, k.Outcome = c.Now(), outcomeOf(err)
	if k.IsRead() {
		k.Value, k.Token, k.Source, k.Stale = string(r.Value), r.CasID, r.Source, r.Stale
	}
	if k.Outcome == history.Failed || k.Outcome == history.Unknown || k.Outcome == history.Broken {
		k.Err = err.Error()
	}
	c.Record(k)
	return k
}

// Perform makes a call on one key, and returns it with its outcome.
func (c *Caller) Perform(k history.Call) history.Call {
	k = c.begin(k)
	var (
		ctx  = context.Background()
		item = &memcache.Item{Key: k.Key, Value: []byte(k.Value), Expiration: int32(k.TTL.Seconds()), CasID: k.Token}
		r    client.Result
		err  error
	)
	switch k.Op {
	case history.Set:
		err = c.Cache.Set(ctx, item)
	case history.Delete:
		err = c.Cache.Delete(ctx, k.Key)
	case history.Flush:
		err = c.Cache.FlushAll(ctx)
	case history.Add:
		err = c.Cache.Add(ctx, item)
	case history.Replace:
		err = c.Cache.Replace(ctx, item)
	case history.Append:
		item.Value = []byte(history.Joint + k.Value)
		err = c.Cache.Append(ctx, item)
	case history.Prepend:
		item.Value = []byte(k.Value + history.Joint)
		err = c.Cache.Prepend(ctx, item)
	case history.CAS:
		err = c.Cache.CompareAndSwap(ctx, item)
	case history.Update:
		_, err = c.Cache.Update(ctx, k.Key, 0, func([]byte, bool) ([]byte, error) { return item.Value, nil })
	case history.Increment:
		k.Number, err = c.Cache.Increment(ctx, k.Key, 1)
	case history.Decrement:
		k.Number, err = c.Cache.Decrement(ctx, k.Key, 1)
	case history.Touch:
		err = c.Cache.Touch(ctx, k.Key, int32(longTTL.Seconds()))
	case history.GetAndTouch:
		r, err = c.Cache.GetAndTouch(ctx, k.Key, int32(longTTL.Seconds()))
	default:
		r, err = c.Cache.Get(ctx, k.Key)
	}
	return c.end(k, r, err)
}

func (c *Caller) beginEach(op history.Op, keys []string) (calls []history.Call) {
	for _, key := range keys {
		calls = append(calls, c.begin(history.Call{Op: op, Key: key}))
	}
	return calls
}

func (c *Caller) endEach(calls []history.Call, results map[string]client.Result, err error) {
	for _, k := range calls {
		switch r, found := results[k.Key]; {
		case found:
			c.end(k, r, nil)
		case err == nil:
			c.end(k, r, memcache.ErrCacheMiss)
		default: // the error may be another key's, so this one's outcome is open
		}
	}
}

// GetMulti reads the keys in one call.
func (c *Caller) GetMulti(keys ...string) {
	calls := c.beginEach(history.GetMulti, keys)
	results, err := c.Cache.GetMulti(context.Background(), keys)
	c.endEach(calls, results, err)
}

// WriteMulti sets or deletes the keys in one call.
func (c *Caller) WriteMulti(op history.Op, keys ...string) {
	var (
		calls []history.Call
		items []*memcache.Item
		err   error
	)
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	for _, key := range keys {
		k := c.begin(history.Call{Op: op, Key: key, Batched: true})
		calls, items = append(calls, k), append(items, &memcache.Item{Key: key, Value: []byte(k.Value)})
	}
	if op == history.Set {
		err = c.Cache.SetMulti(context.Background(), items)
	} else {
		err = c.Cache.DeleteMulti(context.Background(), keys)
	}
	for _, k := range calls {
		if multi, ok := errors.AsType[*client.MultiError](err); ok {
			c.end(k, client.Result{}, multi.Failed[k.Key])
		} else {
			c.end(k, client.Result{}, err)
		}
	}
}

// Fetch reads one key, or several with FetchMulti. A load takes as long as slowness.
func (c *Caller) Fetch(slowness time.Duration, keys ...string) {
	calls := c.beginEach(history.Fetch, keys)
	load := func(keys []string) map[string][]byte {
		loads, values := c.beginEach(history.Load, keys), make(map[string][]byte)
		time.Sleep(slowness)
		for _, l := range loads {
			l.Asked, values[l.Key] = calls[0].When.From, []byte(l.Value)
			c.end(l, client.Result{}, nil)
		}
		return values
	}
	// A dead holder's lease is not worth waiting out.
	ctx, cancel := context.WithTimeout(context.Background(), history.Bound)
	defer cancel()
	if len(keys) > 1 {
		results, err := c.Cache.FetchMulti(ctx, keys, longTTL, func(_ context.Context, keys []string) (map[string][]byte, error) {
			return load(keys), nil
		})
		c.endEach(calls, results, err)
		return
	}
	r, err := c.Cache.Fetch(ctx, keys[0], longTTL, func(context.Context) ([]byte, error) { return load(keys)[keys[0]], nil })
	if err == nil || ctx.Err() == nil {
		c.end(calls[0], r, err)
	}
}

func outcomeOf(err error) history.Outcome {
	switch {
	case err == nil:
		return history.OK
	case errors.Is(err, memcache.ErrCacheMiss):
		return history.Miss
	case errors.Is(err, memcache.ErrNotStored), errors.Is(err, memcache.ErrCASConflict):
		return history.Refused
	case errors.Is(err, client.ErrUnavailable):
		return history.Failed
	case errors.Is(err, client.ErrOutcomeUnknown):
		return history.Unknown
	}
	return history.Broken
}
