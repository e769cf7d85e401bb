package fake

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// page visits count keys in the order of their hashes, and returns those that
// match. The cursor is a hash, so a key that stays is listed whatever else changes.
func (s *redisSession) page(cursor uint64, count int64, pattern string) (keys []string, next uint64) {
	type hashed struct {
		hash uint64
		key  string
	}
	var ahead []hashed
	for key := range s.keys {
		// 63 bits, for clients that parse the cursor as signed.
		if hash := xxhash.Sum64String(key) >> 1; hash >= cursor && s.find(key) != nil {
			ahead = append(ahead, hashed{hash, key})
		}
	}
	slices.SortFunc(ahead, func(a, b hashed) int { return cmp.Compare(a.hash, b.hash) })
	if int64(len(ahead)) > count {
		ahead, next = ahead[:count], ahead[count].hash
	}
	for _, h := range ahead {
		if matchGlob(pattern, h.key) {
			keys = append(keys, h.key)
		}
	}
	return keys, next
}

func (s *redisSession) listKeys(args []string) {
	keys, _ := s.page(0, math.MaxInt64, args[1])
	s.bulks(keys)
}

func (s *redisSession) scan(args []string) {
	cursor, err := strconv.ParseUint(args[1], 10, 64)
	if err != nil {
		s.fail("ERR invalid cursor")
		return
	}
	pattern, count := "*", int64(10)
	for options := args[2:]; len(options) > 0; options = options[2:] {
		valid := len(options) > 1
		switch {
		case valid && strings.EqualFold(options[0], "match"):
			pattern = options[1]
		case valid && strings.EqualFold(options[0], "count"):
			if count, valid = s.intArg(options[1]); !valid {
				return
			}
		default:
			valid = false
		}
		if !valid || count < 1 {
			s.fail(syntaxError)
			return
		}
	}
	keys, next := s.page(cursor, count, pattern)
	s.array(2)
	s.bulk(strconv.FormatUint(next, 10))
	s.bulks(keys)
}

// matchGlob knows *, ?, classes and backslashes. Unlike in path.Match, it works on
// bytes and a slash is nothing special.
func matchGlob(pattern, text string) bool {
	for pattern != "" {
		if pattern[0] == '*' {
			for i := len(text); i >= 0; i-- {
				if matchGlob(pattern[1:], text[i:]) {
					return true
				}
			}
			return false
		}
		if text == "" {
			return false
		}
		var matched bool
		switch {
		case pattern[0] == '[':
			pattern, matched = matchClass(pattern[1:], text[0])
		case pattern[0] == '\\' && len(pattern) > 1:
			pattern, matched = pattern[2:], pattern[1] == text[0]
		default:
			pattern, matched = pattern[1:], pattern[0] == '?' || pattern[0] == text[0]
		}
		if !matched {
			return false
		}
		text = text[1:]
	}
	return text == ""
}

func matchClass(class string, c byte) (rest string, matched bool) {
	class, negated := strings.CutPrefix(class, "^")
	for class != "" && class[0] != ']' {
		low, high, size := class[0], class[0], 1
		if low == '\\' && len(class) > 1 {
			low, high, size = class[1], class[1], 2
		} else if len(class) > 2 && class[1] == '-' {
			high, size = class[2], 3
		}
		matched = matched || min(low, high) <= c && c <= max(low, high)
		class = class[size:]
	}
	return strings.TrimPrefix(class, "]"), matched != negated
}
