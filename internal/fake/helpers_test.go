package fake_test

import (
	"bytes"
	"context"
	"net"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/fake"
	"github.com/twinring/twinring/internal/testcluster"
)

func TestMain(m *testing.M) { os.Exit(testcluster.Main(m)) }

// send runs whole commands, and returns their replies.
func send(t testing.TB, s fake.Session, request string) string {
	t.Helper()
	var out []byte
	for in := []byte(request); len(in) > 0; {
		var used int
		used, out, _ = s.Step(in, out)
		require.NotZero(t, used, "incomplete: %.80q", in)
		in = in[used:]
	}
	return string(out)
}

// encode writes a Redis command.
func encode(args ...string) string {
	request := "*" + strconv.Itoa(len(args)) + "\r\n"
	for _, arg := range args {
		request += "$" + strconv.Itoa(len(arg)) + "\r\n" + arg + "\r\n"
	}
	return request
}

// dialer connects go-redis to r.
func dialer(r *fake.Redis) func(context.Context, string, string) (net.Conn, error) {
	return func(context.Context, string, string) (net.Conn, error) {
		// The pipe lends only its addresses and deadlines.
		pipe, _ := net.Pipe()
		return &sessionConn{Conn: pipe, session: r.Connect()}, nil
	}
}

// A sessionConn runs each command as soon as it is written.
type sessionConn struct {
	net.Conn
	session fake.Session
	in      []byte
	out     bytes.Buffer
}

func (c *sessionConn) Write(p []byte) (int, error) {
	c.in = append(c.in, p...)
	for {
		used, reply, hangUp := c.session.Step(c.in, nil)
		c.in = c.in[used:]
		c.out.Write(reply)
		if used == 0 || hangUp {
			return len(p), nil
		}
	}
}

func (c *sessionConn) Read(p []byte) (int, error) { return c.out.Read(p) }
