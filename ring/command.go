package ring

import (
	"errors"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/tier"
)

// Refusals by a healthy node, besides gomemcache's own.
var (
	ErrTooLarge   = errors.New("twinring: object too large for cache")
	ErrNoFlush    = errors.New("twinring: the server does not allow flush_all")
	ErrNotNumeric = errors.New("twinring: cannot increment or decrement non-numeric value")
)

var errUnknownVerb = errors.New("the command has no such verb")

// A Verb says what a [Command] does.
type Verb uint8

// The verbs. Those from Add on are conditional, and are never sent twice.
const (
	Get Verb = iota
	// Inspect is Get that also sets Expiration to the time the item has left. A
	// server without meta commands cannot say, and leaves a time in the past. On
	// any other it does not count as a use of the item.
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
	// accepts. It is zero if that server has CAS disabled. The reply to a Set has
	// the new item's, or zero if the server is older than 1.6.10 or a proxy.
	memcache.Item
	// Number is a counter's delta, and then its new value.
	Number uint64
	// Incarnation is that of the server process that the command was last sent to.
	Incarnation uint64
	// OnlyOn, if not zero, keeps the command and the rest of its call from being sent to
	// any other incarnation. They then fail as unavailable.
	OnlyOn uint64
	// Cover lets the call give up soon if the node has a backlog, once every command of the call is covered.
	// It then fails as unavailable. A write that the node takes gives the cover to the others that share it.
	Cover *tier.Cover
	// Room may refuse the value that a read finds. Withheld is then its size, and Value is nil.
	Room     tier.Room
	Withheld int
	// Resent means that a connection to the process of Incarnation broke after the command was
	// first sent. That first copy may yet run, even after a later command.
	Resent bool
	// NoValue makes an Inspect ask only for the item's flags and token. A server without meta commands sends the value too.
	// On a Touch it says that the caller has no use for the value.
	NoValue bool
	// Bump makes an Inspect count as a use of the item, which puts off its eviction.
	Bump bool
	// FirstUse means that a bump with NoValue found an item that had never been read.
	FirstUse bool

	// recache is the right to reload an item that another program has marked as stale. memcached
	// gives it to the next meta read, asked or not. A Delete that has it hands it back.
	recache bool
	// metaSet means that a Set is sent in the form whose reply has the new cas id.
	metaSet bool

	Err error
}

// CheckKey refuses a key that could be taken for part of a command.
func CheckKey(key string) error {
	if !tier.IsKey(key) {
		return memcache.ErrMalformedKey
	}
	return nil
}

// On returns the command that applies verb to key.
func On(verb Verb, key string) Command {
	return Command{Verb: verb, Item: memcache.Item{Key: key}}
}

func (c *Command) hasKey() bool { return c.Verb != Flush && c.Verb != Ping }

func (c *Command) readsValue() bool { return c.Verb <= Inspect && !c.NoValue }

func (c *Command) writes() bool { return c.Verb > Inspect && c.Verb != Ping }

func (c *Command) conditional() bool { return c.Verb >= Add }

func (c *Command) flushes() bool { return c.Verb == Flush }

func (c *Command) wasAnswered() bool { return !tier.Failed(c.Err) }
