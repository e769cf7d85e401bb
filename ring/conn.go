package ring

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/rawconn"
	"github.com/twinring/twinring/internal/tier"
)

// A connection may have died while it lay idle, and a write sent on it would then be in doubt.
const (
	// peekAfter is the idle time after which the socket is looked at before a write. That
	// costs no round trip, but shows only a close that has arrived on a bare socket.
	peekAfter = time.Millisecond
	// pingAfter is the idle time after which it is tried before a write that cannot be repeated.
	pingAfter = 100 * time.Millisecond
	// pingAlwaysAfter is the same for any write, by when a server or a firewall may have dropped it.
	pingAlwaysAfter = 10 * time.Second
)

var (
	errGarbled        = errors.New("the reply makes no sense")
	errRestarted      = errors.New("the server has restarted")
	errUnknownCommand = errors.New("the server does not know the command")
)

// A conn is one connection, which carries one batch at a time. After any error
// its replies may be out of step with its requests, so it must be closed.
type conn struct {
	socket   *socket
	r        *bufio.Reader
	w        *bufio.Writer
	codec    *codec
	identity Identity
	salt     uint64 // turns this server's cas ids into tokens, and back
	lastUsed time.Time
	wanted   map[string]int // during a merged read, how many commands want each key
	noteSize func(key string, size int)
}

