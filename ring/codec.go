package ring

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

// A codec has gomemcache write and parse the protocol for one connection.
//
// gomemcache waits for each reply before it sends another request. To pipeline,
// a command is therefore played to it twice: once to capture the request, with
// a made-up reply, and once with the real reply, discarding the request.
type codec struct {
	mc     *memcache.Client
	wire   wire
	single map[string]*memcache.Item // reused by reads of one key
}

func newCodec(r *bufio.Reader, w *bufio.Writer) *codec {
	c := &codec{wire: wire{r: r, w: w}, single: make(map[string]*memcache.Item)}
	c.mc = memcache.NewFromSelector(&c.wire)
	c.mc.DialContext = func(context.Context, string, string) (net.Conn, error) { return &c.wire, nil }
	return c
}

func (c *codec) encode(cmd *Command) {
	c.wire.muted = false
	switch cmd.Verb {
	case Flush:
		c.wire.script = "OK\r\n"
	case Ping:
		c.wire.script = "VERSION\r\n"
	default:
		c.wire.script = "NOT_FOUND\r\n"
	}
	_, _ = cmd.call(c.mc)
}

func (c *codec) decode(cmd *Command, line []byte) (answer, err error) {
	c.wire.muted, c.wire.script = true, string(line)
	value := cmd.Value
	cmd.Value = nil
	number, answer := cmd.call(c.mc)
	cmd.Value = value
	switch {
	case answer == nil:
		cmd.Number = number
	case !errors.Is(answer, memcache.ErrCacheMiss) && !errors.Is(answer, memcache.ErrNotStored) && !errors.Is(answer, memcache.ErrCASConflict):
		return nil, unexpected(line)
	}
	return answer, nil
}

// read fetches distinct keys in one round trip.
func (c *codec) read(keys []string) (items map[string]*memcache.Item, err error) {
	c.wire.muted, c.wire.script, c.wire.err = false, "", nil
	if len(keys) > 1 {
		items, err = c.mc.GetMulti(keys)
	} else if item, getErr := c.mc.Get(keys[0]); getErr == nil { // GetMulti would start a goroutine
		items = c.single
		clear(items)
		items[item.Key] = item
	} else if !errors.Is(getErr, memcache.ErrCacheMiss) {
		err = getErr
	}
	if err == nil {
		return items, nil
	}
	// gomemcache's error quotes the line it did not expect, which may be part of a value.
	_, quoted, _ := strings.Cut(err.Error(), "response: ")
	line, _ := strconv.Unquote(quoted)
	return nil, cmp.Or(c.wire.err, unexpected([]byte(line)))
}

// A wire is the server, the address and the connection that gomemcache sees.
type wire struct {
	r      *bufio.Reader
	w      *bufio.Writer
	muted  bool   // requests are discarded
	script string // if not empty, read in place of the real reply
	err    error  // the connection's own last error
}

func (w *wire) Write(p []byte) (int, error) {
	if !w.muted {
		_, _ = w.w.Write(p) // bufio keeps the error for Flush
	}
	return len(p), nil
}

func (w *wire) Read(p []byte) (n int, err error) {
	if w.script != "" {
		n = copy(p, w.script)
		w.script = w.script[n:]
		return n, nil
	}
	if w.err = w.w.Flush(); w.err == nil {
		n, w.err = w.r.Read(p)
	}
	return n, w.err
}

func (w *wire) PickServer(string) (net.Addr, error) { return w, nil }
func (w *wire) Each(f func(net.Addr) error) error   { return f(w) }
func (w *wire) Network() string                     { return "wire" }
func (w *wire) String() string                      { return "wire" }
func (w *wire) LocalAddr() net.Addr                 { return w }
func (w *wire) RemoteAddr() net.Addr                { return w }
func (w *wire) Close() error                        { return nil }
func (w *wire) SetDeadline(time.Time) error         { return nil }
func (w *wire) SetReadDeadline(time.Time) error     { return nil }
func (w *wire) SetWriteDeadline(time.Time) error    { return nil }
