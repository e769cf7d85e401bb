package fake

import "strings"

// zsetAt returns the sorted set at key, or nil. For another kind of value it answers.
func (s *redisSession) zsetAt(key string) (z *zset, ok bool) {
	e, ok := s.typed(key, kindZSet)
	if e == nil {
		return nil, ok
	}
	return e.zset, true
}

func (s *redisSession) dropIfEmpty(key string, z *zset) {
	if len(z.members()) == 0 {
		delete(s.keys, key)
	}
}

type zaddOptions struct{ nx, xx, gt, lt, ch bool }

func parseZaddOptions(args []string) (o zaddOptions, rest []string) {
	for ; len(args) > 0; args = args[1:] {
		switch strings.ToLower(args[0]) {
		case "nx":
			o.nx = true
		case "xx":
			o.xx = true
		case "gt":
			o.gt = true
		case "lt":
			o.lt = true
		case "ch":
			o.ch = true
		default:
			return o, args
		}
	}
	return o, nil
}

func (o zaddOptions) allow(score, old float64, known bool) bool {
	if !known {
		return !o.xx
	}
	return !o.nx && (score > old && !o.lt || score < old && !o.gt)
}

func (s *redisSession) zadd(args []string) {
	o, pairs := parseZaddOptions(args[2:])
	switch {
	case len(pairs) == 0 || len(pairs)%2 != 0:
		s.fail(syntaxError)
		return
	case o.nx && o.xx:
		s.fail("ERR XX and NX options at the same time are not compatible")
		return
	case oneIf(o.nx)+oneIf(o.gt)+oneIf(o.lt) > 1:
		s.fail("ERR GT, LT, and/or NX options at the same time are not compatible")
		return
	}
	members := make([]member, 0, 4)
	for i := 0; i < len(pairs); i += 2 {
		score, ok := parseFloat(pairs[i])
		if !ok {
			s.fail("ERR value is not a valid float")
			return
		}
		members = append(members, member{pairs[i+1], score})
	}
	z, ok := s.zsetAt(args[1])
	if !ok {
		return
	}
	if z == nil {
		z = &zset{scores: make(map[string]float64)}
		s.create(args[1], kindZSet).zset = z
	}
	var n int64
	for _, m := range members {
		if old, known := z.score(m.name); o.allow(m.score, old, known) {
			z.put(m)
			n += oneIf(!known || o.ch)
		}
	}
	s.dropIfEmpty(args[1], z)
	s.integer(n)
}

func (s *redisSession) zrem(args []string) {
	z, ok := s.zsetAt(args[1])
	if !ok {
		return
	}
	var n int64
	for _, name := range args[2:] {
		n += oneIf(z.remove(name))
	}
	s.dropIfEmpty(args[1], z)
	s.integer(n)
}

func (s *redisSession) zscore(args []string) {
	z, ok := s.zsetAt(args[1])
	if !ok {
		return
	}
	if score, known := z.score(args[2]); known {
		s.double(score)
	} else {
		s.null()
	}
}

func (s *redisSession) zcard(args []string) {
	if z, ok := s.zsetAt(args[1]); ok {
		s.count(len(z.members()))
	}
}
