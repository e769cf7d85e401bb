package ring

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/tier"
)

// maxValue is the most that any memcached can be told to accept.
const maxValue = 1 << 30

var errGarbled = errors.New("the reply makes no sense")

// A complaintError is a server's error line.
type complaintError string

func (e complaintError) Error() string { return fmt.Sprintf("the server said %.100q", string(e)) }

// A parser reads a server's replies. After any error it has lost its place among them.
type parser struct {
	*bufio.Reader
	maxValue uint64 // a longer value is taken for a garbled length
}

// reply reads the reply to any command but a Get. answer is the command's own outcome,
// such as a miss, and only err is a fault of the connection.
func (p parser) reply(cmd *Command) (answer, err error) {
	line, err := p.line()
	if err != nil {
		return nil, err
	}
	word, rest := cutWord(line)
	switch _, success := cmd.Verb.syntax(); {
	case len(word) > 0 && string(word) == success:
		return nil, nil
	case cmd.Verb == Flush && isComplaint(word) && string(word) != "SERVER_ERROR":
		return ErrNoFlush, nil
	case cmd.Verb == Inspect && string(word) == "VA":
		return nil, p.metaValue(cmd, rest)
	case (cmd.metaSet || cmd.Verb == Inspect && !cmd.readsValue()) && isMetaSuccess(word):
		return nil, cmd.takeMetaFlags(rest)
	case cmd.Verb == Delete && cmd.recache && (isMetaSuccess(word) || string(word) == "EX" || string(word) == "NF"):
		return nil, nil
	case cmd.Verb == Inspect && string(line) == "EN", cmd.writes() && string(line) == "NOT_FOUND":
		return memcache.ErrCacheMiss, nil
	case cmd.writes() && string(line) == "NOT_STORED", cmd.metaSet && string(word) == "NS":
		return memcache.ErrNotStored, nil
	case cmd.writes() && string(line) == "EXISTS":
		return memcache.ErrCASConflict, nil
	case bytes.HasPrefix(line, []byte("SERVER_ERROR object too large")):
		return ErrTooLarge, nil
	case bytes.HasPrefix(line, []byte("SERVER_ERROR out of memory")), bytes.HasPrefix(line, []byte("SERVER_ERROR Out of memory")):
		return tier.ErrNoRoom, nil
	case bytes.HasPrefix(line, []byte("CLIENT_ERROR cannot increment")):
		return ErrNotNumeric, nil
	case cmd.Verb == Increment, cmd.Verb == Decrement:
		if number, err := strconv.ParseUint(string(word), 10, 64); err == nil {
			cmd.Number = number
			return nil, nil
		}
	}
	return nil, unexpected(line)
}

// values reads the reply to `gets`, and gives each item to the command that wanted its key.
// An item is "VALUE <key> <flags> <size> <cas id>" and the value.
func (p parser) values(read *mergedRead) error {
	for {
		line, err := p.line()
		if err != nil || string(line) == "END" {
			return err
		}
		word, rest := cutWord(line)
		key, rest := cutWord(rest)
		flags, rest := cutWord(rest)
		size, casID := cutWord(rest)
		cmd := read.asking(key)
		if string(word) != "VALUE" || cmd == nil {
			return unexpected(line)
		}
		if err := p.item(cmd, size, flags, casID); err != nil {
			return err
		}
		cmd.Err = nil
	}
}

// metaValue reads what follows "VA": "<size> f<flags> c<cas id> t<seconds left>" and the value.
func (p parser) metaValue(cmd *Command, rest []byte) error {
	size, flags := cutWord(rest)
	if !bytes.Contains(flags, []byte(" t")) {
		return errGarbled
	}
	if err := cmd.takeMetaFlags(flags); err != nil {
		return err
	}
	return p.value(cmd, size)
}

