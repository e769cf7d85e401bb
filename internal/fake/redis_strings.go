package fake

import (
	"strconv"
	"strings"
)

const maxStringSize = 512 << 20

func (e *entry) textOrEmpty() string {
	if e == nil {
		return ""
	}
	return e.text
}

func (s *redisSession) textOrNull(e *entry) {
	if e == nil || e.kind != kindString {
		s.null()
	} else {
		s.bulk(e.text)
	}
}

func (s *redisSession) get(args []string) {
	if e, ok := s.typed(args[1], kindString); ok {
		s.textOrNull(e)
	}
}

func (s *redisSession) mget(args []string) {
	s.array(len(args) - 1)
	for _, key := range args[1:] {
		s.textOrNull(s.find(key))
	}
}

func (s *redisSession) strLen(args []string) {
	if e, ok := s.typed(args[1], kindString); ok {
		s.count(len(e.textOrEmpty()))
	}
}

type setOptions struct {
	nx, xx, get, keepTTL bool
	expires              int64
}

func (s *redisSession) parseSetOptions(args []string) (o setOptions, ok bool) {
	var unit, amount string
	for i := 0; i < len(args); i++ {
		option := strings.ToLower(args[i])
		isUnit := option == "px" || option == "ex" || option == "pxat" || option == "exat"
		switch {
		case option == "nx" && !o.xx:
			o.nx = true
		case option == "xx" && !o.nx:
			o.xx = true
		case option == "get":
			o.get = true
		case option == "keepttl" && unit == "":
			o.keepTTL = true
		case isUnit && !o.keepTTL && (unit == "" || unit == option) && i+1 < len(args):
			i++
			unit, amount = option, args[i]
		default:
			s.fail(syntaxError)
			return o, false
		}
	}
	if unit == "" {
		return o, true
	}
	n, ok := s.intArg(amount)
	if !ok {
		return o, false
	}
	if o.expires, ok = s.expiryAt(n, unit[0] == 'p', strings.HasSuffix(unit, "at")); !ok || n <= 0 {
		s.fail("ERR invalid expire time in 'set' command")
		return o, false
	}
	return o, true
}

func (s *redisSession) set(args []string) {
	o, ok := s.parseSetOptions(args[3:])
	if ok && o.get {
		_, ok = s.typed(args[1], kindString)
	}
	if !ok {
		return
	}
	e := s.find(args[1])
	refused := o.nx && e != nil || o.xx && e == nil
	switch {
	case o.get:
		s.textOrNull(e)
	case refused:
		s.null()
	default:
		s.ok()
	}
	if refused {
		return
	}
	if e == nil {
		e = s.create(args[1], kindString)
	} else if o.keepTTL {
		o.expires = e.expires
	}
	*e = entry{kind: kindString, text: args[2], expires: o.expires}
}

func (s *redisSession) getRange(args []string) {
	first, last, ok := s.intPair(args[2], args[3])
	if !ok {
		return
	}
	e, ok := s.typed(args[1], kindString)
	if !ok {
		return
	}
	text := e.textOrEmpty()
	size, backwards := int64(len(text)), first < 0 && last < first
	if first < 0 {
		first = max(first+size, 0)
	}
	if last < 0 {
		last = max(last+size, 0)
	}
	if last = min(last, size-1); backwards || first > last {
		s.bulk("")
		return
	}
	s.bulk(text[first : last+1])
}

func (s *redisSession) setRange(args []string) {
	offset, ok := s.intArg(args[2])
	if !ok {
		return
	}
	if offset < 0 {
		s.fail("ERR offset is out of range")
		return
	}
	e, ok := s.typed(args[1], kindString)
	switch patch := args[3]; {
	case !ok:
	case patch == "":
		s.count(len(e.textOrEmpty()))
	case offset > int64(maxStringSize-len(patch)):
		s.fail("ERR string exceeds maximum allowed size (proto-max-bulk-len)")
	default:
		if e == nil {
			e = s.create(args[1], kindString)
		}
		at, size := int(offset), len(e.text)
		e.text = e.text[:min(at, size)] + strings.Repeat("\x00", max(at-size, 0)) + patch + e.text[min(at+len(patch), size):]
		s.count(len(e.text))
	}
}

func (s *redisSession) incr(args []string) {
	delta, ok := int64(1), true
	if len(args) > 2 {
		delta, ok = s.intArg(args[2])
	}
	if !ok {
		return
	}
	e, ok := s.typed(args[1], kindString)
	if !ok {
		return
	}
	if e == nil {
		e = s.create(args[1], kindString)
		e.text = "0"
	}
	if n, ok := s.intArg(e.text); ok {
		s.add(&e.text, n, delta)
	}
}

// add stores n+delta in text and answers with it, unless it overflows.
func (s *redisSession) add(text *string, n, delta int64) {
	sum := n + delta
	if (sum < n) != (delta < 0) {
		s.fail("ERR increment or decrement would overflow")
		return
	}
	*text = strconv.FormatInt(sum, 10)
	s.integer(sum)
}
