package protocol

import (
	"encoding/binary"
	"math"

	"github.com/twinring/twinring/internal/tier"
)

// A binary request is a header, and a body of extras, key and value.
const (
	requestMagic  = 0x80
	responseMagic = 0x81
	headerSize    = 24

	// noCreation is the expiry with which a counter's request asks not to create it.
	noCreation = math.MaxUint32

	errBadPacket      ReplyError = "CLIENT_ERROR malformed binary request"
	errTokenAndChange ReplyError = "CLIENT_ERROR twinring does not support a cas id with append, prepend, incr or decr"
)

// The opcodes. Those that end in Q are quiet, and those with K are answered with their key.
const (
	opGet = iota
	opSet
	opAdd
	opReplace
	opDelete
	opIncrement
	opDecrement
	opQuit
	opFlush
	opGetQ
	opNoop
	opVersion
	opGetK
	opGetKQ
	opAppend
	opPrepend
	opStat
	opSetQ
	opAddQ
	opReplaceQ
	opDeleteQ
	opIncrementQ
	opDecrementQ
	opQuitQ
	opFlushQ
	opAppendQ
	opPrependQ
	_
	opTouch
	opGAT
	opGATQ

	opGATK  = 0x23
	opGATKQ = 0x24
)

type header struct {
	opcode             byte
	extras, key, value int // lengths
	opaque             uint32
	token              uint64
}

// loud returns the opcode that does the same as a quiet one, or the same opcode.
func loud(opcode byte) byte {
	switch {
	case opcode >= opSetQ && opcode <= opFlushQ:
		return opcode - opSetQ + opSet
	case opcode == opAppendQ || opcode == opPrependQ:
		return opcode - opAppendQ + opAppend
	case opcode == opGetQ:
		return opGet
	case opcode == opGetKQ || opcode == opGATQ || opcode == opGATKQ:
		return opcode - 1
	}
	return opcode
}

// verb returns what the request does, and whether its parts have the lengths for that. It is not known if there is no such opcode.
func (h *header) verb() (verb Verb, wellFormed, known bool) {
	keyed, bare := h.key > 0, h.value == 0
	switch op := loud(h.opcode); op {
	case opGet, opGetK:
		return Get, keyed && bare && h.extras == 0, true
	case opTouch, opGAT, opGATK:
		return Touch, keyed && bare && h.extras == 4, true
	case opSet, opAdd, opReplace:
		return [...]Verb{Set, Add, Replace}[op-opSet], keyed && h.extras == 8, true
	case opAppend, opPrepend:
		return [...]Verb{Append, Prepend}[op-opAppend], keyed && h.extras == 0, true
	case opDelete:
		return Delete, keyed && bare && h.extras == 0, true
	case opIncrement, opDecrement:
		return [...]Verb{Increment, Decrement}[op-opIncrement], keyed && bare && h.extras == 20, true
	case opFlush:
		return FlushAll, !keyed && bare && (h.extras == 0 || h.extras == 4), true
	case opStat:
		return 0, bare && h.extras == 0, true
	case opQuit, opNoop, opVersion:
		return 0, !keyed && bare && h.extras == 0, true
	}
	return 0, true, false
}

func (s *session) takeHeader(b []byte) {
	h, body := &s.header, int64(binary.BigEndian.Uint32(b[8:]))
	*h = header{
		opcode: b[1], key: int(binary.BigEndian.Uint16(b[2:])), extras: int(b[4]),
		opaque: binary.BigEndian.Uint32(b[12:]), token: binary.BigEndian.Uint64(b[16:]),
	}
	h.value = int(min(body, math.MaxInt32)) - h.key - h.extras
	s.incoming = request{}
	switch _, wellFormed, known := h.verb(); {
	case b[0] != requestMagic || !wellFormed || h.value < 0 || body > math.MaxInt32:
		s.hangUp(errBadPacket)
	case known && h.key <= tier.MaxKey:
		s.expect(h.extras+h.key, (*session).takeKey)
	default:
		r := request{Call: Call{Err: errUnknownCommand}, answer: (*session).answerBinary, opcode: h.opcode, opaque: h.opaque}
		if known {
			r.quiet = loud(h.opcode) != h.opcode
			s.setKey(&r, "")
		}
		s.skip = int(body)
		s.add(&r)
	}
}

// takeKey takes the extras too.
func (s *session) takeKey(b []byte) {
	h := &s.header
	extras, key, op := b[:h.extras], string(b[h.extras:]), loud(h.opcode)
	r := request{answer: (*session).answerBinary, opcode: h.opcode, opaque: h.opaque, quiet: op != h.opcode}
	r.Verb, _, _ = h.verb()
	s.incoming = request{}
	stores := r.Verb >= Set && r.Verb <= Prepend
	switch r.wantsToken = !r.quiet && (stores || r.isCounter()); {
	case op == opStat:
		r.text = key
	case r.Verb == FlushAll && len(extras) > 0:
		s.refuseDelay(&r, expiryIn(extras))
	case r.Verb != 0 && r.Verb != FlushAll:
		r.takeExtras(extras, h.token)
		s.setKey(&r, key)
	}
	if stores {
		s.expectValue(&r, h.value)
	} else {
		s.add(&r)
	}
	s.ended = s.ended || op == opQuit
}

// takeExtras also takes the header's cas id, which makes a write conditional unless it is zero.
func (r *request) takeExtras(extras []byte, token uint64) {
	switch r.Verb {
	case Touch: // its reply has the item's flags and cas id
		r.readAndTouch(expiryIn(extras))
		r.noValue, r.readsAnyway = r.opcode == opTouch, r.opcode != opTouch
	case Set, Add, Replace:
		if r.Flags, r.Expiration = binary.BigEndian.Uint32(extras), expiryIn(extras[4:]); token != 0 {
			r.Verb, r.CasID, r.swapsTwice, r.wantsToken = CompareAndSwap, token, r.quiet, true
		}
	case Delete:
		if token != 0 {
			r.deleteIfUnchanged(token)
		}
	case Increment, Decrement:
		r.Number, r.initial = binary.BigEndian.Uint64(extras), binary.BigEndian.Uint64(extras[8:])
		r.creates, r.createdFor = binary.BigEndian.Uint32(extras[16:]) != noCreation, expiryIn(extras[16:])
	default:
	}
	if token != 0 && (r.amends() || r.isCounter()) {
		r.refuse(errTokenAndChange)
	}
}

// expiryIn reads a time, which unlike a classic one is never negative. The rings hold none past 2038.
func expiryIn(b []byte) int32 { return int32(min(binary.BigEndian.Uint32(b), math.MaxInt32)) }