// takeMetaFlags reads the flags of a meta reply. Each is a letter, and most have a number after it.
func (c *Command) takeMetaFlags(flags []byte) (err error) {
	for flag, rest := cutWord(flags); len(flag) > 0 && err == nil; flag, rest = cutWord(rest) {
		switch number := flag[1:]; flag[0] {
		case 'c':
			c.CasID, err = parseNumber(number, math.MaxUint64)
		case 'f':
			var itemFlags uint64
			itemFlags, err = parseNumber(number, math.MaxUint32)
			c.Flags = uint32(itemFlags)
		case 't':
			c.Expiration, err = expirationOf(number)
		case 'h':
			c.FirstUse = string(number) == "0"
		case 'W':
			c.recache = true
		}
	}
	return err
}

func expirationOf(secondsLeft []byte) (int32, error) {
	switch seconds, err := strconv.ParseInt(string(secondsLeft), 10, 64); {
	case err != nil:
		return 0, errGarbled
	case seconds == -1:
		return 0, nil
	case seconds <= 0 || seconds > 1<<31: // the server's clock ticked past the expiry, and wrapped
		return expiry.Past, nil
	default:
		return expiry.After(time.Now(), time.Duration(seconds)*time.Second), nil
	}
}

func parseNumber(text []byte, most uint64) (uint64, error) {
	n, err := strconv.ParseUint(string(text), 10, 64)
	if err != nil || n > most {
		return 0, errGarbled
	}
	return n, nil
}

// item reads the value that a line with these fields announced. A proxy may leave out the cas id.
func (p parser) item(cmd *Command, sizeText, flagsText, casText []byte) error {
	flags, err := parseNumber(flagsText, math.MaxUint32)
	if cmd.Flags, cmd.CasID = uint32(flags), 0; err == nil && len(casText) > 0 {
		cmd.CasID, err = parseNumber(casText, math.MaxUint64)
	}
	if err != nil {
		return err
	}
	return p.value(cmd, sizeText)
}

func (p parser) value(cmd *Command, sizeText []byte) error {
	size, err := parseNumber(sizeText, p.maxValue)
	if err != nil {
		return err
	}
	if !cmd.Room.Takes(int(size)) {
		cmd.Withheld = int(size)
		_, err := p.Discard(cmd.Withheld + 2)
		return err
	}
	value := make([]byte, size+2)
	if _, err := io.ReadFull(p.Reader, value); err != nil {
		return err
	}
	if string(value[size:]) != "\r\n" {
		return errGarbled
	}
	cmd.Value, cmd.Withheld = value[:size], 0
	return nil
}

func (p parser) stats() (map[string]string, error) {
	stats := make(map[string]string)
	for {
		line, err := p.line()
		if err != nil || string(line) == "END" {
			return stats, err
		}
		word, rest := cutWord(line)
		if string(word) != "STAT" {
			return nil, unexpected(line)
		}
		name, value := cutWord(bytes.TrimSpace(rest))
		stats[string(name)] = string(value)
	}
}

// line returns a line without its CRLF, valid until the next read.
func (p parser) line() ([]byte, error) {
	line, err := p.ReadSlice('\n')
	line, ended := bytes.CutSuffix(line, []byte("\r\n"))
	if err == nil && !ended {
		return nil, errGarbled
	}
	return line, err
}

func cutWord(line []byte) (word, rest []byte) {
	for i, b := range line { // words are too short for bytes.Cut to pay
		if b == ' ' {
			return line[:i], line[i+1:]
		}
	}
	return line, nil
}

// unexpected describes a bad reply. It quotes only the server's own complaints,
// as anything else may be part of a value.
func unexpected(line []byte) error {
	line = bytes.TrimSpace(line)
	if word, _ := cutWord(line); isComplaint(word) {
		return complaintError(line)
	}
	return errGarbled
}

// isMetaSuccess allows for servers before 1.6.10, which say OK.
func isMetaSuccess(word []byte) bool { return string(word) == "HD" || string(word) == "OK" }

func isComplaint(word []byte) bool {
	return string(word) == "ERROR" || string(word) == "SERVER_ERROR" || string(word) == "CLIENT_ERROR"
}
