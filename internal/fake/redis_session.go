package fake

import (
	"bytes"
	"strconv"
	"strings"
	"time"
)

type redisSession struct {
	*Redis
	connectedTo string // a run id
	id          int64
	args        []string
	bounds      []int // where each argument starts and ends in the input
	inScript    bool
	hangUp      bool
	channels    int // that it has subscribed to
	push        func([]byte) bool
	resp
}

func (s *redisSession) Step(in, out []byte) (used int, reply []byte, hangUp bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.connectedTo != s.runID {
		return len(in), out, true
	}
	used, ok := s.parse(in)
	if !ok {
		return len(in), append(out, "-ERR Protocol error\r\n"...), true
	}
	if used == 0 || len(s.args) == 0 {
		return used, out, false
	}
	s.out, s.now = out, time.Now()
	s.run(s.args)
	reply, s.out = s.out, nil
	return used, reply, s.hangUp
}

// parse fills s.args, and returns the command's length or zero if it is incomplete.
func (s *redisSession) parse(in []byte) (used int, ok bool) {
	s.args, s.bounds = s.args[:0], s.bounds[:0]
	if len(in) > 0 && in[0] != '*' {
		used = bytes.IndexByte(in, '\n') + 1
		s.args = append(s.args, strings.Fields(string(in[:used]))...)
		return used, true
	}
	count, used, ok := parseLength(in, '*')
	if used == 0 {
		return 0, ok
	}
	for range count {
		size, n, ok := parseLength(in[used:], '$')
		if n == 0 || len(in)-used-n-len(crlf) < size {
			return 0, ok
		}
		s.bounds = append(s.bounds, used+n, used+n+size)
		used += n + size + len(crlf)
	}
	// One copy serves all the arguments.
	text := string(in[:used])
	for i := 0; i < len(s.bounds); i += 2 {
		s.args = append(s.args, text[s.bounds[i]:s.bounds[i+1]])
	}
	return used, true
}

// parseLength reads a line such as "$12". It uses nothing of a partial or bad one.
func parseLength(in []byte, marker byte) (length, used int, ok bool) {
	end := bytes.IndexByte(in, '\n')
	if end < 0 {
		return 0, 0, true
	}
	if end < 3 || in[0] != marker {
		return 0, 0, false
	}
	length, err := strconv.Atoi(string(in[1 : end-1]))
	if err != nil || length < 0 || length > maxStringSize {
		return 0, 0, false
	}
	return length, end + 1, true
}

func (s *redisSession) run(args []string) {
	name := strings.ToLower(args[0])
	switch c := commandNamed(name); {
	case c.run == nil && s.inScript:
		s.fail("ERR Unknown Redis command called from script")
	case c.run == nil:
		var quoted strings.Builder
		for _, arg := range args[1:] {
			quoted.WriteString("'" + arg[:min(len(arg), 128)] + "' ")
		}
		s.fail("ERR unknown command '" + args[0] + "', with args beginning with: " + quoted.String())
	case c.arity > 0 && len(args) != c.arity || len(args) < -c.arity:
		s.failArity(name)
	case c.noScript && s.inScript:
		s.fail("ERR This Redis command is not allowed from script")
	default:
		args[0] = name
		c.run(s, args)
	}
}

func (s *redisSession) failArity(name string) {
	s.fail("ERR wrong number of arguments for '" + name + "' command")
}

// typed returns key's entry, or nil. If that is of another kind, it answers so.
func (s *redisSession) typed(key string, k kind) (e *entry, ok bool) {
	if e = s.find(key); e != nil && e.kind != k {
		s.fail(wrongType)
		return nil, false
	}
	return e, true
}

// intArg parses text, or answers that it is not an integer.
func (s *redisSession) intArg(text string) (int64, bool) {
	n, ok := parseInteger(text)
	if !ok {
		s.fail("ERR value is not an integer or out of range")
	}
	return n, ok
}

// intPair is intArg for two.
func (s *redisSession) intPair(first, second string) (a, b int64, ok bool) {
	if a, ok = s.intArg(first); ok {
		b, ok = s.intArg(second)
	}
	return a, b, ok
}

// parseInteger is as strict as Redis: no plus sign and no leading zero.
func parseInteger(text string) (int64, bool) {
	n, err := strconv.ParseInt(text, 10, 64)
	return n, err == nil && (text == "0" || strings.TrimPrefix(text, "-")[0] > '0')
}
