package ring

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/batch"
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
	// Cover, on a call's first command, lets the call give up soon if the node has a backlog.
	// It then fails as unavailable. A write that the node takes gives the cover to the others that share it.
	Cover *tier.Cover
	// Bump makes an Inspect count as a use of the item, which puts off its eviction. The reply may lack the value.
	Bump bool
	// FirstUse means that a bump found an item that had never been read.
	FirstUse bool
	Err      error

	// recache is the right to reload an item that another program has marked as stale. memcached
	// gives it to the next meta read, asked or not. A Delete that has it hands it back.
	recache bool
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

func (c Command) flushes() bool { return c.Verb == Flush }

func (c Command) wasAnswered() bool { return !tier.Failed(c.Err) }

// A Call is one caller's commands, which run in order on one connection.
type Call struct {
	commands []Command
	first    [1]Command // backs commands in the usual case, to save an allocation
	weight   int
	patience tier.Patience
	node     *Node         // set if the call joins a queue
	answered int           // how many commands have their reply
	onlyOn   uint64        // from a command, which may have been answered since
	sent     bool          // the rest may have reached the server
	done     chan struct{} // nil if the call never joined a queue

	// These are set only for a call that runs on its caller's goroutine.
	owner     context.Context //nolint:containedctx // it ends the call
	meanwhile func()
}

func newCall(commands []Command) *Call {
	c := &Call{}
	if c.commands = append(c.first[:0], commands...); len(commands) > 0 {
		c.patience.Cover = commands[0].Cover
	}
	return c
}

// Weight is roughly how many bytes the call moves.
func (c *Call) Weight() int { return c.weight }

// GivesUp is for the queue in which the call waits.
func (c *Call) GivesUp(stretch time.Duration) bool {
	givesUp := c.patience.RunsOut(stretch, c.node.pool.cfg.Timeout)
	if givesUp {
		c.node.skipped.Add(1)
		c.fail(c.node.named(batch.ErrBacklog))
	}
	return givesUp
}

// Wait returns the answered commands. The only error is ctx's: the call then
// goes on, and its values must not be changed.
func (c *Call) Wait(ctx context.Context) ([]Command, error) {
	if c.done != nil {
		if err := tier.Await(ctx, c.done); err != nil {
			return nil, err
		}
	}
	return c.commands, nil
}

// Replies is Wait for a caller that cannot be cancelled.
func (c *Call) Replies() []Command {
	replies, _ := c.Wait(context.Background())
	return replies
}

// next is the first command without a reply.
func (c *Call) next() *Command { return &c.commands[c.answered] }

// answer moves on from the next command, and wakes the caller after the last.
func (c *Call) answer(err error) {
	if c.next().Err = err; c.next().writes() && (err == nil || err == memcache.ErrCacheMiss) { //nolint:errorlint // the parser returns it unwrapped
		c.patience.Cover.Give()
	}
	if c.answered++; c.finished() && c.done != nil {
		close(c.done)
	}
}

func (c *Call) answerAll(err error) {
	for !c.finished() {
		c.answer(err)
	}
}

func (c *Call) finished() bool { return c.answered == len(c.commands) }

func (c *Call) repeatable() bool {
	return !c.sent || !slices.ContainsFunc(c.commands[c.answered:], Command.conditional)
}

// addressTo notes which server process the rest of the call is about to be sent to,
// or ends the call if it must not be sent.
func (c *Call) addressTo(incarnation uint64) {
	for i := c.answered; i < len(c.commands) && !c.finished(); i++ {
		cmd := &c.commands[i]
		switch c.onlyOn = cmp.Or(cmd.OnlyOn, c.onlyOn); {
		case c.onlyOn != 0 && c.onlyOn != incarnation:
			c.fail(errRestarted)
		case cmd.Verb > Decrement:
			c.fail(errUnknownVerb)
		case cmd.hasKey() && CheckKey(cmd.Key) != nil:
			c.fail(memcache.ErrMalformedKey)
		default:
			cmd.Resent, cmd.Incarnation = c.sent && cmd.Incarnation == incarnation, incarnation
		}
	}
}

// anyCommand reports whether one of the calls has a command that passes test.
func anyCommand(calls []*Call, test func(Command) bool) bool {
	return slices.ContainsFunc(calls, func(call *Call) bool { return slices.ContainsFunc(call.commands, test) })
}

// verdict is the failure that fits how far the call got.
func (c *Call) verdict(cause error) error {
	if c.sent {
		return tier.OutcomeUnknown(cause)
	}
	return tier.Unavailable(cause)
}

func (c *Call) fail(cause error) { c.answerAll(c.verdict(cause)) }
