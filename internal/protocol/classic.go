package protocol

import (
	"bytes"
	"cmp"
	"math"
	"strconv"
	"strings"

	"github.com/twinring/twinring/internal/tier"
)

const (
	errUnknownCommand ReplyError = "ERROR"
	errBadFormat      ReplyError = "CLIENT_ERROR bad command line format"
	errBadExpiry      ReplyError = "CLIENT_ERROR invalid exptime argument"
	errDelayedFlush   ReplyError = "CLIENT_ERROR flush_all with a delay is not supported"
)

// cutWord splits at spaces only, as memcached does. With no word left, word is empty.
func cutWord(line string) (word, rest string) {
	for line != "" && line[0] == ' ' {
		line = line[1:]
	}
	word, rest, _ = strings.Cut(line, " ")
	return word, rest
}

// parseExpiry wraps a time past 32 bits, as memcached does.
func parseExpiry(word string) (int32, bool) {
	n, err := strconv.ParseInt(word, 10, 64)
	return int32(n), err == nil
}

func parseUint(word string, bits int) (uint64, bool) {
	n, err := strconv.ParseUint(strings.TrimPrefix(word, "+"), 10, bits)
	return n, err == nil
}

// parseSize reads the length of a value.
func parseSize(word string) (int, bool) {
	size, ok := parseUint(word, 31)
	return int(size), ok && size <= math.MaxInt32-2
}

// takeLine starts a classic or a meta command. Its key is a part of one copy of the line.
func (s *session) takeLine(text []byte) {
	line := string(bytes.TrimSuffix(text, []byte("\r")))
	switch verb, rest := cutWord(line); verb {
	case "get", "gets":
		s.addReads(&request{Call: Call{Verb: Get}, wantsToken: verb == "gets"}, rest)
	case "gat", "gats":
		s.getAndTouch(rest, verb == "gats")
	case "mg", "ms", "md", "ma":
		s.takeMeta(verb, rest)
	default:
		args := make([]string, 0, 7) // one more than the longest command has
		for word, rest := cutWord(rest); word != "" && len(args) < cap(args); word, rest = cutWord(rest) {
			args = append(args, word)
		}
		if store := storeVerb(verb); store != 0 {
			s.beginStore(store, args)
		} else {
			s.takeClassic(line, verb, args)
		}
	}
}

func storeVerb(word string) Verb {
	switch word {
	case "set":
		return Set
	case "add":
		return Add
	case "replace":
		return Replace
	case "append":
		return Append
	case "prepend":
		return Prepend
	case "cas":
		return CompareAndSwap
	}
	return 0
}

func (s *session) takeClassic(line, verb string, args []string) {
	r := request{answer: (*session).answerClassic}
	switch verb {
	case "delete":
		s.parseDelete(&r, args)
	case "touch":
		s.parseTouch(&r, args)
	case "incr":
		s.parseCounter(&r, Increment, args)
	case "decr":
		s.parseCounter(&r, Decrement, args)
	case "flush_all":
		s.parseFlush(&r, args)
	case "verbosity":
		if _, ok := s.arity(&r, 0, args, 0, 1); ok && len(args) == 0 {
			r.refuse(errUnknownCommand)
		}
		r.text = "OK"
	case "mn":
		r.text = "MN"
	case "me":
		r.refuse(ReplyError("CLIENT_ERROR me is not supported"))
	default:
		s.takeBare(strings.Trim(line, " "))
		return
	}
	s.add(&r)
}

// takeBare takes the commands that never reach the backend, and what is no command.
func (s *session) takeBare(line string) {
	name, group, _ := strings.Cut(line, " ")
	switch {
	case name == "version":
		s.add(&request{answer: (*session).answerVersion})
	case name == "stats" && isStatsGroup(group):
		s.add(&request{answer: (*session).answerStats, text: group})
	case name == "quit":
		s.ended = true
	case strings.Contains(line, " HTTP/"): // any web page can post to loopback, and its body must not run
		s.hangUp("CLIENT_ERROR HTTP is not supported")
	default:
		s.peer.warn("unknown command")
		s.add(refusedLine(errUnknownCommand))
	}
}

// refusedLine is a request that only answers with err, in its turn.
func refusedLine(err error) *request {
	return &request{Call: Call{Err: err}, answer: (*session).answerClassic}
}

