package protocol

import (
	"encoding/base64"
	"fmt"
	"strings"
)

const (
	maxOpaque = 31
	// maxMetaFlags is far more than all the flags of a command take.
	maxMetaFlags = 512

	errBadToken ReplyError = "CLIENT_ERROR bad token in command line format"
)

// metaFlags are those of one command. Each is a letter, and some have a token after it.
type metaFlags struct {
	given [2]uint64 // a bit for each ASCII character

	mode           string
	token          uint64 // C
	clientFlags    uint64 // F
	delta, initial uint64 // D, J
	ttl, createFor int32  // T, N
}

func (f *metaFlags) has(letter byte) bool { return f.given[letter/64]&(1<<(letter%64)) != 0 }

func (f *metaFlags) hasAny(letters string) bool {
	return strings.ContainsFunc(letters, func(letter rune) bool { return f.has(byte(letter)) })
}

// parse takes, as memcached does, any flag that some meta command has.
func (f *metaFlags) parse(text string) error {
	if len(text) > maxMetaFlags {
		return ReplyError("CLIENT_ERROR options flags are too long")
	}
	for word, rest := cutWord(text); word != ""; word, rest = cutWord(rest) {
		letter, token, ok := word[0], word[1:], true
		switch {
		case strings.IndexByte("bcfhklqstuvxCDEFIJLMNOPRT", letter) < 0:
			return ReplyError("CLIENT_ERROR invalid flag")
		case f.has(letter):
			return ReplyError("CLIENT_ERROR duplicate flag")
		case letter == 'O' && len(token) > maxOpaque:
			return ReplyError("CLIENT_ERROR opaque token too long")
		}
		switch f.given[letter/64] |= 1 << (letter % 64); letter {
		case 'C':
			f.token, ok = parseUint(token, 64)
		case 'D':
			f.delta, ok = parseUint(token, 64)
		case 'F':
			f.clientFlags, ok = parseUint(token, 32)
		case 'J':
			f.initial, ok = parseUint(token, 64)
		case 'M':
			f.mode, ok = token, len(token) == 1
		case 'N':
			f.createFor, ok = parseExpiry(token)
		case 'T':
			f.ttl, ok = parseExpiry(token)
		}
		if !ok {
			return errBadToken
		}
	}
	return nil
}

// takeMeta starts an mg, ms, md or ma.
func (s *session) takeMeta(verb, args string) {
	key, flags := cutWord(args)
	length := "0"
	if verb == "ms" {
		length, flags = cutWord(flags)
	}
	size, ok := parseSize(length)
	if !ok {
		s.hangUp(errBadFormat)
		return
	}
	r := request{text: flags, answer: (*session).answerMeta}
	if err := s.parseMeta(&r, verb, key); err != nil {
		r.text = ""
		r.refuse(err)
	}
	if verb == "ms" {
		s.expectValue(&r, size)
	} else {
		s.add(&r)
	}
}

func (s *session) parseMeta(r *request, verb, key string) error {
	f := metaFlags{delta: 1}
	if err := f.parse(r.text); err != nil {
		return err
	}
	if f.has('b') {
		decoded, err := base64.StdEncoding.DecodeString(key[:min(len(key), maxMetaFlags)])
		if err != nil {
			return ReplyError("CLIENT_ERROR error decoding key")
		}
		key = string(decoded)
	}
	if s.setKey(r, key); r.Err != nil {
		return r.Err
	}
	r.quiet = f.has('q')
	var unsupported string
	switch verb {
	case "mg":
		unsupported = f.asGet(r)
	case "ms":
		unsupported = f.asSet(r)
	case "md":
		unsupported = f.asDelete(r)
	default:
		unsupported = f.asArithmetic(r)
	}
	if r.Verb == 0 {
		return ReplyError("CLIENT_ERROR invalid mode for " + verb + " M token")
	}
	for _, letter := range []byte(unsupported) {
		if f.has(letter) {
			s.peer.warn("refused a meta flag that is not supported")
			return ReplyError(fmt.Sprintf("CLIENT_ERROR twinring does not support the %c flag in this %s command", letter, verb))
		}
	}
	return nil
}

// The methods below fill in r, and return the flags that it cannot honour. Most of those rest on what one server keeps
// beside an item, and its copies lack: its last use (h, l), a stale mark and the right to recache (I, N, R), a chosen cas id (E).

func (f *metaFlags) asGet(r *request) (unsupported string) {
	r.answer, r.Expiry = (*session).answerMetaGet, f.has('t')
	switch {
	case !f.has('T'):
		r.Verb, r.NoBump = Get, f.has('u')
		return "hlCENR"
	case f.hasAny("cfstv"):
		r.readAndTouch(f.ttl)
		r.noValue, r.Expiry = !f.hasAny("sv"), false // the time left is the new one
	default:
		r.Verb, r.Expiration = Touch, f.ttl
	}
	return "hluCENR"
}

func (f *metaFlags) asSet(r *request) (unsupported string) {
	r.Flags, r.Expiration = uint32(f.clientFlags), f.ttl
	r.wantsToken, r.wantsSize = f.has('c') && !r.quiet, f.has('s') && !r.quiet
	switch f.mode {
	case "", "S":
		r.Verb = Set
	case "R":
		r.Verb = Replace
	case "E":
		r.Verb = Add
		return "EI"
	case "A":
		r.Verb = Append
	case "P":
		r.Verb = Prepend
	default:
		return ""
	}
	if r.amends() {
		r.creates, r.createdFor = f.has('N'), f.createFor
		return "CEI"
	}
	if f.has('C') {
		r.Verb, r.CasID = CompareAndSwap, f.token
	}
	return "EI"
}

func (f *metaFlags) asDelete(r *request) (unsupported string) {
	if r.Verb, r.answer = Delete, (*session).answerMetaDelete; f.has('C') {
		r.deleteIfUnchanged(f.token)
	}
	return "xEI"
}

func (f *metaFlags) asArithmetic(r *request) (unsupported string) {
	switch f.mode {
	case "", "I", "+":
		r.Verb = Increment
	case "D", "-":
		r.Verb = Decrement
	}
	r.Number, r.creates, r.initial, r.createdFor = f.delta, f.has('N'), f.initial, f.createFor
	r.touches, r.touchFor = f.has('T'), f.ttl
	r.wantsToken, r.Expiry = f.has('c') && !r.quiet, f.has('t') && !r.quiet
	return "CE"
}
