package protocol

import (
	"cmp"
	"encoding/binary"
	"errors"
	"strings"

	"github.com/bradfitz/gomemcache/memcache"
)

const (
	statusNotFound       = 0x01
	statusExists         = 0x02
	statusTooLarge       = 0x03
	statusInvalid        = 0x04
	statusNotStored      = 0x05
	statusNotNumeric     = 0x06
	statusUnknownCommand = 0x81
	statusNoRoom         = 0x82
	statusNotSupported   = 0x83
	statusFailed         = 0x86 // "temporary failure"
)

// A response is a binary reply's parts.
type response struct {
	status        uint16
	token         uint64
	extras, value []byte
	key           string
}

func (s *session) respond(r *request, reply response) {
	b := append(s.out.text, responseMagic, r.opcode)
	b = append(binary.BigEndian.AppendUint16(b, uint16(len(reply.key))), byte(len(reply.extras)), 0)
	b = binary.BigEndian.AppendUint16(b, reply.status)
	b = binary.BigEndian.AppendUint32(b, uint32(len(reply.extras)+len(reply.key)+len(reply.value)))
	b = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(b, r.opaque), reply.token)
	s.out.text = append(append(b, reply.extras...), reply.key...)
	s.out.value(reply.value)
}

func (s *session) answerBinary(r *request) {
	switch op := loud(r.opcode); {
	case op == opGet || op == opGetK || op == opTouch || op == opGAT || op == opGATK:
		s.answerBinaryRead(r, op == opGetK || op == opGATK)
	case r.Err != nil:
		s.answerBinaryError(r)
	case op == opNoop && s.readErr != nil:
		s.answerReadErr(r)
	case r.quiet:
	case op == opVersion:
		version, _ := s.peer.version() // a socket's cannot fail
		s.respond(r, response{value: []byte(version)})
	case op == opStat:
		s.answerBinaryStats(r)
	case r.isCounter():
		s.respond(r, response{token: r.token(), value: binary.BigEndian.AppendUint64(nil, r.Number)})
	case r.wantsToken:
		s.respond(r, response{token: r.token()})
	default:
		s.respond(r, response{})
	}
}

// answerBinaryRead leaves the failure of a getkq to the noop or the getk that ends its pipeline. Dalli 3.0 reads no
// status there. It takes an error with the key for a value, and one without for the end, which puts its later replies out of step.
func (s *session) answerBinaryRead(r *request, withKey bool) {
	var reply response
	if withKey {
		reply.key = r.Key
	}
	switch hit, miss := s.countRead(r), errors.Is(r.Err, memcache.ErrCacheMiss); {
	case withKey && !r.quiet && s.readErr != nil:
		s.answerReadErr(r)
	case hit:
		var flags [4]byte
		binary.BigEndian.PutUint32(flags[:], r.Flags)
		reply.token, reply.extras, reply.value = r.token(), flags[:], r.Value
		s.respond(r, reply)
	case miss && r.quiet:
	case miss && withKey:
		reply.status = statusNotFound
		s.respond(r, reply)
	case r.quiet && withKey:
		s.readErr = cmp.Or(s.readErr, r.Err)
	default:
		s.answerBinaryError(r)
	}
}

func (s *session) answerReadErr(r *request) {
	r.Err, s.readErr = s.readErr, nil
	s.answerBinaryError(r)
}

func (s *session) answerBinaryError(r *request) {
	status, message := s.binaryError(r)
	s.respond(r, response{status: status, value: []byte(message)})
}

// binaryError has memcached's own messages for the errors that memcached has.
func (s *session) binaryError(r *request) (status uint16, message string) {
	switch notStored := errors.Is(r.Err, memcache.ErrNotStored); {
	case errors.Is(r.Err, memcache.ErrCacheMiss), notStored && r.Verb == Replace:
		return statusNotFound, "Not found"
	case errors.Is(r.Err, memcache.ErrCASConflict), notStored && r.Verb == Add:
		return statusExists, "Data exists for key."
	case notStored:
		return statusNotStored, "Not stored."
	case errors.Is(r.Err, ErrTooLarge):
		return statusTooLarge, "Too large."
	case errors.Is(r.Err, ErrNoRoom):
		return statusNoRoom, "Out of memory"
	case errors.Is(r.Err, ErrNotNumeric):
		return statusNotNumeric, "Non-numeric server-side value for incr or decr"
	case errors.Is(r.Err, errUnknownCommand):
		return statusUnknownCommand, "Unknown command"
	case errors.Is(r.Err, errBadPacket):
		return statusInvalid, "Invalid arguments"
	case errors.Is(r.Err, errBadFormat):
		return statusInvalid, "The key is over 250 bytes, or has a space or a control character"
	}
	class, message, _ := strings.Cut(s.errorLine(r.Err), " ")
	if class == "CLIENT_ERROR" {
		return statusNotSupported, message
	}
	return statusFailed, message
}

func (s *session) answerBinaryStats(r *request) {
	if !isStatsGroup(r.text) {
		r.Err = memcache.ErrCacheMiss
		s.answerBinaryError(r)
		return
	}
	for _, stat := range s.statsOf(r.text) {
		s.respond(r, response{key: stat.name, value: []byte(stat.value)})
	}
	s.respond(r, response{})
}
