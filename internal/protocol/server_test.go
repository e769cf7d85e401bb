package protocol

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/twinring/twinring/internal/tier"
)

const badFormat = string(errBadFormat)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func expect(t testing.TB, conn net.Conn, want string) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(conn, got)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

func openConns(s *Server) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.conns
}

func TestRefusalsCloseLogOnceAndRunNothing(t *testing.T) {
	for request, want := range map[string]string{
		"\x80\x0a" + string(make([]byte, 9)) + "\x06ABCD" + string(make([]byte, 8)) + "secret": refusal(opNoop, statusInvalid, "Invalid arguments"),
		"\x16\x03\x01":                  "CLIENT_ERROR TLS is not supported\r\n",
		"ms secret x\r\n":               badFormat + "\r\n",
		"ms a 1\r\nsecret\r\n":          "CLIENT_ERROR bad data chunk\r\n",
		"POST /secret HTTP/1.1\r\n\r\n": "CLIENT_ERROR HTTP is not supported\r\n",
		"set  0 0 9\r\n":                "ERROR\r\n",
		"set secret 1 0 0 9\r\n":        "ERROR\r\n",
		"set secret x 0 9\r\n":          badFormat + "\r\n",
		"set a 0 0 -1 noreply\r\n":      badFormat + "\r\n",
		"set a 0 0 1\r\nsecret\r\n":     "CLIENT_ERROR bad data chunk\r\n",
		strings.Repeat("secret", 1e5):   "CLIENT_ERROR line too long\r\n",
	} {
		var log bytes.Buffer
		s := &Server{Logger: slog.New(slog.NewTextHandler(&log, nil))}
		addr := serve(t, s)
		exchange(t, addr, storeRequest("set", "kept", 1))
		assert.Equal(t, want, readToEnd(t, send(t, addr, request)))
		assert.Equal(t, want, readToEnd(t, send(t, addr, request+"flush_all\r\n")))
		assert.Equal(t, "DELETED\r\n", exchange(t, addr, "delete kept\r\n"))
		require.NoError(t, s.Shutdown(t.Context()))
		assert.Equal(t, 1, strings.Count(log.String(), "\n"), log.String())
		assert.NotContains(t, log.String(), "secret")
	}
}

func TestRefusedValuesAreSkipped(t *testing.T) {
	addr := serve(t, &Server{MaxValueBytes: 8})
	conn := send(t, addr, storeRequest("set", "a", 8)+"add a 0 0 9\r\n")
	expect(t, conn, "STORED\r\nSERVER_ERROR object too large for cache\r\n") // before the value is sent
	write(t, conn, "flush_all\r\nset "+strings.Repeat("k", tier.MaxKey+1)+" 0 0 9\r\nflush_all\r\nflush_all 60\r\ndelete a\r\n")
	expect(t, conn, badFormat+"\r\nCLIENT_ERROR flush_all with a delay is not supported\r\nDELETED\r\n")

	before, _ := memory()
	write(t, conn, "set a 0 0 33554430 noreply\r\n")
	_, err := io.Copy(conn, &net.Buffers{make([]byte, 32<<20)})
	require.NoError(t, err)
	write(t, conn, "get a\r\n")
	expect(t, conn, "END\r\n")
	after, _ := memory()
	assert.Less(t, after-before, int64(36<<20), "only the test's own copy")
}

func TestBackendErrorsKeepThePipelineInStep(t *testing.T) {
	for err, want := range map[error]string{
		errors.New("down\r\nSTORED"): "SERVER_ERROR down STORED\r\n",
		ReplyError("SERVER_ERROR x"): "SERVER_ERROR x\r\n",
	} {
		got := exchange(t, serve(t, &Server{Backend: failingOn("bad", err)}),
			storeRequest("set", "a", 1)+storeRequest("set", "bad", 1)+"delete bad noreply\r\nget bad a\r\ngat 0 bad a\r\nget b\r\n")
		assert.Equal(t, "STORED\r\n"+want+strings.Repeat("VALUE a 0 1\r\nv\r\n"+want, 2)+"END\r\n", got)
	}
}

func TestStatsAndVersionNeedNoBackend(t *testing.T) {
	addr := serve(t, &Server{Backend: failingOn("", io.EOF), Version: "v2 beta"})
	got := exchange(t, addr, storeRequest("set", "a", 1)+"get a b c\r\nversion\r\nstats\r\n")
	assert.Contains(t, got, "VERSION 1.6.18-twinring-v2-beta\r\n")
	assert.Contains(t, got, "STAT curr_connections 1\r\n")
	assert.Contains(t, got, "STAT cmd_get 3\r\nSTAT cmd_set 1\r\nSTAT get_hits 1\r\nSTAT get_misses 2\r\nEND\r\n")
}

func TestConnectionLimit(t *testing.T) {
	s := &Server{MaxConns: 1}
	addr := serve(t, s)
	first := send(t, addr, "get a\r\n")
	expect(t, first, "END\r\n")
	expect(t, send(t, addr, "get a\r\n"), "ERROR Too many open connections\r\n")
	require.NoError(t, first.Close())
	require.Eventually(t, func() bool { return openConns(s) == 0 }, patience, time.Millisecond)
	assert.Equal(t, "END\r\n", exchange(t, addr, "get a\r\n"))
}

