package fake

import (
	"slices"
	"strconv"
	"strings"
)

func (s *memcachedSession) get(withCAS, touch bool) {
	keys := s.words[1:]
	if len(keys) == 0 {
		s.say(unknownCommand)
		return
	}
	var expires int64
	if touch {
		expiration, ok := parseInt32(keys[0])
		if !ok {
			s.say(badExpiration)
			return
		}
		keys, expires = keys[1:], s.deadline(expiration)
	}
	if slices.ContainsFunc(keys, func(key []byte) bool { return len(key) > maxKeySize }) {
		s.say(badFormat)
		return
	}
	for _, key := range keys {
		it := s.find(key)
		if it == nil {
			continue
		}
		s.bump(it)
		if touch {
			it.expires = expires
		}
		s.out = append(append(s.out, "VALUE "...), key...)
		s.writeUint(" ", uint64(it.flags))
		s.writeInt(" ", int64(len(it.value)))
		if withCAS {
			s.writeUint(" ", it.cas)
		}
		s.say("")
		s.say(it.value)
	}
	s.say("END")
}

func (s *memcachedSession) delete() {
	if !s.accept(2, 4) {
		return
	}
	extra := s.words[2:]
	if s.noreply = s.noreply && len(extra) > 0; s.noreply {
		extra = extra[:len(extra)-1]
	}
	// Old clients send a hold time, which must be zero.
	if len(extra) > 1 || len(extra) == 1 && string(extra[0]) != "0" {
		s.say(badFormat + ".  Usage: delete <key> [noreply]")
		return
	}
	it := s.find(s.words[1])
	if it == nil {
		s.say("NOT_FOUND")
		return
	}
	s.remove(it)
	s.say("DELETED")
}

func (s *memcachedSession) touch() {
	if !s.accept(3, 4) {
		return
	}
	expiration, ok := parseInt32(s.words[2])
	switch it := s.find(s.words[1]); {
	case !ok:
		s.say(badExpiration)
	case it == nil:
		s.say("NOT_FOUND")
	default:
		s.bump(it)
		it.expires = s.deadline(expiration)
		s.say("TOUCHED")
	}
}

func (s *memcachedSession) count(up bool) {
	if !s.accept(3, 4) {
		return
	}
	delta, ok := parseUint64(s.words[2])
	if !ok {
		s.say("CLIENT_ERROR invalid numeric delta argument")
		return
	}
	it := s.find(s.words[1])
	if it == nil {
		s.say("NOT_FOUND")
		return
	}
	n, ok := parseCounter(it.value)
	if !ok {
		s.say("CLIENT_ERROR cannot increment or decrement non-numeric value")
		return
	}
	if up {
		n += delta
	} else {
		n -= min(n, delta)
	}
	digits := strconv.FormatUint(n, 10)
	next := item{value: digits, flags: it.flags, expires: it.expires}
	if spare := len(it.value) - len(digits); spare >= 0 {
		// A result that fits is written in place, so the item keeps its size and state.
		next = *it
		next.value = digits + strings.Repeat(" ", spare)
	}
	s.put(s.words[1], it, next)
	s.say(digits)
}

// parseCounter reads a value's first word, as strtoull would.
func parseCounter(value string) (uint64, bool) {
	const space = " \t\r\n\v\f"
	value = strings.TrimLeft(value, space)
	if end := strings.IndexAny(value, space+"\x00"); end >= 0 {
		value = value[:end]
	}
	return parseUint64([]byte(value))
}
