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
	// noToken stands in for a cas id that is not known. Like any token that no node gave, it
	// loses every comparison, whereas a client that sends 0 back gets an unconditional write.
	noToken = 1

	errNoExpiry ReplyError = "SERVER_ERROR the key's node cannot tell an item's remaining time"
)

// A request is one command in any of the protocols, or one key of a classic get.
type request struct {
	Call
	// answer words the outcome in the protocol that the request came in.
	answer func(*session, *request)

	// These ask for more than the Call does.
	wantsToken           bool // the cas id after a write
	noValue              bool // a Get's value is of no use, nor its size
	tooLarge             bool // it is the Delete that stands for a refused Set, which leaves no older value
	creates              bool // a counter, Append or Prepend adds an item that is missing
	touches              bool // a Get or a counter gives the item a new expiry afterwards
	readsAnyway          bool // a Get stands though an outage fails its touch, as in the library's GetAndTouch
	createdFor, touchFor int32
	initial              uint64 // of a counter that is created
	wantsSize            bool
	size                 int // of the value that a write left

	// swapsTwice stores the same item again after a quiet binary swap, unless another write comes first. memcached's ids only
	// rise, so memccapable takes the id that it compared, less one, for a wrong one. Our tokens are ids with some bits flipped,
	// and the next may be just that. The one after it never is, as its last bit is the same as the first's.
	swapsTwice bool

	// These are for answer.
	quiet  bool
	last   bool   // key of a classic get
	text   string // a classic command's reply on success, or a meta command's flags
	opcode byte
	opaque uint32

	// These are the pipeline's.
	done     bool
	needs    int  // the memory to reserve for the value that it will find, if that is known
	reserved bool // that has been done
	held     int  // the memory that its value has been given
}

// isPlainGet and isPlainSet are true of the requests that can share a call to the backend.
func (r *request) isPlainGet() bool { return r.mayShareRead() && r.needs == 0 }

func (r *request) mayShareRead() bool { return r.Verb == Get && !r.Expiry && !r.NoBump && !r.touches }

func (r *request) isPlainSet() bool { return r.Verb == Set && !r.wantsToken && !r.wantsSize }

// refuse gives r an outcome without running it.
func (r *request) refuse(err error) { r.Verb, r.Err = 0, err }

func (r *request) token() uint64 { return max(r.CasID, noToken) }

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

// readAndTouch makes r a Get that gives its item a new expiry.
func (r *request) readAndTouch(seconds int32) { r.Verb, r.touches, r.touchFor = Get, true, seconds }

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

func (r *request) isCounter() bool { return r.Verb == Increment || r.Verb == Decrement }

func (r *request) amends() bool { return r.Verb == Append || r.Verb == Prepend }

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

// deleteIfUnchanged makes r a Delete that compares a token: a swap for an item that has expired.
func (r *request) deleteIfUnchanged(token uint64) {
	r.Verb, r.CasID, r.Expiration = CompareAndSwap, token, -1
}
