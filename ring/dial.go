package ring

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/twinring/twinring/internal/rawconn"
	"github.com/twinring/twinring/internal/tier"
)

// An Identity describes one run of a memcached process. It is all zero before
// the first connection, and behind a proxy that refuses `stats`.
type Identity struct {
	// Incarnation differs from one run to the next.
	Incarnation uint64
	Started     time.Time
	// Restarted means that this client has known an earlier run.
	Restarted bool
	// MaxItem is the server's limit on key, value and overhead together.
	MaxItem int

	hasMeta bool
}

// A dialer opens connections to one node.
type dialer struct {
	name     string
	address  Address
	cfg      Config
	noteSize func(key string, size int)
}

// connect returns a connection whose server has answered, not merely accepted.
// A proxy refuses `stats`, but a refusal counts only while another connection
// stays alive, or a restart would go unnoticed:
//
//  1. The server is dead, so a relay in front of it hangs up on `stats`.
//  2. The server returns, empty, and answers a ping.
//  3. We take it for a proxy, and its misses for final.
func (d dialer) connect(ctx context.Context) (*conn, error) {
	if c, err := d.greet(ctx, (*conn).identify); !refusesStats(err) {
		return c, err
	}
	return d.greet(ctx, func(c *conn) error {
		if err := c.ping(); err != nil {
			return err
		}
		other, err := d.greet(ctx, (*conn).identify)
		c.socket.startAttempt(time.Now())
		switch {
		case refusesStats(err):
			return c.ping()
		case err != nil:
			return err
		}
		other.close()
		return c.identify()
	})
}

func refusesStats(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, errUnknownCommand)
}

func (d dialer) greet(ctx context.Context, hello func(*conn) error) (*conn, error) {
	c, err := d.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, c.close)()
	if err := hello(c); err != nil {
		c.close()
		return nil, err
	}
	c.lastUsed = time.Now()
	// Tokens keep to 63 bits, since libmemcached cannot send a longer one.
	c.salt = xxhash.Sum64String(d.name+" "+strconv.FormatUint(c.identity.Incarnation, 16)) >> 1
	return c, nil
}

func (d dialer) dial(ctx context.Context) (*conn, error) {
	var (
		start time.Time
		raw   net.Conn
		err   error
	)
	for range 3 {
		start = time.Now()
		attempt, cancel := context.WithTimeout(ctx, d.cfg.Timeout)
		raw, err = d.cfg.Dial(attempt, d.address.Network, d.address.Addr)
		cancel()
		if err == nil || !tier.Overslept(start.Add(d.cfg.Timeout), d.cfg.Timeout) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	s := &socket{Conn: rawconn.Wrap(raw), dialled: raw, timeout: d.cfg.Timeout}
	s.startAttempt(start)
	if d.cfg.TLS == nil {
		return newConn(s, s, d.noteSize), nil
	}
	cfg := d.cfg.TLS.Clone()
	if cfg.ServerName == "" {
		cfg.ServerName, _, _ = net.SplitHostPort(d.address.Addr)
	}
	return newConn(s, tls.Client(s, cfg), d.noteSize), nil
}

// identify learns, in one round trip, which process this is and what it can do.
func (c *conn) identify() (err error) {
	if err := c.send("stats\r\nstats settings\r\nmn\r\n"); err != nil {
		return err
	}
	if c.stats, err = c.r.stats(); err != nil {
		return err
	}
	if c.settings, err = c.r.stats(); err != nil && !errors.Is(err, errUnknownCommand) {
		return err
	}
	line, err := c.r.line()
	if err != nil {
		return err
	}
	now, _ := strconv.ParseInt(c.stats["time"], 10, 64)
	uptime, _ := strconv.ParseInt(c.stats["uptime"], 10, 64)
	c.identity = Identity{
		Incarnation: xxhash.Sum64String(c.stats["pid"] + " " + strconv.FormatInt(now-uptime, 10)),
		Started:     time.Now().Add(-time.Duration(uptime) * time.Second),
		hasMeta:     string(line) == "MN",
	}
	c.identity.MaxItem, _ = strconv.Atoi(c.settings["item_size_max"])
	return nil
}
