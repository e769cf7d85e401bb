package fake

import "slices"

type field struct{ name, value string }

// field returns nil if there is no such field, or no hash.
func (e *entry) field(name string) *field {
	fields := e.allFields()
	for i := range fields {
		if fields[i].name == name {
			return &fields[i]
		}
	}
	return nil
}

func (e *entry) allFields() []field {
	if e == nil {
		return nil
	}
	return e.fields
}

// ensureField gives the hash at key the field, with value if it is new.
func (s *redisSession) ensureField(key, name, value string) (f *field, added bool) {
	e := s.find(key)
	if e == nil {
		e = s.create(key, kindHash)
	}
	if f := e.field(name); f != nil {
		return f, false
	}
	e.fields = append(e.fields, field{name, value})
	return &e.fields[len(e.fields)-1], true
}

func (s *redisSession) valueOrNull(f *field) {
	if f == nil {
		s.null()
	} else {
		s.bulk(f.value)
	}
}

func (s *redisSession) hget(args []string) {
	if e, ok := s.typed(args[1], kindHash); ok {
		s.valueOrNull(e.field(args[2]))
	}
}

func (s *redisSession) hmget(args []string) {
	if e, ok := s.typed(args[1], kindHash); ok {
		s.array(len(args) - 2)
		for _, name := range args[2:] {
			s.valueOrNull(e.field(name))
		}
	}
}

func (s *redisSession) hexists(args []string) {
	if e, ok := s.typed(args[1], kindHash); ok {
		s.integer(oneIf(e.field(args[2]) != nil))
	}
}

func (s *redisSession) hlen(args []string) {
	if e, ok := s.typed(args[1], kindHash); ok {
		s.count(len(e.allFields()))
	}
}

func (s *redisSession) hgetAll(args []string) {
	e, ok := s.typed(args[1], kindHash)
	if !ok {
		return
	}
	if args[0] == "hgetall" {
		s.pairs(len(e.allFields()))
	} else {
		s.array(len(e.allFields()))
	}
	for _, f := range e.allFields() {
		if args[0] != "hvals" {
			s.bulk(f.name)
		}
		if args[0] != "hkeys" {
			s.bulk(f.value)
		}
	}
}

func (s *redisSession) hset(args []string) {
	if len(args)%2 != 0 {
		s.failArity(args[0])
		return
	}
	if _, ok := s.typed(args[1], kindHash); !ok {
		return
	}
	var n int64
	for i := 2; i < len(args); i += 2 {
		f, added := s.ensureField(args[1], args[i], "")
		f.value = args[i+1]
		n += oneIf(added)
	}
	s.integer(n)
}

func (s *redisSession) hsetNX(args []string) {
	if _, ok := s.typed(args[1], kindHash); ok {
		_, added := s.ensureField(args[1], args[2], args[3])
		s.integer(oneIf(added))
	}
}

func (s *redisSession) hincrBy(args []string) {
	delta, ok := s.intArg(args[3])
	if ok {
		_, ok = s.typed(args[1], kindHash)
	}
	if !ok {
		return
	}
	f, _ := s.ensureField(args[1], args[2], "0")
	if n, ok := parseInteger(f.value); ok {
		s.add(&f.value, n, delta)
	} else {
		s.fail("ERR hash value is not an integer")
	}
}

func (s *redisSession) hdel(args []string) {
	e, ok := s.typed(args[1], kindHash)
	if !ok {
		return
	}
	before := len(e.allFields())
	if e != nil {
		e.fields = slices.DeleteFunc(e.fields, func(f field) bool { return slices.Contains(args[2:], f.name) })
		if len(e.fields) == 0 {
			delete(s.keys, args[1])
		}
	}
	s.count(before - len(e.allFields()))
}
