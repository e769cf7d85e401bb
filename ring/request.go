package ring

import (
	"bufio"
	"strconv"

	"github.com/twinring/twinring/internal/expiry"
)

// syntax returns the word that starts a verb's request, and the reply that means success.
func (v Verb) syntax() (word, success string) {
	switch v {
	case Inspect:
		return "mg", ""
	case Set:
		return "set", "STORED"
	case Delete:
		return "delete", "DELETED"
	case Flush:
		return "flush_all", "OK"
	case Ping:
		return "mn", "MN"
	case Add:
		return "add", "STORED"
	case Replace:
		return "replace", "STORED"
	case Append:
		return "append", "STORED"
	case Prepend:
		return "prepend", "STORED"
	case CompareAndSwap:
		return "cas", "STORED"
	case Touch:
		return "touch", "TOUCHED"
	case Increment:
		return "incr", ""
	case Decrement:
		return "decr", ""
	default: // a Get is sent as part of a merged read
		return "", ""
	}
}

func (v Verb) sendsValue() bool { return v == Set || v >= Add && v <= CompareAndSwap }

// encode buffers the request for cmd, whose token stands for casID on this server.
// A failed write is reported by the next flush.
func encode(w *bufio.Writer, cmd *Command, casID uint64) {
	word, _ := cmd.Verb.syntax()
	if cmd.Verb == Delete && cmd.recache {
		word = "md"
	} else if cmd.metaSet {
		word = "ms"
	}
	line := append(w.AvailableBuffer(), word...)
	if cmd.hasKey() {
		line = append(append(line, ' '), cmd.Key...)
	}
	expiration := uint64(cmd.Expiration)
	if cmd.Expiration < 0 {
		expiration = uint64(expiry.Past)
	}
	switch cmd.Verb {
	case Inspect:
		line = append(line, cmd.metaGetFlags()...)
	case Delete:
		if cmd.recache {
			line = strconv.AppendUint(append(line, " I C"...), casID, 10)
		}
	case Touch:
		line = appendNumbers(line, expiration)
	case Increment, Decrement:
		line = appendNumbers(line, cmd.Number)
	case Set, Add, Replace, Append, Prepend:
		if cmd.metaSet {
			line = appendMetaSet(line, cmd, expiration)
		} else {
			line = appendNumbers(line, uint64(cmd.Flags), expiration, uint64(len(cmd.Value)))
		}
	case CompareAndSwap:
		line = appendNumbers(line, uint64(cmd.Flags), expiration, uint64(len(cmd.Value)), casID)
	default:
	}
	_, _ = w.Write(append(line, "\r\n"...))
	if cmd.Verb.sendsValue() {
		_, _ = w.Write(cmd.Value)
		_, _ = w.WriteString("\r\n")
	}
}

// metaGetFlags asks for the value (v), the flags (f), the cas id (c), the time left (t), which no
// classic command tells, and whether the item had been read before (h). u keeps the read from counting as a use.
func (c *Command) metaGetFlags() string {
	switch {
	case c.NoValue && c.Bump:
		return " f c h"
	case c.NoValue:
		return " f c u"
	case c.Bump:
		return " v f c t"
	}
	return " v f c t u"
}

// appendMetaSet is only for a Set. When a server has no room for a value, `ms` removes the
// old item whatever its mode, so an Add that was sent this way could free another's lock.
func appendMetaSet(line []byte, cmd *Command, expiration uint64) []byte {
	line = append(appendNumbers(line, uint64(len(cmd.Value))), " c"...)
	if cmd.Flags != 0 {
		line = strconv.AppendUint(append(line, " F"...), uint64(cmd.Flags), 10)
	}
	if expiration != 0 {
		line = strconv.AppendUint(append(line, " T"...), expiration, 10)
	}
	return line
}

func appendNumbers(line []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		line = strconv.AppendUint(append(line, ' '), n, 10)
	}
	return line
}
