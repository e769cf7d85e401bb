package ring

import (
	"bytes"
	"slices"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/expiry"
)

// maxReadLine is half of what ElastiCache Serverless allows in one `gets`.
const maxReadLine = 8 << 10

// A mergedRead is one round trip that asks once for each key that some calls want. It is
// sent after they were made, so it reflects every write acknowledged before them.
type mergedRead struct {
	wanted  map[string]*Command // the first command to want each key
	asked   []*Command          // the same, in order
	next    int                 // the place in asked after that of the last reply
	repeats []*Command          // the others
	lines   []*Command          // the first command of each `gets`
	counts  []int               // how many commands of each call are included
}

// read answers the reads that come next in the calls, in as many round trips as their number needs.
func (c *conn) read(calls []*Call) error {
	for slices.ContainsFunc(calls, func(call *Call) bool { return !call.finished() && c.isMerged(call.next().Verb) }) {
		began := c.socket.startRoundTrip()
		c.requestReads(calls)
		if err := c.answerReads(calls); err != nil {
			return err
		}
		c.endRoundTrip(began)
	}
	return nil
}

func (c *conn) isMerged(verb Verb) bool {
	return verb == Get || (verb == Inspect || verb == Ping) && !c.identity.hasMeta
}

// requestReads buffers as many `gets` lines as fit in one round trip.
func (c *conn) requestReads(calls []*Call) {
	m, length, size := &c.merged, 0, 0
	m.counts = m.counts[:0]
	for _, call := range calls {
		commands, n := call.commands[call.answered:], 0
		for ; n < len(commands) && c.isMerged(commands[n].Verb) && size < maxBatch; n++ {
			cmd := &commands[n]
			if cmd.Verb == Ping {
				cmd.Key = probeKey
			}
			cmd.Item, cmd.Withheld, cmd.Err = memcache.Item{Key: cmd.Key, Expiration: expiry.Past}, 0, memcache.ErrCacheMiss
			if m.repeat(cmd) {
				continue
			}
			m.wanted[cmd.Key], m.asked = cmd, append(m.asked, cmd)
			text := c.w.AvailableBuffer()
			// A proxy gets one key a line, since one failed server fails all the keys of a line.
			if len(m.lines) == 0 || c.identity.Proxy || length+len(cmd.Key) > maxReadLine {
				if len(m.lines) > 0 {
					text = append(text, "\r\n"...)
				}
				text, m.lines, length = append(text, "gets"...), append(m.lines, cmd), 0
			}
			text = append(append(text, ' '), cmd.Key...)
			length, size = length+len(text), size+len(text)
			_, _ = c.w.Write(text)
		}
		m.counts = append(m.counts, n)
	}
}

func (c *conn) answerReads(calls []*Call) error {
	m := &c.merged
	defer m.reset()
	if err := c.send("\r\n"); err != nil {
		return err
	}
	for _, first := range m.lines {
		if err := c.r.values(m); err != nil {
			if first.Err = c.backendFailure(err); first.Err == nil {
				return err
			}
		}
	}
	if c.r.Buffered() > 0 {
		return errGarbled
	}
	for _, cmd := range m.repeats { // before any caller wakes, since each may change its bytes
		first := m.wanted[cmd.Key]
		if cmd.Flags, cmd.CasID, cmd.Withheld, cmd.Err = first.Flags, first.CasID, first.Withheld, first.Err; cmd.Room.Takes(len(first.Value)) {
			cmd.Value = bytes.Clone(first.Value)
		} else {
			cmd.Withheld = len(first.Value)
		}
	}
	for i, call := range calls {
		for range m.counts[i] {
			switch cmd := call.next(); {
			case cmd.Verb == Ping:
				call.answer(nil)
			case cmd.Err == nil || cmd.Err == memcache.ErrCacheMiss: //nolint:errorlint // requestReads set it unwrapped, and == is cheaper
				c.answer(call, cmd.Err)
			default:
				call.answer(call.verdict(cmd.Err))
			}
		}
	}
	return nil
}

// repeat reports whether an earlier command wants the same key, and if so has cmd answered from that one.
func (m *mergedRead) repeat(cmd *Command) bool {
	first := m.wanted[cmd.Key]
	if first == nil {
		return false
	}
	if m.repeats = append(m.repeats, cmd); cmd.Room == nil {
		first.Room = nil // or its refusal would leave cmd without the value
	}
	return true
}

// asking returns the command that asked for key, or nil. Most servers reply in order, which spares a lookup.
func (m *mergedRead) asking(key []byte) *Command {
	for ; m.next < len(m.asked); m.next++ {
		if cmd := m.asked[m.next]; cmd.Key == string(key) {
			m.next++
			return cmd
		}
	}
	return m.wanted[string(key)]
}

// reset lets go of the commands, whose values belong to their callers.
func (m *mergedRead) reset() {
	if len(m.wanted) > 4096 {
		m.wanted = make(map[string]*Command) // clearing costs as much as the map's largest size
	}
	clear(m.wanted)
	clear(m.lines)
	clear(m.asked)
	m.lines, m.asked, m.next, m.repeats = m.lines[:0], m.asked[:0], 0, nil
}
