package ring

import (
	"errors"

	"github.com/bradfitz/gomemcache/memcache"
)

// Refusals by a healthy node, besides gomemcache's own.
var (
	ErrTooLarge   = errors.New("twinring: object too large for cache")
	ErrNoFlush    = errors.New("twinring: the server does not allow flush_all")
	ErrNotNumeric = errors.New("twinring: cannot increment or decrement non-numeric value")
)

// A Verb says what a [Command] does.
type Verb uint8

// The verbs. Those from Add on are conditional, and are never sent twice.
const (
	Get Verb = iota
	// Inspect is Get that also sets Expiration to the time the item has left. A
	// server without meta commands cannot say, and leaves a time in the past.
	Inspect
	Set
	Delete
	Flush
	Ping
	Add
	Replace
	Append
	Prepend
	CompareAndSwap
	Touch
	Increment
	Decrement
)

// A Command is a request to a node and, once answered, the reply. One whose key
// fails [CheckKey] is not sent.
type Command struct {
	Verb Verb
	// Item's CasID is a token that only the server process that issued it
	// accepts. It is zero if that server has CAS disabled.
	memcache.Item
	// Number is a counter's delta, and then its new value.
	Number uint64
	// Incarnation is that of the server process that the command was last sent to.
	Incarnation uint64
	// OnlyOn, if not zero, keeps the command and the rest of its call from being sent to
	// any other incarnation. They then fail as unavailable.
	OnlyOn uint64
	// Resent means that a connection to that same process broke after the command was
	// first sent. That first copy may yet run, even after a later command.
	Resent bool
	Err    error
}

// CheckKey refuses a key that could be taken for part of a command.
func CheckKey(key string) error {
	if key == "" || len(key) > 250 {
		return memcache.ErrMalformedKey
	}
	for i := range len(key) {
		if key[i] <= ' ' || key[i] == 0x7f {
			return memcache.ErrMalformedKey
		}
	}
	return nil
}

// On returns the command that applies verb to key.
func On(verb Verb, key string) Command {
	return Command{Verb: verb, Item: memcache.Item{Key: key}}
}

func (c Command) hasKey() bool { return c.Verb != Flush && c.Verb != Ping }

func (c Command) writes() bool { return c.Verb > Inspect && c.Verb != Ping }

func (c Command) conditional() bool { return c.Verb >= Add }
