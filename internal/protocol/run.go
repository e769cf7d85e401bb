package protocol

import (
	"bytes"
	"errors"
	"strconv"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/tier"
)

const (
	// maxCreations bounds the tries of a write whose item keeps appearing and vanishing.
	maxCreations = 4

	errNoExpiry ReplyError = "SERVER_ERROR the key's node cannot tell an item's remaining time"
)

// run makes the calls that r takes.
func (r *request) run(b Backend, room tier.Room) {
	if r.noValue {
		room = tier.NoRoom
	}
	before, expiration := 0, r.Expiration
	if r.amends() && r.wantsToken {
		before = inspect(b, r.Key, tier.NoRoom).size()
	}
	if r.creates {
		r.changeOrCreate(b)
	} else {
		b.Do(&r.Call, room)
	}
	if r.size = len(r.Value); r.noValue {
		r.Value, r.Withheld = nil, 0
	}
	if r.tooLarge && (r.Err == nil || errors.Is(r.Err, memcache.ErrCacheMiss)) {
		r.Err = ErrTooLarge
	}
	if r.touches && r.Err == nil && r.Withheld == 0 {
		r.touch(b)
	}
	if r.Verb != Get && r.Err == nil {
		r.describeOutcome(b, before)
	}
	if r.swapsTwice && r.Err == nil && r.CasID != 0 {
		b.Do(&Call{Verb: CompareAndSwap, Item: memcache.Item{Key: r.Key, Value: r.Value, Flags: r.Flags, Expiration: expiration, CasID: r.CasID}}, nil)
	}
	if r.Expiry && r.Err == nil && r.Withheld == 0 && r.Expiration < 0 {
		r.Err = errNoExpiry
	}
}

// touch follows a read or a count. The value comes first, since one that finds no room has to be read again.
func (r *request) touch(b Backend) {
	touch := Call{Verb: Touch, Item: memcache.Item{Key: r.Key, Expiration: r.touchFor}}
	b.Do(&touch, nil)
	switch missed := errors.Is(touch.Err, memcache.ErrCacheMiss); {
	case touch.Err == nil:
		if r.Expiration = r.touchFor; r.touchFor < 0 {
			r.Expiration = expiry.Past
		}
	case missed && r.Verb != Get: // the count stands, and a delete has followed it
	case !missed && r.readsAnyway:
	default:
		r.Value, r.Err = nil, touch.Err
	}
}

func inspect(b Backend, key string, room tier.Room) *Call {
	call := &Call{Verb: Inspect, Item: memcache.Item{Key: key}}
	b.Do(call, room)
	return call
}

// changeOrCreate creates with Add, so that of two clients which both find nothing, the second changes the first's item.
func (r *request) changeOrCreate(b Backend) {
	change := r.Call
	create := Call{Verb: Add, Item: memcache.Item{Key: r.Key, Value: r.Value, Flags: r.Flags, Expiration: r.createdFor}}
	if r.isCounter() {
		create.Value = strconv.AppendUint(nil, r.initial, 10)
	}
	for range maxCreations {
		r.Call = change
		if b.Do(&r.Call, nil); !errors.Is(r.Err, memcache.ErrCacheMiss) && !errors.Is(r.Err, memcache.ErrNotStored) {
			return
		}
		b.Do(&create, nil)
		if r.Number, r.Err = r.initial, create.Err; !errors.Is(r.Err, memcache.ErrNotStored) {
			return
		}
	}
}

// describeOutcome reads the item after a write, if the client wants to know what the write's own reply does not say.
// It takes the token only of the value that r left. Otherwise:
//
//  1. We add v, and Z replaces it with u before we read.
//  2. Our client is given u's token, takes it for v's, and overwrites a value that it never saw.
//
// An Append or Prepend left as much as was there before, and its own value.
func (r *request) describeOutcome(b Backend, before int) {
	if r.Verb != Set {
		r.CasID = 0
	}
	if (!r.wantsToken || r.CasID != 0) && !r.Expiry && (!r.wantsSize || !r.amends()) {
		return
	}
	size := before + len(r.Value)
	switch now := inspect(b, r.Key, func(n int) bool { return n == size }); {
	case now.Err == nil:
		if r.Expiration = now.Expiration; (r.isCounter() || now.size() == size) && r.hasLeft(&now.Item) {
			r.CasID = now.CasID
		}
		if r.amends() {
			r.size = now.size()
		}
	case r.Expiry && !errors.Is(now.Err, memcache.ErrCacheMiss):
		r.Err = now.Err
	default:
		r.Expiration = expiry.Past
	}
}

// hasLeft reports whether item shows r's write.
func (r *request) hasLeft(item *memcache.Item) bool {
	switch r.Verb {
	case Increment, Decrement:
		return string(bytes.TrimRight(item.Value, " ")) == strconv.FormatUint(r.Number, 10)
	case Append:
		return bytes.HasSuffix(item.Value, r.Value)
	case Prepend:
		return bytes.HasPrefix(item.Value, r.Value)
	default:
		return item.Flags == r.Flags && bytes.Equal(item.Value, r.Value)
	}
}
