package fake

import (
	"math"
	"strings"
)

func (s *redisSession) del(args []string) {
	var n int64
	for _, key := range args[1:] {
		n += oneIf(s.remove(key))
	}
	s.integer(n)
}

func (s *redisSession) exists(args []string) {
	var n int64
	for _, key := range args[1:] {
		n += oneIf(s.find(key) != nil)
	}
	s.integer(n)
}

func (s *redisSession) rename(args []string) {
	e := s.find(args[1])
	if e == nil {
		s.fail("ERR no such key")
		return
	}
	delete(s.keys, args[1])
	s.keys[args[2]] = e
	s.ok()
}

func (s *redisSession) typeOf(args []string) {
	if e := s.find(args[1]); e != nil {
		s.line('+', string(e.kind))
	} else {
		s.line('+', "none")
	}
}

func (s *redisSession) ttl(args []string) {
	switch e := s.find(args[1]); {
	case e == nil:
		s.integer(-2)
	case e.expires == 0:
		s.integer(-1)
	case args[0] == "pttl":
		s.integer(e.expires - s.now.UnixMilli())
	default:
		s.integer((e.expires - s.now.UnixMilli() + 500) / 1000)
	}
}

// expiryAt converts n to Unix milliseconds, and reports whether that fits.
func (s *redisSession) expiryAt(n int64, millis, absolute bool) (int64, bool) {
	if !millis {
		if n > math.MaxInt64/1000 || n < math.MinInt64/1000 {
			return 0, false
		}
		n *= 1000
	}
	if absolute {
		return n, true
	}
	now := s.now.UnixMilli()
	return now + n, n <= math.MaxInt64-now
}

func (s *redisSession) expire(args []string) {
	if len(args) > 3 {
		s.fail("ERR Unsupported option " + args[3])
		return
	}
	n, ok := s.intArg(args[2])
	if !ok {
		return
	}
	at, ok := s.expiryAt(n, args[0][0] == 'p', strings.HasSuffix(args[0], "at"))
	if !ok {
		s.fail("ERR invalid expire time in '" + args[0] + "' command")
		return
	}
	e := s.find(args[1])
	if e != nil {
		if e.expires = at; at <= s.now.UnixMilli() {
			delete(s.keys, args[1])
		}
	}
	s.integer(oneIf(e != nil))
}

func (s *redisSession) persist(args []string) {
	e := s.find(args[1])
	expiring := e != nil && e.expires != 0
	if expiring {
		e.expires = 0
	}
	s.integer(oneIf(expiring))
}

func (s *redisSession) dbSize([]string) {
	var n int64
	for key := range s.keys {
		n += oneIf(s.find(key) != nil)
	}
	s.integer(n)
}

func (s *redisSession) flushAll([]string) {
	clear(s.keys)
	s.ok()
}
