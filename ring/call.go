package ring

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

// A Call is one caller's commands, which run in order on one connection.
type Call struct {
	commands []Command
	size     int // of the request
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

	// A call of [Node.Run] is used again, once neither its caller nor a sender holds it. So its
	// done is always the same channel, wake, which is sent to and never closed.
	// One that gives up or is cancelled keeps a holder for good, and is left to the garbage collector.
	wake    chan struct{}
	holders atomic.Int32
}

func newCall(commands []Command) *Call {
	return &Call{commands: commands, patience: patienceOf(commands)}
}

func patienceOf(commands []Command) tier.Patience {
	return tier.Patience{Cover: tier.CoverOfAll(len(commands), func(i int) *tier.Cover { return commands[i].Cover })}
}

// spareCall returns a call with copies of the commands, which its caller has to release.
func (n *Node) spareCall(commands []Command) *Call {
	c := n.spareCalls.Get()
	if c.wake == nil {
		c.wake = make(chan struct{}, 1)
	}
	c.commands, c.patience = append(c.commands, commands...), patienceOf(commands)
	c.holders.Store(1)
	return c
}

func (n *Node) release(c *Call) {
	if c.wake != nil && c.holders.Add(-1) == 0 {
		clear(c.commands)
		*c = Call{commands: c.commands[:0], wake: c.wake}
		n.spareCalls.Put(c)
	}
}

// Weight is roughly how many bytes the call moves.
func (c *Call) Weight() int { return c.weight }

// Sent is roughly how many of those are the request's.
func (c *Call) Sent() int { return c.size }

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
		c.next().Cover.Give()
	}
	switch c.answered++; {
	case !c.finished() || c.done == nil:
	case c.done == c.wake:
		c.wake <- struct{}{}
	default:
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
	return !c.sent || !anyOf(c.commands[c.answered:], (*Command).conditional)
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
func anyCommand(calls []*Call, test func(*Command) bool) bool {
	return slices.ContainsFunc(calls, func(call *Call) bool { return anyOf(call.commands, test) })
}

// anyOf is [slices.ContainsFunc] without a copy of each command.
func anyOf(commands []Command, test func(*Command) bool) bool {
	for i := range commands {
		if test(&commands[i]) {
			return true
		}
	}
	return false
}

// verdict is the failure that fits how far the call got.
func (c *Call) verdict(cause error) error {
	if c.sent {
		return tier.OutcomeUnknown(cause)
	}
	return tier.Unavailable(cause)
}

func (c *Call) fail(cause error) { c.answerAll(c.verdict(cause)) }
