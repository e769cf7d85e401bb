// Package protocol is the server side of memcached's classic text, meta and binary protocols. Each is parsed
// into requests, which one pipeline runs on a [Backend]. NewClient serves in memory, and Server on sockets.
package protocol

import (
	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/tier"
)

// A Verb says what a [Call] does.
type Verb uint8

// The verbs. The zero Verb is that of a request which needs no backend.
const (
	Get Verb = iota + 1
	// Inspect is our own Get, which gives the expiry, and is neither counted nor a use of the item.
	Inspect
	// GetAndTouch cannot be refused room, and gives no CasID. It saves a connection in memory a round trip.
	GetAndTouch
	Set
	Add
	Replace
	Append
	Prepend
	CompareAndSwap
	Delete
	Touch
	Increment
	Decrement
	FlushAll
	Ping
)

// A Call is a command for a backend and, once that has run, its outcome.
type Call struct {
	Verb Verb
	// Expiry makes a Get give the item's Expiration, which is negative if that is not known.
	Expiry bool
	// NoBump keeps a Get from counting as a use of the item.
	NoBump bool
	// Item's CasID is the new item's after a Set, or zero.
	memcache.Item
	// Number is a counter's delta, and then its new value.
	Number uint64
	// Withheld is the size of a value that a read had no room for.
	Withheld int
	// Err is one of gomemcache's for a miss, a conflict or an item not stored.
	Err error
}

func (c *Call) size() int { return len(c.Value) + c.Withheld }

// A Backend answers calls in place, and bounds its own time. It may keep keys. It must not
// use a Value that it was given after returning, nor change one that it has returned.
type Backend interface {
	Do(call *Call, room tier.Room)
	// GetAll runs Gets that have no options. Keys may repeat.
	GetAll(calls []*Call, room tier.Room)
	// SetAll runs Sets of different keys, and need not give their CasIDs.
	SetAll(calls []*Call)
}

// ReplyError is an error that is sent as this reply line. It may be wrapped.
type ReplyError string

func (e ReplyError) Error() string { return string(e) }

// A backend's refusals, in memcached's words, since legacy code matches the text.
const (
	ErrTooLarge   ReplyError = "SERVER_ERROR object too large for cache"
	ErrNoRoom     ReplyError = "SERVER_ERROR out of memory storing object"
	ErrNotNumeric ReplyError = "CLIENT_ERROR cannot increment or decrement non-numeric value"
)
