package protocol

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/testcluster"
	"github.com/twinring/twinring/internal/tier"
)

// patience is how long a test waits for what should happen at once.
const patience = 20 * time.Second

// serve starts s on loopback, over an empty map if it has no backend.
func serve(t testing.TB, s *Server) (addr string) {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	serveOn(t, l, s)
	return l.Addr().String()
}

func serveOn(t testing.TB, l net.Listener, s *Server) {
	if s.Backend == nil {
		s.Backend = newMapBackend()
	}
	served := make(chan error, 1)
	go func() { served <- s.Serve(l) }()
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		assert.NoError(t, s.Shutdown(ctx))
		assert.NoError(t, <-served)
	})
}

func send(t testing.TB, addr, request string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	write(t, conn, request)
	return conn
}

func write(t testing.TB, conn net.Conn, request string) {
	t.Helper()
	_, err := io.WriteString(conn, request)
	require.NoError(t, err)
}

func readToEnd(t testing.TB, conn net.Conn) string {
	t.Helper()
	defer conn.Close()
	reply, err := io.ReadAll(conn)
	require.NoError(t, err)
	return string(reply)
}

func exchange(t testing.TB, addr, request string) string {
	t.Helper()
	return readToEnd(t, send(t, addr, request+"quit\r\n"))
}

// scripts are requests that we answer exactly as memcached does. A bar ends a line.
func scripts() []string {
	longest, tooLong := strings.Repeat("k", tier.MaxKey), strings.Repeat("k", tier.MaxKey+1)
	scripts := []string{
		"set a 5 0 2|hi|gets a|cas a 1 0 1 9|x|cas a 1 0 1 1|y|gats 0 a b a|cas b 0 0 1 1|z|",
		"add a 0 0 1|1|add a 0 0 1|2|replace a 7 0 1|3|replace b 0 0 1|4|get b a a|",
		"append a 0 0 1|x|set a 3 0 1|m|append a 9 0 1|z|prepend a 9 0 1|a|get a|",
		"set a 4294967295 0 0||get a|set b +1 +0 +1|x|get b|",
		"set a 0 0 11|flush_all||get a|",
		"set a 0 -1 1|x|get a|set a 0 2147483648 1|x|get a|",
		"set a 0 0 2|10|decr a 1|get a|decr a 99|incr a 18446744073709551615|incr a +2|incr b 1|",
		"set a 0 0 1|x|incr a 1|incr a -1|incr a x|decr a 18446744073709551616|incr a|incr|",
		"set a 0 0 1|x|touch a 9|touch b 9|touch a x|touch a|gat x a|gat|gat -1 a|get a|",
		"set a 0 0 1|x|delete a 5|delete a 0|delete a|delete|delete a b c d e|delete noreply|",
		"set a 0 0 1 noreply|1|add a 0 0 1 noreply|2|incr a 1 noreply|incr a x noreply|touch a 0 noreply|get a|",
		"set a 0 0 1|x|cas a 0 0 1 7 noreply|y|incr a 1 noreply|delete a 0 noreply|delete a noreply|get a noreply|",
		"set a 0 0 1|x|flush_all noreply|get a|flush_all 0|flush_all -1|flush_all x|flush_all 0 noreply|flush_all|",
		"verbosity 0|verbosity|verbosity 0 noreply|verbosity noreply|verbosity a b c|",
		"|  |bogus|GET a|get|gets |get\ta|stats bogus|quit now|get a|",
		"  set  a  0  0  1  |x|  get   a  \nget a\n",
		"set é 0 0 1|x|get é|",
		"set " + longest + " 0 0 1|x|get " + longest + "|",
		"get a " + tooLong + "|",
		"delete " + tooLong + "|incr " + tooLong + " 1|touch " + tooLong + " 1|",
	}
	for i := range scripts {
		scripts[i] = strings.ReplaceAll(scripts[i], "|", "\r\n")
	}
	return scripts
}

func storeRequest(verb, key string, size int) string {
	return fmt.Sprintf("%s %s 0 0 %d\r\n%s\r\n", verb, key, size, strings.Repeat("v", size))
}

func TestAnswersAsMemcachedDoes(t *testing.T) {
	memcached := testcluster.New(t, testcluster.Options{Masters: 1}).Master[0]
	for _, script := range append(scripts(),
		storeRequest("set", "a", 500_000)+storeRequest("set", "b", 3)+"get a b a\r\n",
		storeRequest("set", "a", 1)+storeRequest("append", "a", 2<<20)+"get a\r\n"+storeRequest("set", "a", 2<<20)+"get a\r\n",
		storeRequest("set", "a", 1)+"get"+strings.Repeat(" a b", 5000)+"\r\n",
	) {
		require.NoError(t, memcached.Restart()) // cas ids start again
		assert.Equal(t, exchange(t, memcached.Addr(), script), exchange(t, serve(t, new(Server)), script), "%.200q", script)
	}
}
