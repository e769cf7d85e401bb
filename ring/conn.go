package ring

import (
	"bufio"
	"errors"
	"io"
	"slices"
	"time"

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

// probeKey is the key of our own commands, where they need one.
const probeKey = "twinring:probe"

var errRestarted = errors.New("the server has restarted")

// A conn is one connection, which carries one batch at a time. After any error
// its replies may be out of step with its requests, so it must be closed.
type conn struct {
	socket          *socket
	r               parser
	w               *bufio.Writer
	identity        Identity
	stats, settings map[string]string // as the server gave them when we connected
	refused         optional
	// salt turns this server's cas ids into tokens and back, by XOR. Another node, or another
	// run of this one, has another salt, gets an id that it never issued, and refuses it.
	salt     uint64
	lastUsed time.Time
	// aliveAt is a time from before a request that the server answered. The time of a reply proves less, as we may read it late.
	aliveAt  time.Time
	took     time.Duration // what the server took over the last round trip
	merged   mergedRead
	noteSize func(key string, size int)

	// flushValues is for TLS, where each value must end a record. memcached up to 1.6.38
	// overlooks a command that shares a record with the end of a value.
	flushValues bool

	backendFailed   bool // since backendsChecked
	backendsChecked time.Time
}

func newConn(s *socket, stream io.ReadWriter, noteSize func(string, int)) *conn {
	return &conn{
		socket:   s,
		r:        parser{bufio.NewReaderSize(stream, 32<<10), maxValue},
		w:        bufio.NewWriterSize(stream, 32<<10),
		merged:   mergedRead{wanted: make(map[string]*Command)},
		noteSize: noteSize,
	}
}

func (c *conn) close() { _ = c.socket.Close() }

// exchange answers the calls, after making sure of a connection that is in doubt.
func (c *conn) exchange(calls []*Call) error {
	switch idle := time.Since(c.lastUsed); {
	case c.shouldCheckBackends(calls):
		if err := c.checkBackends(); err != nil {
			return err
		}
	case idle > pingAfter && anyCommand(calls, (*Command).conditional), idle > pingAlwaysAfter && anyCommand(calls, (*Command).writes):
		if err := c.ping(); err != nil {
			return err
		}
	case idle > peekAfter && anyCommand(calls, (*Command).writes) && rawconn.Closed(c.socket.dialled):
		return io.EOF
	}
	return c.run(calls)
}

// run answers the calls. A round trip is either one merged read or one pipeline of other
// commands. Each has a timeout to itself, and most batches take just one.
func (c *conn) run(calls []*Call) error {
	for _, call := range calls {
		call.addressTo(c.identity.Incarnation)
	}
	for slices.ContainsFunc(calls, func(call *Call) bool { return !call.finished() }) {
		if err := c.pipeline(calls); err != nil {
			return err
		}
		if err := c.read(calls); err != nil {
			return err
		}
	}
	return nil
}

// pipelined returns the call's next commands, up to the first that is served by a merged read, and no more than
// [maxBatch] allows. Values are not counted, since a server reads each in full and has little to say about it.
func (c *conn) pipelined(call *Call) []Command {
	rest, size := call.commands[call.answered:], 0
	for i := range rest {
		if size += lineSize + len(rest[i].Key); c.isMerged(rest[i].Verb) || size > maxBatch {
			return rest[:i]
		}
	}
	return rest
}

func (c *conn) pipeline(calls []*Call) error {
	var began time.Time
	for _, call := range calls {
		commands := c.pipelined(call)
		if len(commands) > 0 && began.IsZero() {
			began = c.socket.startRoundTrip()
		}
		for i := range commands {
			call.sent = true
			c.request(&commands[i])
		}
	}
	if began.IsZero() {
		return nil
	}
	if err := c.w.Flush(); err != nil {
		return err
	}
	if meanwhile := calls[0].meanwhile; meanwhile != nil {
		calls[0].meanwhile = nil
		meanwhile()
		// The time that took is not the server's.
		began = time.Now()
		c.socket.deadline.Allow(c.socket.timeout / 4)
	}
	defer c.endRoundTrip(began)
	for _, call := range calls {
		for range c.pipelined(call) {
			answer, err := c.r.reply(call.next())
			if err == nil {
				c.answer(call, answer)
			} else if failure := c.backendFailure(err); failure != nil {
				call.answer(call.verdict(failure))
			} else {
				return err
			}
		}
	}
	return nil
}

func (c *conn) endRoundTrip(began time.Time) {
	c.took = max(time.Since(began), 1)
	c.lastUsed = began.Add(c.took)
}

// request buffers cmd. A failed write is reported by the next flush.
func (c *conn) request(cmd *Command) {
	if cmd.Verb == Delete && cmd.Key == "noreply" && c.identity.hasMeta && !cmd.recache {
		// Newer servers would take a last word "noreply" for the option. twemproxy does not, and refuses this form.
		_, _ = c.w.WriteString("delete noreply 0\r\n")
		return
	}
	cmd.metaSet = cmd.Verb == Set && c.identity.hasMetaSet
	if encode(c.w, cmd, cmd.CasID^c.salt); c.flushValues && cmd.Verb.sendsValue() {
		_ = c.w.Flush()
	}
}

// answer ends the call's next command, whose reply has been read.
func (c *conn) answer(call *Call, outcome error) {
	cmd := call.next()
	if outcome == nil && cmd.readsValue() {
		c.noteSize(cmd.Key, len(cmd.Value)+cmd.Withheld)
	}
	switch {
	case outcome == nil && (cmd.Verb <= Inspect || cmd.metaSet) && cmd.CasID != 0:
		cmd.CasID ^= c.salt
	case cmd.Verb == Set:
		cmd.CasID = 0 // the item may have come with one
	}
	call.answer(outcome)
}

// ask sends a request of our own, which gets a timeout to itself.
func (c *conn) ask(request string) error {
	c.socket.startRoundTrip()
	return c.send(request)
}

func (c *conn) send(request string) error {
	_, _ = c.w.WriteString(request)
	return c.w.Flush()
}