func newConn(s *socket, stream io.ReadWriter, noteSize func(string, int)) *conn {
	c := &conn{
		socket:   s,
		r:        bufio.NewReaderSize(stream, 32<<10),
		w:        bufio.NewWriterSize(stream, 32<<10),
		lastUsed: time.Now(),
		wanted:   make(map[string]int),
		noteSize: noteSize,
	}
	c.codec = newCodec(c.r, c.w)
	return c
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
		for i := call.answered; i < len(call.commands); i++ {
			cmd := &call.commands[i]
			if cmd.OnlyOn != 0 && cmd.OnlyOn != c.identity.Incarnation {
				call.fail(errRestarted)
				break
			}
			cmd.Resent = call.sent && cmd.Incarnation == c.identity.Incarnation
			cmd.Incarnation = c.identity.Incarnation
		}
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

// merges reports whether a command is served by a merged read.
func (c *conn) merges(cmd *Command) bool {
	return cmd.Verb == Get || cmd.Verb == Inspect && !c.identity.hasMeta
}

// leading returns the call's next commands that all merge, or all do not.
func (c *conn) leading(call *Call, merging bool) []Command {
	end := call.answered
	for end < len(call.commands) && c.merges(&call.commands[end]) == merging {
		end++
	}
	return call.commands[call.answered:end]
}

func (c *conn) pipeline(calls []*Call) error {
	for _, call := range calls {
		commands := c.leading(call, false)
		for i := range commands {
			call.sent = true
			c.request(&commands[i])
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
			answer, err := c.reply(call.next())
			if err != nil {
				return err
			}
			call.answer(answer)
		}
	}
	return nil
}

// request buffers cmd. A failed write is reported by the next flush.
func (c *conn) request(cmd *Command) {
	if cmd.Verb == Inspect {
		c.requestInspect(cmd.Key)
		return
	}
	if c.wouldHangUp(cmd) {
		return
	}
	if cmd.Verb == Set {
		c.noteSize(cmd.Key, len(cmd.Value))
	}
	cmd.CasID ^= c.salt
	c.codec.encode(cmd)
	cmd.CasID ^= c.salt
}

// reply reads the answer to cmd. Only err is a fault of the connection.
func (c *conn) reply(cmd *Command) (answer, err error) {
	if c.wouldHangUp(cmd) {
		return ErrNoFlush, nil
	}
	line, err := c.readLine()
	switch {
	case err != nil:
		return nil, err
	case bytes.HasPrefix(line, []byte("SERVER_ERROR object too large")):
		return ErrTooLarge, nil
	case bytes.HasPrefix(line, []byte("SERVER_ERROR out of memory")), bytes.HasPrefix(line, []byte("SERVER_ERROR Out of memory")):
		return tier.ErrNoRoom, nil
	case bytes.HasPrefix(line, []byte("CLIENT_ERROR cannot increment")):
		return ErrNotNumeric, nil
	case bytes.HasPrefix(line, []byte("CLIENT_ERROR flush_all not allowed")):
		return ErrNoFlush, nil
	case cmd.Verb == Inspect:
		return c.replyToInspect(cmd, line)
	}
	return c.codec.decode(cmd, line)
}

// wouldHangUp spares a proxy, which refused `stats`, the flush that it would refuse likewise.
func (c *conn) wouldHangUp(cmd *Command) bool {
	return cmd.Verb == Flush && c.identity.Incarnation == 0
}

// mergedRead asks once for each key that the calls want. It is sent after they
// were made, so it reflects every write acknowledged before them.
func (c *conn) mergedRead(calls []*Call) error {
	keys := make([]string, 0, len(calls))
	for _, call := range calls {
		commands := c.leading(call, true)
		for i := range commands {
			key := commands[i].Key
			if c.wanted[key]++; c.wanted[key] == 1 {
				keys = append(keys, key)
			}
		}
	}
	if len(keys) == 0 {
		return nil
	}
	items, err := c.codec.read(keys)
	if err != nil {
		return err
	}
	found := 0
	for _, key := range keys {
		if items[key] != nil {
			found++
		}
	}
	if found != len(items) || c.r.Buffered() > 0 {
		return errGarbled
	}
	for _, call := range calls {
		for range c.leading(call, true) {
			call.answer(c.handOut(call.next(), items))
		}
	}
	if clear(c.wanted); len(keys) > 4096 {
		c.wanted = make(map[string]int) // clearing costs as much as the map's largest size
	}
	return nil
}

// handOut gives cmd its item. Every caller owns its bytes, so all but the last
// to want a key get a copy.
func (c *conn) handOut(cmd *Command, items map[string]*memcache.Item) error {
	item := items[cmd.Key]
	if item == nil {
		return memcache.ErrCacheMiss
	}
	cmd.Value, cmd.Flags, cmd.CasID, cmd.Expiration = item.Value, item.Flags, c.token(item.CasID), expiry.Past
	if c.wanted[cmd.Key]--; c.wanted[cmd.Key] > 0 {
		cmd.Value = bytes.Clone(item.Value)
	}
	c.noteSize(cmd.Key, len(item.Value))
	return nil
}

// token ties a cas id to this node and this run of it. Another server undoes
// the XOR with another salt, gets an id it never issued, and refuses it.
func (c *conn) token(casID uint64) uint64 {
	if casID == 0 {
		return 0
	}
	return casID ^ c.salt
}

func (c *conn) ping() error {
	call := newCall([]Command{{Verb: Ping}})
	return c.pipeline([]*Call{call})
}

func (c *conn) send(request string) error {
	_, _ = c.w.WriteString(request)
	return c.w.Flush()
}

// readLine returns a line with its CRLF, valid until the next read.
func (c *conn) readLine() ([]byte, error) {
	line, err := c.r.ReadSlice('\n')
	if err == nil && !bytes.HasSuffix(line, []byte("\r\n")) {
		return nil, errGarbled
	}
	return line, err
}

// unexpected describes a bad reply. It quotes only the server's own complaints,
// as anything else may be part of a value.
func unexpected(line []byte) error {
	line = bytes.TrimSpace(line)
	switch {
	case string(line) == "ERROR":
		return errUnknownCommand
	case bytes.HasPrefix(line, []byte("ERROR ")), bytes.HasPrefix(line, []byte("SERVER_ERROR ")), bytes.HasPrefix(line, []byte("CLIENT_ERROR ")):
		return fmt.Errorf("the server said %.100q", line)
	}
	return errGarbled
}
