package fake

import (
	"bytes"
	"strconv"
)

const (
	unknownCommand = "ERROR"
	badFormat      = "CLIENT_ERROR bad command line format"
	badChunk       = "CLIENT_ERROR bad data chunk"
	badExpiration  = "CLIENT_ERROR invalid exptime argument"
	tooLarge       = "SERVER_ERROR object too large for cache"
)

type memcachedSession struct {
	*Memcached
	connectedTo int64 // a pid

	// The rest describes the command being run.
	words      [][]byte
	rest       []byte // the input that it has not used
	out        []byte
	noreply    bool
	incomplete bool
	hangUp     bool
}

func (s *memcachedSession) Step(in, out []byte) (used int, reply []byte, hangUp bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.connectedTo != s.pid {
		return len(in), out, true
	}
	line, rest, whole := bytes.Cut(in, []byte{'\n'})
	if !whole {
		return 0, out, false
	}
	s.split(bytes.TrimSuffix(line, []byte{'\r'}))
	s.rest, s.out, s.noreply, s.incomplete = rest, out, false, false
	s.readClock()
	s.run()
	if !s.incomplete {
		used = len(in) - len(s.rest)
	}
	reply, s.rest, s.out = s.out, nil, nil
	clear(s.words)
	return used, reply, s.hangUp
}

func (s *memcachedSession) split(line []byte) {
	s.words = s.words[:0]
	for len(line) > 0 {
		end := bytes.IndexByte(line, ' ')
		if end < 0 {
			s.words = append(s.words, line)
			return
		}
		if end > 0 {
			s.words = append(s.words, line[:end])
		}
		line = line[end+1:]
	}
}

func (s *memcachedSession) run() {
	if len(s.words) == 0 {
		s.say(unknownCommand)
		return
	}
	switch name := s.words[0]; string(name) {
	case "get", "gets":
		s.get(len(name) == 4, false)
	case "gat", "gats":
		s.get(len(name) == 4, true)
	case "set":
		s.store(modeSet, false)
	case "add":
		s.store(modeAdd, false)
	case "replace":
		s.store(modeReplace, false)
	case "append":
		s.store(modeAppend, false)
	case "prepend":
		s.store(modePrepend, false)
	case "cas":
		s.store(modeSet, true)
	case "delete":
		s.delete()
	case "incr", "decr":
		s.count(name[0] == 'i')
	case "touch":
		s.touch()
	case "mg":
		s.metaGet()
	case "ms":
		s.metaSet()
	case "md":
		s.metaDelete()
	case "mn":
		s.say("MN")
	case "flush_all":
		s.flushAll()
	case "stats":
		s.stats()
	case "lru_crawler":
		s.metadump()
	case "version":
		s.say("VERSION " + memcachedVersion)
	case "quit":
		s.hangUp = true
	default:
		s.say(unknownCommand)
	}
}

// accept checks the number of words and the key's length, and notes a noreply.
func (s *memcachedSession) accept(least, most int) bool {
	if len(s.words) < least || len(s.words) > most {
		s.say(unknownCommand)
		return false
	}
	s.noreply = string(s.words[len(s.words)-1]) == "noreply"
	if len(s.words) > 1 && len(s.words[1]) > maxKeySize {
		s.say(badFormat)
		return false
	}
	return true
}

// takeBlock consumes a value and the two bytes after it, which should end the
// line. If they have not all arrived, the command is incomplete.
func (s *memcachedSession) takeBlock(size int) (value []byte, terminated bool) {
	if s.incomplete = len(s.rest)-len(crlf) < size; s.incomplete {
		return nil, false
	}
	value, terminated = s.rest[:size], string(s.rest[size:size+len(crlf)]) == crlf
	s.rest = s.rest[size+len(crlf):]
	return value, terminated
}

// say ends a line of the reply.
func (s *memcachedSession) say(text string) {
	if !s.noreply {
		s.out = append(append(s.out, text...), crlf...)
	}
}

func (s *memcachedSession) writeInt(prefix string, n int64) {
	s.out = strconv.AppendInt(append(s.out, prefix...), n, 10)
}

func (s *memcachedSession) writeUint(prefix string, n uint64) {
	s.out = strconv.AppendUint(append(s.out, prefix...), n, 10)
}

// parseInt32 wraps a larger number round, as memcached does.
func parseInt32(word []byte) (int32, bool) {
	n, err := strconv.ParseInt(string(word), 10, 64)
	return int32(n), err == nil
}

func parseUint64(word []byte) (uint64, bool) {
	n, err := strconv.ParseUint(string(bytes.TrimPrefix(word, []byte{'+'})), 10, 64)
	return n, err == nil
}
