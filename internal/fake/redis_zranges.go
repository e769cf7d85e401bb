package fake

import (
	"slices"
	"strings"
)

// A span is the members of a sorted set with ranks in [from, to).
type span struct {
	zset     *zset
	from, to int
}

// spanOf selects by score or by rank, or answers why it cannot.
func (s *redisSession) spanOf(key, first, last string, byScore bool) (sp span, ok bool) {
	if !byScore {
		a, b, ok := s.intPair(first, last)
		if ok {
			sp.zset, ok = s.zsetAt(key)
			sp.from, sp.to = sp.zset.ranks(a, b)
		}
		return sp, ok
	}
	low, lowOK := parseBound(first)
	high, highOK := parseBound(last)
	if !lowOK || !highOK {
		s.fail("ERR min or max is not a float")
		return sp, false
	}
	sp.zset, ok = s.zsetAt(key)
	sp.from, sp.to = sp.zset.between(low, high)
	return sp, ok
}

func (s *redisSession) zcount(args []string) {
	if sp, ok := s.spanOf(args[1], args[2], args[3], true); ok {
		s.count(sp.to - sp.from)
	}
}

func (s *redisSession) zremRange(args []string) {
	sp, ok := s.spanOf(args[1], args[2], args[3], args[0] == "zremrangebyscore")
	if !ok {
		return
	}
	if sp.zset != nil {
		sp.zset.removeRanks(sp.from, sp.to)
		s.dropIfEmpty(args[1], sp.zset)
	}
	s.count(sp.to - sp.from)
}

type rangeOptions struct {
	byScore, reverse, withScores bool
	offset, limit                int64
}

func (s *redisSession) parseRangeOptions(args []string) (o rangeOptions, ok bool) {
	o = rangeOptions{byScore: strings.HasSuffix(args[0], "byscore"), reverse: strings.HasPrefix(args[0], "zrev"), limit: -1}
	for i := 4; i < len(args); i++ {
		switch option := strings.ToLower(args[i]); {
		case option == "withscores":
			o.withScores = true
		case option == "byscore" && args[0] == "zrange":
			o.byScore = true
		case option == "rev" && args[0] == "zrange":
			o.reverse = true
		case option == "limit" && i+2 < len(args):
			if o.offset, o.limit, ok = s.intPair(args[i+1], args[i+2]); !ok {
				return o, false
			}
			i += 2
		default:
			s.fail(syntaxError)
			return o, false
		}
	}
	if o.limit != -1 && !o.byScore {
		s.fail(syntaxError + ", LIMIT is only supported in combination with either BYSCORE or BYLEX")
		return o, false
	}
	return o, true
}

func (s *redisSession) zrange(args []string) {
	o, ok := s.parseRangeOptions(args)
	if !ok {
		return
	}
	first, last := args[2], args[3]
	if o.reverse && o.byScore {
		first, last = last, first
	}
	sp, ok := s.spanOf(args[1], first, last, o.byScore)
	if !ok {
		return
	}
	all := sp.zset.members()
	if o.reverse && !o.byScore {
		sp.from, sp.to = len(all)-sp.to, len(all)-sp.from
	}
	members := all[sp.from:sp.to]
	if o.reverse {
		members = slices.Clone(members)
		slices.Reverse(members)
	}
	if o.byScore {
		members = o.window(members)
	}
	s.writeMembers(members, o.withScores)
}

func (o rangeOptions) window(members []member) []member {
	if o.offset < 0 || o.offset > int64(len(members)) {
		return nil
	}
	if members = members[o.offset:]; o.limit >= 0 && o.limit < int64(len(members)) {
		return members[:o.limit]
	}
	return members
}

func (s *redisSession) writeMembers(members []member, withScores bool) {
	if withScores && !s.resp3 {
		s.array(2 * len(members))
	} else {
		s.array(len(members))
	}
	for _, m := range members {
		if withScores && s.resp3 {
			s.array(2)
		}
		s.bulk(m.name)
		if withScores {
			s.double(m.score)
		}
	}
}
