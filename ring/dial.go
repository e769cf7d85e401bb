package ring

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/twinring/twinring/internal/tier"
)

// ErrLogin means that a node wants a login, and has none or refuses ours.
var ErrLogin = errors.New("the login failed")

// A dialer opens connections to one node.
type dialer struct {
	name     string
	address  Address
	cfg      Config
	served   *tier.Served
	noteSize func(key string, size int)
}

// greet opens a connection, logs in, and runs hello on it.
func (d dialer) greet(ctx context.Context, hello func(*conn) error) (*conn, error) {
	c, err := d.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, c.close)()
	if d.cfg.Username != "" {
		err = c.logIn(d.cfg.Username, d.cfg.Password)
	}
	if err == nil {
		err = hello(c)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	c.lastUsed = time.Now()
	return c, nil
}

// dial allows for a slow lookup or handshake, so a caller must not wait for all of it.
func (d dialer) dial(ctx context.Context) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, tier.DialPatience*d.cfg.Timeout)
	defer cancel()
	raw, err := d.cfg.Dial(ctx, d.address.Network, d.address.Addr)
	if err != nil {
		return nil, err
	}
	s := newSocket(raw, d.cfg.Timeout, d.served)
	if d.cfg.TLS == nil {
		return newConn(s, s, d.noteSize), nil
	}
	cfg := d.cfg.TLS.Clone()
	if d.cfg.RenewTLS != nil {
		d.cfg.RenewTLS(cfg)
	}
	if cfg.ServerName == "" {
		cfg.ServerName, _, _ = net.SplitHostPort(d.address.Addr)
	}
	secure := tls.Client(s, cfg)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	c := newConn(s, shortRecords{secure}, d.noteSize)
	c.flushValues = true
	return c, nil
}

// logIn sends the password only to a server that asks for it. A login has the form of a
// `set`, so any other server would store it. Its expiry is in the past for the same reason.
func (c *conn) logIn(username, password string) error {
	if err := c.ping(); !errors.Is(err, ErrLogin) {
		return err
	}
	login := username + " " + password
	if err := c.ask(fmt.Sprintf("set %s 0 -1 %d\r\n%s\r\n", probeKey, len(login), login)); err != nil {
		return err
	}
	reply, err := c.r.line()
	if err == nil && string(reply) != "STORED" { // the reply is not quoted, in case it repeats the password
		return fmt.Errorf("%w: the server refused the user name or the password", ErrLogin)
	}
	return err
}

// ping checks that the server answers, whatever it says about the key.
func (c *conn) ping() error {
	err := c.run([]*Call{newCall([]Command{{Verb: Ping}})})
	if said, ok := errors.AsType[complaintError](err); ok && strings.Contains(strings.ToLower(string(said)), "auth") {
		return fmt.Errorf("%w: the server wants a user name and a password, and none is set", ErrLogin)
	}
	return err
}
