// Package textserver is the server side of memcached's classic text protocol.
// NewClient serves it in memory to a gomemcache client, and Server on sockets.
package textserver

import (
	"context"

	"github.com/bradfitz/gomemcache/memcache"
)

// Backend runs the commands, and bounds its own time. It reports a miss, a
// conflict, an item not stored and a malformed key with gomemcache's errors.
//
// It must not use an item or its Value after returning, and must not change a
// Value that it has returned. It may keep keys.
type Backend interface {
	Get(ctx context.Context, key string) (memcache.Item, error)
	// GetMulti may return items together with an error. Keys may repeat.
	GetMulti(ctx context.Context, keys []string) (map[string]*memcache.Item, error)
	GetAndTouch(ctx context.Context, key string, seconds int32) (memcache.Item, error)
	Set(ctx context.Context, item *memcache.Item) error
	Add(ctx context.Context, item *memcache.Item) error
	Replace(ctx context.Context, item *memcache.Item) error
	Append(ctx context.Context, item *memcache.Item) error
	Prepend(ctx context.Context, item *memcache.Item) error
	CompareAndSwap(ctx context.Context, item *memcache.Item) error
	Delete(ctx context.Context, key string) error
	Touch(ctx context.Context, key string, seconds int32) error
	Increment(ctx context.Context, key string, delta uint64) (uint64, error)
	Decrement(ctx context.Context, key string, delta uint64) (uint64, error)
	FlushAll(ctx context.Context) error
	Ping(ctx context.Context) error
}

// ReplyError is an error that is sent as this reply line, such as
// "SERVER_ERROR object too large for cache". It may be wrapped.
type ReplyError string

func (e ReplyError) Error() string { return string(e) }
