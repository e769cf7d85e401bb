package textserver

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"unicode"

	"github.com/bradfitz/gomemcache/memcache"
)

const (
	maxKeyLen     = 250
	maxErrorLen   = 256
	maxPending    = 64 << 10 // replies past this size are sent before the next command runs
	binaryRequest = 0x80
	tlsHandshake  = 0x16

	unknownCommand = "ERROR"
	badFormat      = "CLIENT_ERROR bad command line format"
	useText        = "is not supported; use the classic text protocol"
)

// peer is what differs between a socket and an in-memory connection.
type peer interface {
	// flush sends the pending replies, if the peer can take them yet.
	flush()
	// failed takes a backend's error that has no reply line of its own.
	failed(err error)
	// warn reports a client's mistake. The message never quotes its input.
	warn(message string)
	version()
	stats()
}

type limits struct{ line, value, keysPerBatch int }

// A session is one connection's protocol state. Bytes are pushed into it, so
// it needs no goroutine of its own.
type session struct {
	backend Backend
	peer    peer
	limits  limits

	partial []byte // the start of a line or a value
	skip    int    // bytes of a refused value still to come
	noreply bool
	ended   bool // no more input will be read

	// A storage command that awaits its value.
	store storeFunc
	item  memcache.Item
	need  int // the value's length, with its line end

	out                  replies
	hits, misses, stores int64
}

type storeFunc func(Backend, *memcache.Item) error

func (s *session) midRequest() bool { return len(s.partial) > 0 || s.store != nil || s.skip > 0 }

// feed runs every command that p completes. It does not keep p.
func (s *session) feed(p []byte) {
	for len(p) > 0 && !s.ended {
		switch {
		case s.skip > 0:
			n := min(s.skip, len(p))
			s.skip, p = s.skip-n, p[n:]
		case s.store != nil:
			p = s.feedValue(p)
		default:
			p = s.feedLine(p)
		}
		s.flushIfFull()
	}
}

func (s *session) flushIfFull() {
	if s.out.size() > maxPending {
		s.peer.flush()
	}
}

func (s *session) feedLine(p []byte) (rest []byte) {
	s.noreply = false
	line, rest, complete := bytes.Cut(p, []byte("\n"))
	switch atStart := len(s.partial) == 0; {
	case atStart && p[0] == binaryRequest:
		s.refuseBinary(p)
	case atStart && p[0] == tlsHandshake:
		s.refuse("CLIENT_ERROR TLS " + useText)
	case len(s.partial)+len(line) >= s.limits.line:
		s.refuse("CLIENT_ERROR line too long")
	case !complete:
		s.partial = append(s.partial, line...)
	default:
		if !atStart {
			line, s.partial = append(s.partial, line...), nil
		}
		s.run(bytes.TrimSuffix(line, []byte("\r")))
	}
	return rest
}

// feedValue copies a value only if it comes in pieces, and then only once.
func (s *session) feedValue(p []byte) (rest []byte) {
	n := min(s.need-len(s.partial), len(p))
	block := p[:n]
	if n < s.need {
		if s.partial == nil {
			s.partial = make([]byte, 0, s.need)
		}
		if s.partial = append(s.partial, block...); len(s.partial) < s.need {
			return nil
		}
		block, s.partial = s.partial, nil
	}
	if value, ok := bytes.CutSuffix(block, []byte("\r\n")); ok {
		s.item.Value = slices.Clip(value)
		s.stores++
		s.finishStore(s.store(s.backend, &s.item))
	} else {
		s.refuse("CLIENT_ERROR bad data chunk")
	}
	s.store, s.item = nil, memcache.Item{}
	return p[n:]
}

// reply honours noreply for errors too: a client that expects no line would
// take one for the answer to its next command.
func (s *session) reply(line string) {
	if !s.noreply {
		s.out.line(line)
	}
}

// refuse ends the session. Where memcached would read on, and so run the rest
// of a value as commands, we hang up.
func (s *session) refuse(line string) {
	s.peer.warn("closed a connection: " + line)
	s.out.line(line)
	s.ended = true
}

// refuseBinary answers in the only form that a binary client can read.
func (s *session) refuseBinary(p []byte) {
	const message, response, notSupported = "the binary protocol " + useText, 0x81, 0x83
	var request, header [24]byte
	copy(request[:], p)
	header[0], header[1], header[7] = response, request[1], notSupported
	binary.BigEndian.PutUint32(header[8:], uint32(len(message)))
	copy(header[12:16], request[12:16]) // the client's request id
	s.peer.warn("closed a connection: " + message)
	s.out.text = append(append(s.out.text, header[:]...), message...)
	s.ended = true
}

// finish replies to a command that can only succeed, miss or fail.
func (s *session) finish(success string, err error) {
	switch {
	case err == nil:
		s.reply(success)
	case errors.Is(err, memcache.ErrCacheMiss):
		s.reply("NOT_FOUND")
	default:
		s.fail(err)
	}
}

func (s *session) finishStore(err error) {
	switch {
	case errors.Is(err, memcache.ErrNotStored):
		s.reply("NOT_STORED")
	case errors.Is(err, memcache.ErrCASConflict):
		s.reply("EXISTS")
	default:
		s.finish("STORED", err)
	}
}

func (s *session) fail(err error) {
	if line, ok := errors.AsType[ReplyError](err); ok {
		s.reply(oneLine(string(line)))
	} else {
		s.peer.failed(err)
	}
}

// oneLine keeps an error's text from passing for further replies.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text[:min(len(text), maxErrorLen)], unicode.IsControl), " ")
}
