package textserver

import (
	"bytes"
	"strconv"
	"sync"

	"github.com/bradfitz/gomemcache/memcache"
)

// mapBackend is a memcached whose only expiry is a negative one.
type mapBackend struct {
	mu     sync.RWMutex
	items  map[string]memcache.Item
	lastID uint64
	// before, if set, sees each call's key first, and may fail the call.
	before func(key string) error
}

func newMapBackend() *mapBackend { return &mapBackend{items: map[string]memcache.Item{}} }

func (b *mapBackend) check(key string) error {
	if b.before == nil {
		return nil
	}
	return b.before(key)
}

// change stores what edit leaves in the key's item, unless edit fails or the
// key is absent, in which case it returns ifAbsent if that is an error.
func (b *mapBackend) change(key string, ifAbsent error, edit func(*memcache.Item) error) error {
	if err := b.check(key); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	item, found := b.items[key]
	if !found && ifAbsent != nil {
		return ifAbsent
	}
	if err := edit(&item); err != nil {
		return err
	}
	if b.items[key] = item; item.Expiration < 0 {
		delete(b.items, key)
	}
	return nil
}

func (b *mapBackend) write(item *memcache.Item, parts ...[]byte) error {
	b.lastID++
	item.Value, item.CasID = bytes.Join(parts, nil), b.lastID
	return nil
}

func (b *mapBackend) overwrite(old, item *memcache.Item) error {
	*old = *item
	return b.write(old, item.Value)
}

func (b *mapBackend) Get(key string) (memcache.Item, error) {
	if err := b.check(key); err != nil {
		return memcache.Item{}, err
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	if item, ok := b.items[key]; ok {
		return item, nil
	}
	return memcache.Item{}, memcache.ErrCacheMiss
}

func (b *mapBackend) GetMulti(keys []string, hit func(memcache.Item)) (lastErr error) {
	for _, key := range keys {
		if item, err := b.Get(key); err == nil {
			hit(item)
		} else if err != memcache.ErrCacheMiss {
			lastErr = err
		}
	}
	return lastErr
}

func (b *mapBackend) GetAndTouch(key string, seconds int32) (item memcache.Item, err error) {
	err = b.change(key, memcache.ErrCacheMiss, func(old *memcache.Item) error {
		old.Expiration = seconds
		item = *old
		return nil
	})
	return item, err
}

func (b *mapBackend) Touch(key string, seconds int32) error {
	_, err := b.GetAndTouch(key, seconds)
	return err
}

func (b *mapBackend) Delete(key string) error { return b.Touch(key, -1) }

func (b *mapBackend) Set(item *memcache.Item) error {
	return b.change(item.Key, nil, func(old *memcache.Item) error { return b.overwrite(old, item) })
}

func (b *mapBackend) Add(item *memcache.Item) error {
	return b.change(item.Key, nil, func(old *memcache.Item) error {
		if old.CasID != 0 {
			return memcache.ErrNotStored
		}
		return b.overwrite(old, item)
	})
}

func (b *mapBackend) Replace(item *memcache.Item) error {
	return b.change(item.Key, memcache.ErrNotStored, func(old *memcache.Item) error { return b.overwrite(old, item) })
}

func (b *mapBackend) Append(item *memcache.Item) error {
	return b.change(item.Key, memcache.ErrNotStored, func(old *memcache.Item) error { return b.write(old, old.Value, item.Value) })
}

func (b *mapBackend) Prepend(item *memcache.Item) error {
	return b.change(item.Key, memcache.ErrNotStored, func(old *memcache.Item) error { return b.write(old, item.Value, old.Value) })
}

func (b *mapBackend) CompareAndSwap(item *memcache.Item) error {
	return b.change(item.Key, memcache.ErrCacheMiss, func(old *memcache.Item) error {
		if old.CasID != item.CasID {
			return memcache.ErrCASConflict
		}
		return b.overwrite(old, item)
	})
}

func (b *mapBackend) count(key string, step func(uint64) uint64) (n uint64, err error) {
	err = b.change(key, memcache.ErrCacheMiss, func(old *memcache.Item) error {
		before, err := strconv.ParseUint(string(bytes.TrimSpace(old.Value)), 10, 64)
		if err != nil {
			return ReplyError("CLIENT_ERROR cannot increment or decrement non-numeric value")
		}
		n = step(before)
		digits := strconv.AppendUint(nil, n, 10)
		return b.write(old, digits, bytes.Repeat([]byte(" "), max(len(old.Value)-len(digits), 0)))
	})
	return n, err
}

func (b *mapBackend) Increment(key string, delta uint64) (uint64, error) {
	return b.count(key, func(n uint64) uint64 { return n + delta })
}

func (b *mapBackend) Decrement(key string, delta uint64) (uint64, error) {
	return b.count(key, func(n uint64) uint64 { return n - min(n, delta) })
}

func (b *mapBackend) FlushAll() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.items)
	return b.check("")
}

func (b *mapBackend) Ping() error { return b.check("") }
