package ring

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/rawconn"
)

// A connection may have died while it lay idle, and a write sent on it would then be in doubt.
const (
	// peekAfter is the idle time after which the socket is looked at before a write. That
	// costs no round trip, but shows only a close that has arrived on a bare socket.
	peekAfter = time.Millisecond
	// pingAfter is the idle time after which it is tried before a write that cannot be repeated.
	pingAfter = 100 * time.Millisecond
	// pingAlwaysAfter is the idle time after which any write pings first: a firewall may have dropped the connection.
	pingAlwaysAfter = 10 * time.Second
)

var errRestarted = errors.New("the server has restarted")

// A conn is one connection, which carries one batch at a time. After any error
// its replies may be out of step with its requests, so it must be closed.
type conn struct {
	socket          *socket
	r               parser
	w               *bufio.Writer
	identity        Identity
	stats, settings map[string]string // as the server gave them when we connected
	// salt turns this server's cas ids into tokens and back, by XOR. Another node, or another
	// run of this one, has another salt, gets an id that it never issued, and refuses it.
	salt     uint64
	lastUsed time.Time
	wanted   map[string]*Command // during a merged read, the first command to want each key
	noteSize func(key string, size int)
}

func newConn(s *socket, stream io.ReadWriter, noteSize func(string, int)) *conn {
	return &conn{
		socket:   s,
		r:        parser{bufio.NewReaderSize(stream, 32<<10), maxValue},
		w:        bufio.NewWriterSize(stream, 32<<10),
		wanted:   make(map[string]*Command),
		noteSize: noteSize,
	}
}

func (c *conn) close() { _ = c.socket.Close() }

// exchange answers the calls. A round trip is either one merged read or one
// pipeline of other commands, and most batches take just one.
func (c *conn) exchange(calls []*Call) error {
	now := time.Now()
	switch idle := now.Sub(c.lastUsed); {
	case idle > pingAfter && anyCommand(calls, Command.conditional), idle > pingAlwaysAfter && anyCommand(calls, Command.writes):
		if err := c.ping(); err != nil {
			return err
		}
	case idle > peekAfter && anyCommand(calls, Command.writes) && rawconn.Closed(c.socket.dialled):
		return io.EOF
	}
	c.lastUsed = now
	for _, call := range calls {
		call.addressTo(c.identity.Incarnation)
	}
	for slices.ContainsFunc(calls, func(call *Call) bool { return !call.finished() }) {
		if err := c.pipeline(calls); err != nil {
			return err
		}
		if err := c.mergedRead(calls); err != nil {
			return err
		}
	}
	return nil
}

// leading returns the call's next commands that are all served by a merged read, or all are not.
func (c *conn) leading(call *Call, merged bool) []Command {
	rest := call.commands[call.answered:]
	for i := range rest {
		if verb := rest[i].Verb; (verb == Get || verb == Inspect && !c.identity.hasMeta) != merged {
			return rest[:i]
		}
	}
	return rest
}

func (c *conn) pipeline(calls []*Call) error {
	for _, call := range calls {
		commands := c.leading(call, false)
		for i := range commands {
			call.sent = true
			encode(c.w, &commands[i], commands[i].CasID^c.salt)
		}
	}
	if err := c.w.Flush(); err != nil {
		return err
	}
	if meanwhile := calls[0].meanwhile; meanwhile != nil {
		calls[0].meanwhile = nil
		meanwhile()
		c.socket.allow(c.socket.timeout / 4) // the time that took is not the server's
	}
	for _, call := range calls {
		for range c.leading(call, false) {
			answer, err := c.r.reply(call.next())
			if err != nil {
				return err
			}
			c.answer(call, answer)
		}
	}
	return nil
}

// mergedRead asks, in one `gets`, for each key that the calls want. It is sent after
// they were made, so it reflects every write acknowledged before them.
func (c *conn) mergedRead(calls []*Call) error {
	var repeats []*Command
	for _, call := range calls {
		commands := c.leading(call, true)
		for i := range commands {
			cmd := &commands[i]
			cmd.Item, cmd.Err = memcache.Item{Key: cmd.Key, Expiration: expiry.Past}, memcache.ErrCacheMiss
			if c.wanted[cmd.Key] != nil {
				repeats = append(repeats, cmd)
				continue
			}
			if c.wanted[cmd.Key] = cmd; len(c.wanted) == 1 {
				_, _ = c.w.WriteString("gets")
			}
			_, _ = c.w.Write(append(append(c.w.AvailableBuffer(), ' '), cmd.Key...))
		}
	}
	if len(c.wanted) == 0 {
		return nil
	}
	if err := c.send("\r\n"); err != nil {
		return err
	}
	if err := c.r.values(c.wanted); err != nil {
		return err
	}
	if c.r.Buffered() > 0 {
		return errGarbled
	}
	for _, cmd := range repeats { // before any caller wakes, since each may change its bytes
		first := c.wanted[cmd.Key]
		cmd.Value, cmd.Flags, cmd.CasID, cmd.Err = bytes.Clone(first.Value), first.Flags, first.CasID, first.Err
	}
	for _, call := range calls {
		for range c.leading(call, true) {
			c.answer(call, call.next().Err)
		}
	}
	if len(c.wanted) > 4096 {
		c.wanted = make(map[string]*Command) // clearing costs as much as the map's largest size
	}
	clear(c.wanted)
	return nil
}

// answer ends the call's next command, whose reply has been read.
func (c *conn) answer(call *Call, outcome error) {
	if cmd := call.next(); outcome == nil && cmd.Verb <= Inspect {
		if c.noteSize(cmd.Key, len(cmd.Value)); cmd.CasID != 0 {
			cmd.CasID ^= c.salt
		}
	}
	call.answer(outcome)
}

func (c *conn) ping() error {
	return c.pipeline([]*Call{newCall([]Command{{Verb: Ping}})})
}

func (c *conn) send(request string) error {
	_, _ = c.w.WriteString(request)
	return c.w.Flush()
}
