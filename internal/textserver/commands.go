package textserver

import (
	"bytes"
	"errors"
	"math"
	"strconv"

	"github.com/bradfitz/gomemcache/memcache"
)

const badExpiry = "CLIENT_ERROR invalid exptime argument"

// cutWord splits at spaces only, as memcached does. With no word left, word is empty.
func cutWord(line []byte) (word, rest []byte) {
	word, rest, _ = bytes.Cut(bytes.TrimLeft(line, " "), []byte(" "))
	return word, rest
}

// parseExpiry wraps a time past 32 bits, as memcached does.
func parseExpiry(word []byte) (int32, bool) {
	n, err := strconv.ParseInt(string(word), 10, 64)
	return int32(n), err == nil
}

func parseUint(word []byte, bits int) (uint64, bool) {
	n, err := strconv.ParseUint(string(bytes.TrimPrefix(word, []byte("+"))), 10, bits)
	return n, err == nil
}

func (s *session) run(line []byte) {
	verb, rest := cutWord(line)
	switch string(verb) {
	case "get", "gets":
		s.get(rest, string(verb) == "gets")
		return
	case "gat", "gats":
		s.getAndTouch(rest, string(verb) == "gats")
		return
	}

	args := make([][]byte, 0, 7) // one more than the longest command has
	for word, rest := cutWord(rest); len(word) > 0 && len(args) < cap(args); word, rest = cutWord(rest) {
		args = append(args, word)
	}
	switch string(verb) {
	case "set":
		s.beginStore(Backend.Set, "set", args)
	case "add":
		s.beginStore(Backend.Add, "add", args)
	case "replace":
		s.beginStore(Backend.Replace, "replace", args)
	case "append":
		s.beginStore(Backend.Append, "append", args)
	case "prepend":
		s.beginStore(Backend.Prepend, "prepend", args)
	case "cas":
		s.beginStore(Backend.CompareAndSwap, "cas", args)
	case "delete":
		s.delete(args)
	case "touch":
		s.touch(args)
	case "incr":
		s.count(s.backend.Increment, args)
	case "decr":
		s.count(s.backend.Decrement, args)
	case "flush_all":
		s.flushAll(args)
	case "verbosity":
		if _, ok := s.arity(args, 0, 1); ok && len(args) == 0 {
			s.reply(unknownCommand)
		} else if ok {
			s.reply("OK")
		}
	case "mg", "ms", "md", "ma", "me": // not mn, with which clients ask whether there are meta commands
		s.refuse("CLIENT_ERROR the meta protocol " + useText)
	default:
		s.runBare(bytes.Trim(line, " "))
	}
}

// runBare runs the commands that take no arguments.
func (s *session) runBare(line []byte) {
	switch string(line) {
	case "version":
		s.peer.version()
	case "stats":
		s.peer.stats()
	case "stats items", "stats slabs", "stats sizes", "stats settings":
		s.reply("END") // monitors ask for these, and we hold no items
	case "quit":
		s.ended = true
	default:
		if bytes.Contains(line, []byte(" HTTP/")) {
			// Any web page can post to loopback, and its body must not run.
			s.refuse("CLIENT_ERROR HTTP " + useText)
			return
		}
		s.peer.warn("unknown command")
		s.reply(unknownCommand)
	}
}

// cutNoreply takes off a final noreply, unless it is a required argument.
func (s *session) cutNoreply(args [][]byte, required int) [][]byte {
	if s.noreply = len(args) > required && string(args[len(args)-1]) == "noreply"; s.noreply {
		return args[:len(args)-1]
	}
	return args
}

// arity checks the number of arguments, and the first one's length, since
// that is the key. If it reports false, it has replied.
func (s *session) arity(args [][]byte, least, most int) ([][]byte, bool) {
	switch args = s.cutNoreply(args, least); {
	case len(args) < least || len(args) > most:
		s.reply(unknownCommand)
	case least > 0 && len(args[0]) > maxKeyLen:
		s.reply(badFormat)
	default:
		return args, true
	}
	return nil, false
}

func (s *session) beginStore(store storeFunc, verb string, args [][]byte) {
	want := 4
	if verb == "cas" {
		want++
	}
	if args = s.cutNoreply(args, want); len(args) != want {
		s.refuse(unknownCommand)
		return
	}
	flags, flagsOK := parseUint(args[1], 32)
	expiry, expiryOK := parseExpiry(args[2])
	size, sizeOK := parseUint(args[3], 31)
	casID, casOK := uint64(0), true
	if verb == "cas" {
		casID, casOK = parseUint(args[4], 64)
	}
	switch need := int(size) + len("\r\n"); {
	case !flagsOK || !expiryOK || !sizeOK || !casOK || size > math.MaxInt32-2:
		s.refuse(badFormat)
	case len(args[0]) > maxKeyLen:
		s.skip = need
		s.reply(badFormat)
	case int(size) > s.limits.value:
		s.skip = need
		s.refuseValue(verb, string(args[0]))
	default:
		s.store, s.need = store, need
		s.item = memcache.Item{Key: string(args[0]), Flags: uint32(flags), Expiration: expiry, CasID: casID}
	}
}

// refuseValue, like memcached, does not let a refused set leave the older value.
func (s *session) refuseValue(verb, key string) {
	s.peer.warn("refused a value over the size limit")
	if verb == "set" {
		if err := s.backend.Delete(key); err != nil && !errors.Is(err, memcache.ErrCacheMiss) {
			s.fail(err)
			return
		}
	}
	s.reply("SERVER_ERROR object too large for cache")
}

func (s *session) delete(args [][]byte) {
	switch args, ok := s.arity(args, 1, 2); {
	case !ok:
	case len(args) == 2 && string(args[1]) != "0": // old clients send a hold time of 0
		s.reply(badFormat + ".  Usage: delete <key> [noreply]")
	default:
		s.finish("DELETED", s.backend.Delete(string(args[0])))
	}
}

func (s *session) touch(args [][]byte) {
	args, ok := s.arity(args, 2, 2)
	if !ok {
		return
	}
	if seconds, ok := parseExpiry(args[1]); ok {
		s.finish("TOUCHED", s.backend.Touch(string(args[0]), seconds))
	} else {
		s.reply(badExpiry)
	}
}

func (s *session) count(change func(string, uint64) (uint64, error), args [][]byte) {
	args, ok := s.arity(args, 2, 2)
	if !ok {
		return
	}
	if delta, ok := parseUint(args[1], 64); ok {
		n, err := change(string(args[0]), delta)
		s.finish(strconv.FormatUint(n, 10), err)
	} else {
		s.reply("CLIENT_ERROR invalid numeric delta argument")
	}
}

func (s *session) flushAll(args [][]byte) {
	args, ok := s.arity(args, 0, 1)
	if !ok {
		return
	}
	var delay int32
	if len(args) == 1 {
		delay, ok = parseExpiry(args[0])
	}
	switch {
	case !ok:
		s.reply(badExpiry)
	case delay > 0:
		s.peer.warn("refused flush_all with a delay")
		s.reply("CLIENT_ERROR flush_all with a delay is not supported")
	default:
		s.finish("OK", s.backend.FlushAll())
	}
}
