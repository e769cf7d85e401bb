package protocol

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"unicode"

	"github.com/twinring/twinring/internal/tier"
)

const (
	maxErrorLen  = 256
	tlsHandshake = 0x16
	lineEnd      = "\r\n"
)

// peer is what differs between a socket and an in-memory connection.
type peer interface {
	// send sends the pending replies, if the peer can take them yet.
	send()
	// failed takes a backend's error that has no reply line of its own, and reports whether to word one.
	failed(err error) (reply bool)
	// warn reports a client's mistake. The message never quotes its input.
	warn(message string)
	version() (string, error)
	stats() []stat
}

type limits struct{ line, value, batch int }

// A session is one connection's protocol state. Bytes are pushed into it, so
// it needs no goroutine of its own. This file cuts them into lines and blocks.
type session struct {
	backend Backend
	peer    peer
	limits  limits
	memory  *account // nil if there is no budget
	arrived int      // requests that the present call of feed has brought
	proven  bool     // see [rank]

	started bool
	binary  bool // as in memcached, the first byte decides
	ended   bool // no more input will be read
	deaf    bool // no reply can reach the client

	partial []byte // the start of a line or a block
	skip    int    // bytes of a refused request still to come
	// next takes the next need bytes. While it is nil, a request starts.
	next     func(*session, []byte)
	need     int
	incoming request // what is known of the request that next will complete
	header   header  // of that request, if it is binary

	pipeline
	// readErr is the failure of a key among several, which is told once the others have been answered.
	readErr error

	out                  replies
	hits, misses, stores int64
}

func (s *session) midRequest() bool { return len(s.partial) > 0 || s.next != nil || s.skip > 0 }

// feed runs every command that p completes. It does not keep p.
func (s *session) feed(p []byte) {
	if !s.started && len(p) > 0 {
		s.started, s.binary = true, p[0] == requestMagic
	}
	s.arrived = 0
	s.memory.setRank(s.proven, true)
	for len(p) > 0 && !s.ended {
		switch {
		case s.skip > 0:
			n := min(s.skip, len(p))
			s.skip, p = s.skip-n, p[n:]
		case s.next != nil:
			p = s.feedBlock(p)
		case s.binary:
			s.expect(headerSize, (*session).takeHeader)
		default:
			p = s.feedLine(p)
		}
	}
	s.runPending()
}

func (s *session) feedLine(p []byte) (rest []byte) {
	line, rest, complete := bytes.Cut(p, []byte("\n"))
	switch atStart, length := len(s.partial) == 0, len(s.partial)+len(line); {
	case atStart && p[0] == tlsHandshake:
		s.hangUp("CLIENT_ERROR TLS is not supported")
	case length >= s.limits.line:
		s.hangUp("CLIENT_ERROR line too long")
	case atStart && complete:
		s.takeLine(line)
	case length > shortInput && !s.reserveLine(len(line)):
	case complete:
		line, s.partial = append(s.partial, line...), nil
		if s.takeLine(line); length > shortInput {
			s.runPending()
			s.memory.releaseLine()
		}
	default:
		s.partial = append(s.partial, line...)
	}
	return rest
}

// expect has the next n bytes given to take, which must not keep them past the end of feed.
func (s *session) expect(n int, take func(*session, []byte)) {
	if n == 0 {
		take(s, nil)
	} else {
		s.need, s.next = n, take
	}
}

// feedBlock copies a block only if it comes in pieces, and then only once.
func (s *session) feedBlock(p []byte) (rest []byte) {
	n := min(s.need-len(s.partial), len(p))
	block := p[:n]
	if n < s.need {
		if s.partial == nil {
			if !s.reserveBlock(s.need) {
				return nil
			}
			s.partial, s.incoming.held = make([]byte, 0, s.need), s.need
		}
		if s.partial = append(s.partial, block...); len(s.partial) < s.need {
			return nil
		}
		block, s.partial = s.partial, nil
	}
	take := s.next
	s.next = nil
	take(s, block)
	return p[n:]
}

// expectValue follows the start of a request that stores. A value that is refused is skipped, and never buffered.
func (s *session) expectValue(r *request, size int) {
	length := size
	if !s.binary {
		length += len(lineEnd)
	}
	switch {
	case r.Err != nil:
	case size <= s.limits.value:
		s.incoming = *r
		s.expect(length, (*session).takeValue)
		return
	default:
		s.peer.warn("refused a value over the size limit")
		r.refuseAsTooLarge()
	}
	s.skip = length
	s.add(r)
}

func (s *session) takeValue(value []byte) {
	r, whole := &s.incoming, true
	if r.Value = value; !s.binary {
		r.Value, whole = bytes.CutSuffix(value, []byte(lineEnd))
	}
	if r.Value = slices.Clip(r.Value); whole {
		s.stores++
		s.add(r)
	} else {
		s.hangUp("CLIENT_ERROR bad data chunk")
	}
	s.incoming = request{}
}

// setKey refuses r if the rings cannot hold its key.
func (s *session) setKey(r *request, key string) {
	if r.Key = key; !tier.IsKey(key) {
		s.peer.warn("refused a key that is too long, or has a space or a control character")
		r.refuse(errBadFormat)
	}
}

// hangUp ends the session. Where memcached would read on, and so run the rest of a value as commands, we do not.
func (s *session) hangUp(reason ReplyError) {
	s.peer.warn("closed a connection: " + string(reason))
	r := refusedLine(reason)
	if s.binary {
		r.answer, r.opcode, r.opaque = (*session).answerBinaryError, s.header.opcode, s.header.opaque
	}
	s.add(r)
	s.ended = true
}

// errorLine words a failure, and is empty if the peer tells of it in another way.
func (s *session) errorLine(err error) string {
	if line, ok := errors.AsType[ReplyError](err); ok {
		return oneLine(string(line))
	}
	if s.peer.failed(err) {
		return "SERVER_ERROR " + oneLine(err.Error())
	}
	return ""
}

// oneLine keeps an error's text from passing for further replies.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text[:min(len(text), maxErrorLen)], unicode.IsControl), " ")
}
