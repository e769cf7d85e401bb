// Package textserver is the server side of memcached's classic text protocol.
// NewClient serves it in memory to a gomemcache client, and Server on sockets.
package textserver

import "github.com/bradfitz/gomemcache/memcache"

// Backend runs the commands, and bounds its own time. It reports a miss, a
// conflict, an item not stored and a malformed key with gomemcache's errors.
//
// It must not use an item or its Value after returning, and must not change a
// Value that it has returned. It may keep keys.
type Backend interface {
	Get(key string) (memcache.Item, error)
	// GetMulti calls hit for each key that has an item, in order, and may then return an error. Keys may repeat.
	GetMulti(keys []string, hit func(memcache.Item)) error
	GetAndTouch(key string, seconds int32) (memcache.Item, error)
	Set(item *memcache.Item) error
	Add(item *memcache.Item) error
	Replace(item *memcache.Item) error
	Append(item *memcache.Item) error
	Prepend(item *memcache.Item) error
	CompareAndSwap(item *memcache.Item) error
	Delete(key string) error
	Touch(key string, seconds int32) error
	Increment(key string, delta uint64) (uint64, error)
	Decrement(key string, delta uint64) (uint64, error)
	FlushAll() error
	Ping() error
}

// ReplyError is an error that is sent as this reply line, such as
// "SERVER_ERROR object too large for cache". It may be wrapped.
type ReplyError string

func (e ReplyError) Error() string { return string(e) }
