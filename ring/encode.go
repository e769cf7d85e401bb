package ring

import (
	"bufio"
	"strconv"

	"github.com/twinring/twinring/internal/expiry"
)

// syntax returns the word that starts a verb's request, and the reply that means success.
func (v Verb) syntax() (word, success string) {
	syntax := [...][2]string{
		Get: {"gets"}, Inspect: {"mg"}, Increment: {"incr"}, Decrement: {"decr"}, Ping: {"version", "VERSION"},
		Set: {"set", "STORED"}, Add: {"add", "STORED"}, Replace: {"replace", "STORED"},
		Append: {"append", "STORED"}, Prepend: {"prepend", "STORED"}, CompareAndSwap: {"cas", "STORED"},
		Delete: {"delete", "DELETED"}, Touch: {"touch", "TOUCHED"}, Flush: {"flush_all", "OK"},
	}[v]
	return syntax[0], syntax[1]
}

// encode buffers the request for cmd, whose token stands for casID on this server.
// A failed write is reported by the next flush.
func encode(w *bufio.Writer, cmd *Command, casID uint64) {
	word, success := cmd.Verb.syntax()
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
		line = append(line, " v f c t"...) // value, flags, cas id, and the time left, which no classic command tells
	case Touch:
		line = appendNumbers(line, expiration)
	case Increment, Decrement:
		line = appendNumbers(line, cmd.Number)
	case Set, Add, Replace, Append, Prepend:
		line = appendNumbers(line, uint64(cmd.Flags), expiration, uint64(len(cmd.Value)))
	case CompareAndSwap:
		line = appendNumbers(line, uint64(cmd.Flags), expiration, uint64(len(cmd.Value)), casID)
	default:
	}
	_, _ = w.Write(append(line, "\r\n"...))
	if success == "STORED" {
		_, _ = w.Write(cmd.Value)
		_, _ = w.WriteString("\r\n")
	}
}

func appendNumbers(line []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		line = strconv.AppendUint(append(line, ' '), n, 10)
	}
	return line
}