// cutNoreply takes off a final noreply, unless it is a required argument.
func (r *request) cutNoreply(args []string, required int) []string {
	if r.quiet = len(args) > required && args[len(args)-1] == "noreply"; r.quiet {
		return args[:len(args)-1]
	}
	return args
}

// arity checks the number of arguments, and takes the first for the key if any is required. It reports false if it has refused r.
func (s *session) arity(r *request, verb Verb, args []string, least, most int) ([]string, bool) {
	switch r.Verb, args = verb, r.cutNoreply(args, least); {
	case len(args) < least || len(args) > most:
		r.refuse(errUnknownCommand)
	case least > 0:
		s.setKey(r, args[0])
	}
	return args, r.Err == nil
}

func (s *session) beginStore(verb Verb, args []string) {
	r, want := request{Call: Call{Verb: verb}, answer: (*session).answerClassic, text: "STORED"}, 4
	if verb == CompareAndSwap {
		want++
	}
	if args = r.cutNoreply(args, want); len(args) != want {
		s.hangUp(errUnknownCommand)
		return
	}
	flags, flagsOK := parseUint(args[1], 32)
	expiry, expiryOK := parseExpiry(args[2])
	size, sizeOK := parseSize(args[3])
	casOK := true
	if r.Flags, r.Expiration = uint32(flags), expiry; verb == CompareAndSwap {
		r.CasID, casOK = parseUint(args[4], 64)
	}
	if !flagsOK || !expiryOK || !sizeOK || !casOK {
		s.hangUp(errBadFormat)
		return
	}
	s.setKey(&r, args[0])
	s.expectValue(&r, size)
}

func (s *session) parseDelete(r *request, args []string) {
	r.text = "DELETED"
	if args, ok := s.arity(r, Delete, args, 1, 2); ok && len(args) == 2 && args[1] != "0" { // old clients send a hold time of 0
		r.refuse(errBadFormat + ".  Usage: delete <key> [noreply]")
	}
}

func (s *session) parseTouch(r *request, args []string) {
	r.text = "TOUCHED"
	if args, ok := s.arity(r, Touch, args, 2, 2); ok {
		if r.Expiration, ok = parseExpiry(args[1]); !ok {
			r.refuse(errBadExpiry)
		}
	}
}

func (s *session) parseCounter(r *request, verb Verb, args []string) {
	if args, ok := s.arity(r, verb, args, 2, 2); ok {
		if r.Number, ok = parseUint(args[1], 64); !ok {
			r.refuse(ReplyError("CLIENT_ERROR invalid numeric delta argument"))
		}
	}
}

func (s *session) parseFlush(r *request, args []string) {
	r.text = "OK"
	if args, ok := s.arity(r, FlushAll, args, 0, 1); ok && len(args) == 1 {
		if delay, ok := parseExpiry(args[0]); !ok {
			r.refuse(errBadExpiry)
		} else {
			s.refuseDelay(r, delay)
		}
	}
}

func (s *session) refuseDelay(r *request, delay int32) {
	if delay > 0 {
		s.peer.warn("refused flush_all with a delay")
		r.refuse(errDelayedFlush)
	}
}

func (s *session) getAndTouch(args string, withToken bool) {
	word, keys := cutWord(args)
	seconds, ok := parseExpiry(word)
	if !ok && word != "" {
		s.add(refusedLine(errBadExpiry))
		return
	}
	r := request{wantsToken: withToken, readsAnyway: true}
	if s.memory == nil && !withToken {
		r.Verb, r.Expiration = GetAndTouch, seconds
	} else {
		r.readAndTouch(seconds)
	}
	s.addReads(&r, keys)
}

// addReads adds r for each of the keys, or a refusal if there is none or one is bad.
func (s *session) addReads(r *request, keys string) {
	n := 0
	for key, rest := cutWord(keys); key != "" && r.Err == nil; key, rest = cutWord(rest) {
		if n++; !tier.IsKey(key) {
			s.setKey(r, key)
		}
	}
	if n == 0 || r.Err != nil {
		s.add(refusedLine(cmp.Or[error](r.Err, errUnknownCommand)))
		return
	}
	for r.answer = (*session).answerRead; n > 0 && !s.ended; n-- {
		r.Key, keys = cutWord(keys)
		r.last = n == 1
		s.add(r)
	}
}
