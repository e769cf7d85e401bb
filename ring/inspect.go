package ring

import (
	"bytes"
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/expiry"
)

// gomemcache has no meta commands, and only `mg` tells the time an item has left.

func (c *conn) requestInspect(key string) {
	_, _ = c.w.WriteString("mg " + key + " v f c t\r\n")
}

// replyToInspect reads "EN", or "VA <size> f<flags> c<cas> t<ttl>" and the value.
func (c *conn) replyToInspect(cmd *Command, line []byte) (answer, err error) {
	if string(line) == "EN\r\n" {
		return memcache.ErrCacheMiss, nil
	}
	fields := bytes.Fields(line)
	if len(fields) < 5 || string(fields[0]) != "VA" {
		return nil, unexpected(line)
	}
	size, sizeErr := strconv.ParseUint(string(fields[1]), 10, 30)
	flags, flagsErr := strconv.ParseUint(string(fields[2][1:]), 10, 32)
	casID, casErr := strconv.ParseUint(string(fields[3][1:]), 10, 64)
	ttl, ttlErr := strconv.ParseInt(string(fields[4][1:]), 10, 64)
	if errors.Join(sizeErr, flagsErr, casErr, ttlErr) != nil {
		return nil, errGarbled
	}
	value := make([]byte, size+2)
	if _, err := io.ReadFull(c.r, value); err != nil {
		return nil, err
	}
	if string(value[size:]) != "\r\n" {
		return nil, errGarbled
	}
	cmd.Value, cmd.Flags, cmd.CasID = value[:size], uint32(flags), c.token(casID)
	switch {
	case ttl == -1:
		cmd.Expiration = 0
	case ttl <= 0 || ttl > 1<<31: // the server's clock ticked past the expiry, and wrapped
		cmd.Expiration = expiry.Past
	default:
		cmd.Expiration = expiry.After(time.Now(), time.Duration(ttl)*time.Second)
	}
	c.noteSize(cmd.Key, len(cmd.Value))
	return nil, nil
}
