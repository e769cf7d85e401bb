package fake

import "strings"

const badToken = "CLIENT_ERROR bad token in command line format"

// metaFlags are the flags of one meta command.
type metaFlags struct {
	words       [][]byte
	given       uint64 // a bit for each letter
	clientFlags uint32
	cas         uint64
	mode        storeMode
	// Ticks: T, N and R.
	expires, vivifyExpires, recacheBefore int64
}

func (f *metaFlags) has(letter byte) bool { return f.given&(1<<(letter-'A')) != 0 }

// parseMeta returns the error line for bad flags. Base64 keys count as such.
func (s *memcachedSession) parseMeta(words [][]byte) (f metaFlags, refusal string) {
	f.words, f.mode = words, modeSet
	for _, word := range words {
		letter, token, ok := word[0], word[1:], true
		if strings.IndexByte("cfhklqstuvCFILMNOPRT", letter) < 0 {
			return f, "CLIENT_ERROR invalid flag"
		}
		if f.has(letter) {
			return f, "CLIENT_ERROR duplicate flag"
		}
		f.given |= 1 << (letter - 'A')
		switch letter {
		case 'T':
			f.expires, ok = s.parseDeadline(token)
		case 'N':
			f.vivifyExpires, ok = s.parseDeadline(token)
		case 'R':
			f.recacheBefore, ok = s.parseDeadline(token)
		case 'C':
			f.cas, ok = parseUint64(token)
		case 'F':
			var flags uint64
			if flags, ok = parseUint64(token); !ok {
				return f, badFormat
			}
			f.clientFlags = uint32(flags)
		case 'M':
			if len(token) != 1 {
				return f, "CLIENT_ERROR incorrect length for M token"
			}
			f.mode = storeMode(token[0])
		case 'O':
			if len(word) > 32 {
				return f, "CLIENT_ERROR opaque token too long"
			}
		}
		if !ok {
			return f, badToken
		}
	}
	return f, ""
}

func (s *memcachedSession) parseDeadline(token []byte) (tick int64, ok bool) {
	expiration, ok := parseInt32(token)
	return s.deadline(expiration), ok
}

// echo returns the key or the opaque token, if word asks for it.
func (s *memcachedSession) echo(word []byte) {
	switch word[0] {
	case 'k':
		s.out = append(append(s.out, " k"...), s.words[1]...)
	case 'O':
		s.out = append(append(s.out, ' '), word...)
	}
}

// sayMeta answers with a code that has no item to describe.
func (s *memcachedSession) sayMeta(code string, f *metaFlags) {
	s.out = append(s.out, code...)
	for _, word := range f.words {
		s.echo(word)
	}
	s.say("")
}

func (s *memcachedSession) acceptMeta(least int) bool {
	switch {
	case len(s.words) < 2:
		s.say(unknownCommand)
	case len(s.words) < least || len(s.words[1]) > maxKeySize:
		s.say(badFormat)
	default:
		return true
	}
	return false
}

func (s *memcachedSession) metaSet() {
	if !s.acceptMeta(3) {
		return
	}
	size, ok := parseInt32(s.words[2])
	if !ok || size < 0 {
		s.say(badFormat)
		return
	}
	f, refusal := s.parseMeta(s.words[3:])
	if refusal == "" && strings.IndexByte("SERAP", byte(f.mode)) < 0 {
		refusal = "CLIENT_ERROR invalid mode for ms M token"
	}
	if refusal != "" {
		if s.takeBlock(int(size)); !s.incomplete {
			s.say(refusal)
		}
		return
	}
	w := write{
		mode: f.mode, key: s.words[1], flags: f.clientFlags, expires: f.expires,
		compare: f.has('C'), cas: f.cas, invalidate: f.has('I'),
	}
	// Unlike the classic commands, every mode drops the old value.
	if !s.readValue(&w, int(size), true) {
		return
	}
	it, result := s.apply(&w)
	var cas uint64
	if it != nil {
		if f.has('q') {
			return
		}
		cas = it.cas
	}
	s.out = append(s.out, result.meta...)
	for _, word := range f.words {
		if word[0] == 'c' {
			s.writeUint(" c", cas)
		}
		s.echo(word)
	}
	s.say("")
}

func (s *memcachedSession) metaDelete() {
	if !s.acceptMeta(2) {
		return
	}
	f, refusal := s.parseMeta(s.words[2:])
	if refusal != "" {
		s.say("CLIENT_ERROR invalid or duplicate flag")
		return
	}
	code := "HD"
	switch it := s.find(s.words[1]); {
	case it == nil:
		code = "NF"
	case f.has('C') && f.cas != it.cas:
		code = "EX"
	case f.has('I'):
		if f.has('T') {
			it.expires = f.expires
		}
		it.stale, it.tokenSent, it.cas = true, false, s.nextCAS()
	default:
		s.remove(it)
	}
	if code == "HD" && f.has('q') {
		return
	}
	s.sayMeta(code, &f)
}
