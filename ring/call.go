package ring

import (
	"context"
	"slices"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/tier"
)

// A Call is one caller's commands, which run in order on one connection.
type Call struct {
	commands []Command
	first    [1]Command // backs commands in the usual case, to save an allocation
	weight   int
	answered int           // how many commands have their reply
	sent     bool          // the rest may have reached the server
	done     chan struct{} // nil if the call never joined a queue

	// These are set only for a call that runs on its caller's goroutine.
	owner     context.Context //nolint:containedctx // it ends the call
	meanwhile func()
}

func newCall(commands []Command) *Call {
	c := &Call{}
	c.commands = append(c.first[:0], commands...)
	return c
}

// Weight is roughly how many bytes the call moves.
func (c *Call) Weight() int { return c.weight }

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
	c.next().Err = err
	if c.answered++; c.finished() && c.done != nil {
		close(c.done)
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
		switch cmd := &c.commands[i]; {
		case cmd.OnlyOn != 0 && cmd.OnlyOn != incarnation:
			c.fail(errRestarted)
		case cmd.Verb > Decrement:
			c.fail(errUnknownCommand)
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

// fail ends the call with the verdict that fits how far it got.
func (c *Call) fail(cause error) {
	verdict := tier.Unavailable
	if c.sent {
		verdict = tier.OutcomeUnknown
	}
	for !c.finished() {
		c.answer(verdict(cause))
	}
}
