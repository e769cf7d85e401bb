package testcluster

import (
	"bufio"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// store puts the key k on a memcached or Redis.
func store(t *testing.T, s *Server) {
	t.Helper()
	if s.protocol == redisProtocol() {
		require.NoError(t, s.expect("SET k v", "OK"))
		return
	}
	require.NoError(t, s.expect("set k 0 0 1\r\nv", "STORED"))
}

// holds reports whether a memcached or Redis has the key k.
func holds(t *testing.T, s *Server) bool {
	t.Helper()
	reply, err := s.ask("get k")
	require.NoError(t, err)
	return reply == "v" || strings.HasPrefix(reply, "VALUE")
}

// A client is one connection that stays open.
type client struct {
	t    *testing.T
	conn net.Conn
	r    *bufio.Reader
}

func dial(t *testing.T, addr string) *client {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &client{t: t, conn: conn, r: bufio.NewReader(conn)}
}

func (c *client) send(command string) {
	c.t.Helper()
	_, err := io.WriteString(c.conn, command+"\r\n")
	require.NoError(c.t, err)
}

func (c *client) read(timeout time.Duration) (string, error) {
	c.t.Helper()
	require.NoError(c.t, c.conn.SetReadDeadline(time.Now().Add(timeout)))
	line, err := c.r.ReadString('\n')
	return strings.TrimSpace(line), err
}

func (c *client) line() string {
	c.t.Helper()
	line, err := c.read(patience)
	require.NoError(c.t, err)
	return line
}

func (c *client) requireAnswers() {
	c.t.Helper()
	c.send("version")
	require.Contains(c.t, c.line(), "VERSION")
}

func (c *client) requireSilent() {
	c.t.Helper()
	line, err := c.read(100 * time.Millisecond)
	require.ErrorIs(c.t, err, os.ErrDeadlineExceeded)
	require.Empty(c.t, line)
}

func (c *client) requireClosed() {
	c.t.Helper()
	line, err := c.read(patience)
	require.Error(c.t, err)
	require.NotErrorIs(c.t, err, os.ErrDeadlineExceeded)
	require.Empty(c.t, line)
}