// stall opens three connections that stop: in a line, in a value, and reading.
func stall(t *testing.T, addr string) {
	for _, request := range []string{"get a", "set b 0 0 5\r\nab", strings.Repeat("get big\r\n", 1000)} {
		expect(t, send(t, addr, "get none\r\n"+request), "END\r\n")
	}
}

func withBigValue() *mapBackend {
	b := newMapBackend()
	b.items["big"] = memcache.Item{Value: make([]byte, 1<<20)}
	return b
}

func TestStalledClientsHoldUpNoOne(t *testing.T) {
	s := &Server{Backend: withBigValue(), StallTimeout: time.Hour}
	addr := serve(t, s)
	stall(t, addr)
	assert.Equal(t, "STORED\r\n", exchange(t, addr, storeRequest("set", "b", 1)))
	assert.Less(t, s.hits.Load(), int64(100), "replies that nobody reads must not pile up")
}

func TestStalledClientsAreClosedAndIdleOnesKept(t *testing.T) {
	s := &Server{Backend: withBigValue(), StallTimeout: 300 * time.Millisecond}
	addr := serve(t, s)
	idle := send(t, addr, "get a\r\n")
	expect(t, idle, "END\r\n")
	stall(t, addr)
	require.Eventually(t, func() bool { return openConns(s) == 1 }, patience, time.Millisecond)
	write(t, idle, "get a\r\n")
	expect(t, idle, "END\r\n")
}

type countingConn struct {
	net.Conn
	writes atomic.Int64
}

func (c *countingConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func TestPipelineIsAnsweredInOneWrite(t *testing.T) {
	s := &Server{Backend: newMapBackend()}
	s.once.Do(s.init)
	client, server := net.Pipe()
	counted := &countingConn{Conn: server}
	s.admit(counted)
	write(t, client, strings.Repeat(storeRequest("set", "a", 100)+"get a\r\n", 50)+"quit\r\n")
	assert.Equal(t, 50, strings.Count(readToEnd(t, client), "END"))
	assert.EqualValues(t, 1, counted.writes.Load())
}

func TestServesAUnixSocket(t *testing.T) {
	t.Chdir(t.TempDir()) // a socket's path must be short
	const path = "./s"
	l, err := net.Listen("unix", path)
	require.NoError(t, err)
	serveOn(t, l, new(Server))
	c := memcache.New(path)
	c.Timeout = patience
	defer c.Close()
	assert.NoError(t, c.Set(&memcache.Item{Key: "a"}))
}

// blocking returns a backend whose call on the key "slow" waits for release.
func blocking() (b *mapBackend, entered, release chan struct{}) {
	b, entered, release = newMapBackend(), make(chan struct{}), make(chan struct{})
	b.before = func(key string) error {
		if key == "slow" {
			close(entered)
			<-release
		}
		return nil
	}
	return b, entered, release
}

func TestABusyClientIsHeardWhileItsLastRequestRuns(t *testing.T) {
	b, entered, release := blocking()
	conn := send(t, serve(t, &Server{Backend: b}), "get a\r\n")
	expect(t, conn, "END\r\n")
	write(t, conn, "get slow\r\n")
	<-entered
	write(t, conn, "delete a\r\n")
	tcp, ok := conn.(*net.TCPConn)
	require.True(t, ok)
	require.NoError(t, tcp.CloseWrite()) // one wake-up stands for both
	close(release)
	assert.Equal(t, "END\r\nNOT_FOUND\r\n", readToEnd(t, conn))
}

func TestShutdownDrains(t *testing.T) {
	b, entered, release := blocking()
	s := &Server{Backend: b}
	addr := serve(t, s)
	idle, half := send(t, addr, "get a\r\n"), send(t, addr, "get a\r\nset b 0 0 2\r\nx")
	expect(t, idle, "END\r\n")
	expect(t, half, "END\r\n")
	busy := send(t, addr, "get slow\r\n")
	<-entered
	write(t, busy, "delete a\r\n") // sent, but not yet read

	done := make(chan error, 1)
	go func() { done <- s.Shutdown(t.Context()) }()
	assert.Empty(t, readToEnd(t, idle))
	write(t, half, "y\r\n")
	assert.Equal(t, "STORED\r\n", readToEnd(t, half))
	assert.Empty(t, done)
	close(release)
	assert.Equal(t, "END\r\nNOT_FOUND\r\n", readToEnd(t, busy))
	assert.NoError(t, <-done)
}

func TestShutdownGivesUpWithItsContext(t *testing.T) {
	s := &Server{Backend: withBigValue(), StallTimeout: time.Hour}
	stall(t, serve(t, s))
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, s.Shutdown(ctx), context.DeadlineExceeded)
	assert.Zero(t, openConns(s))
}

func TestShutdownRunsAllThatWasSentHoweverLongThatTakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newMapBackend()
		b.items["n"] = itemOf("n", "0")
		b.before = func(string) error {
			time.Sleep(time.Millisecond)
			return nil
		}
		s, connect := tightServer(t, b)
		connect(strings.Repeat(fmt.Sprintf("%-30s\r\n", "incr n 1 noreply"), 5000)) // each read ends between two commands
		synctest.Wait()
		require.NoError(t, s.Shutdown(t.Context()))
		assert.Equal(t, "5000", string(b.items["n"].Value))
	})
}
