package protocol

import (
	"bytes"
	"strconv"
	"sync"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/tier"
)

// mapBackend is a memcached whose only expiry is a negative one.
type mapBackend struct {
	mu     sync.Mutex
	items  map[string]memcache.Item
	lastID uint64
	// before, if set, sees each call's key first, and may fail the call.
	before func(key string) error
}

func newMapBackend() *mapBackend { return &mapBackend{items: map[string]memcache.Item{}} }

func (b *mapBackend) Do(call *Call, room tier.Room) {
	if call.Err = nil; b.before != nil {
		if call.Err = b.before(call.Key); call.Err != nil {
			return
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	old, found := b.items[call.Key]
	switch verb := call.Verb; {
	case verb == Ping:
	case verb == FlushAll:
		clear(b.items)
	case found && verb == Add, !found && verb >= Replace && verb <= Prepend:
		call.Err = memcache.ErrNotStored
	case !found && verb != Set && verb != Add:
		call.Err = memcache.ErrCacheMiss
	case verb == Get || verb == Inspect:
		if call.Value, call.Flags, call.CasID, call.Expiration = old.Value, old.Flags, old.CasID, old.Expiration; !room.Takes(len(old.Value)) {
			call.Value, call.Withheld = nil, len(old.Value)
		}
	case verb == CompareAndSwap && old.CasID != call.CasID:
		call.Err = memcache.ErrCASConflict
	default:
		b.change(call, old)
	}
}

func (b *mapBackend) change(call *Call, item memcache.Item) {
	write := func(parts ...[]byte) {
		b.lastID++
		item.Value, item.CasID = bytes.Join(parts, nil), b.lastID
	}
	switch call.Verb {
	case Delete:
		item.Expiration = -1
	case Touch, GetAndTouch:
		item.Expiration, call.Value, call.Flags = call.Expiration, item.Value, item.Flags
	case Append:
		write(item.Value, call.Value)
	case Prepend:
		write(call.Value, item.Value)
	case Increment, Decrement:
		n, err := strconv.ParseUint(string(bytes.TrimSpace(item.Value)), 10, 64)
		if err != nil {
			call.Err = ErrNotNumeric
			return
		}
		if call.Verb == Increment {
			call.Number += n
		} else {
			call.Number = n - min(n, call.Number)
		}
		digits := strconv.AppendUint(nil, call.Number, 10)
		write(digits, bytes.Repeat([]byte(" "), max(len(item.Value)-len(digits), 0)))
	default:
		item = call.Item
		write(call.Value)
		call.CasID = item.CasID
	}
	if b.items[call.Key] = item; item.Expiration < 0 {
		delete(b.items, call.Key)
	}
}

func (b *mapBackend) GetAll(calls []*Call, room tier.Room) {
	for _, call := range calls {
		b.Do(call, room)
	}
}

func (b *mapBackend) SetAll(calls []*Call) { b.GetAll(calls, nil) }

func itemOf(key, value string) memcache.Item { return memcache.Item{Key: key, Value: []byte(value)} }
