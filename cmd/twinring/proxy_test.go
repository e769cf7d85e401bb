package main

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

type sidecar struct {
	*exec.Cmd
	Listen, Metrics string
}

// startSidecar reads the addresses from the log.
func startSidecar(t *testing.T, env []string, args ...string) sidecar {
	t.Helper()
	cmd := command(t, env, append([]string{"proxy", "--json", "--listen=0", "--metrics=0"}, args...)...)
	stderr, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	s := sidecar{Cmd: cmd}
	for lines := bufio.NewScanner(stderr); s.Listen == ""; {
		require.True(t, lines.Scan(), "the sidecar did not start")
		logged := decode[struct{ Listen, Metrics string }](t, lines.Text())
		s.Listen, s.Metrics = logged.Listen, s.Metrics+logged.Metrics
	}
	go func() { _, _ = io.Copy(io.Discard, stderr) }()
	return s
}

func (s sidecar) page(path string) string {
	response, err := http.Get("http://" + s.Metrics + path)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.Status + "\n" + string(body)
}

type rawConn struct {
	net.Conn
	replies *bufio.Reader
}

func dial(t *testing.T, addr string) rawConn {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return rawConn{conn, bufio.NewReader(conn)}
}

func (c rawConn) ask(request string) string {
	_ = c.SetDeadline(time.Now().Add(patience))
	_, _ = io.WriteString(c, request+"\r\n")
	line, _ := c.replies.ReadString('\n')
	return strings.TrimSpace(line)
}

func TestSidecarServesThroughAMasterKill(t *testing.T) {
	t.Parallel()
	c := smallCluster(t)
	s := startSidecar(t, c.Env())
	assert.True(t, strings.HasPrefix(s.Listen, "127.0.0.1:"))
	mc := plain(s.Listen)
	require.NoError(t, mc.Set(item("n", "1")))

	require.NoError(t, c.Master[0].Kill())
	require.Eventually(t, func() bool {
		return strings.Contains(s.page("/metrics"), `twinring_node_state{node="master-0",state="down",tier="master"} 1`)
	}, patience, tick, "an idle sidecar notices")
	got, err := mc.Get("n")
	require.NoError(t, err)
	assert.Equal(t, "1", string(got.Value))
	n, err := mc.Increment("n", 1)
	require.NoError(t, err)
	assert.EqualValues(t, 2, n)
	assert.Contains(t, s.page("/healthz"), "200 OK\nok\nmaster-0 down")

	require.NoError(t, c.Backup[0].Kill())
	require.NoError(t, c.Redis.Kill())
	assert.Contains(t, s.page("/healthz"), "503")
	assert.Contains(t, dial(t, s.Listen).ask("get n"), "SERVER_ERROR")
}

func TestTheLibraryCanUseASidecarAsItsServer(t *testing.T) {
	t.Parallel()
	s := startSidecar(t, smallCluster(t).Env())
	c, err := client.New(client.Config{Master: []string{s.Listen}, Timeout: patience})
	require.NoError(t, err)
	defer func() { assert.NoError(t, c.Close()) }()

	require.NoError(t, c.Set(t.Context(), item("k", "v")))
	got, err := c.Memcache().Get("k")
	require.NoError(t, err)
	assert.Equal(t, "v", string(got.Value))
}

func TestSIGTERMDrains(t *testing.T) {
	t.Parallel()
	c := smallCluster(t)
	s := startSidecar(t, c.Env(), "--max-value=1k", "--max-conns=1")
	conn := dial(t, s.Listen)
	assert.Equal(t, "STORED", conn.ask("set k 0 0 1024\r\n"+strings.Repeat("v", 1024)))
	assert.Contains(t, conn.ask("set k 0 0 1025\r\n"+strings.Repeat("v", 1025)), "too large")
	refusal, _ := dial(t, s.Listen).replies.ReadString('\n')
	assert.Contains(t, refusal, "Too many open connections")

	require.Contains(t, conn.ask("version\r\nset last 0 0 2"), "VERSION")
	require.NoError(t, s.Process.Signal(syscall.SIGTERM))
	require.Eventually(t, func() bool { return strings.Contains(s.page("/healthz"), "draining") }, patience, tick)
	assert.Equal(t, "STORED", conn.ask("ok"))
	require.NoError(t, s.Wait())
	_, err := plain(c.Backup[0].Addr()).Get("last")
	assert.NoError(t, err)
}

func TestSidecarTakesOverOnlyADeadSocket(t *testing.T) {
	t.Parallel()
	c := smallCluster(t)
	dir, err := os.MkdirTemp("", "tw") //nolint:usetesting // t.TempDir can be too long for a socket
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "sock")

	require.NoError(t, os.WriteFile(path, nil, 0o600))
	twinring(t, exitFailed, c.Env(), "proxy", "--listen", path)
	require.NoError(t, os.Remove(path))

	first := startSidecar(t, c.Env(), "--listen", path)
	twinring(t, exitFailed, c.Env(), "proxy", "--listen", path)
	require.NoError(t, first.Process.Kill())
	_ = first.Wait()

	startSidecar(t, c.Env(), "--listen", "unix:"+path, "--socket-mode=600")
	require.NoError(t, plain(path).Set(item("k", "v")))
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode().Perm())
	assert.Contains(t, twinring(t, exitUsage, c.Env(), "proxy", "--listen", c.Master[0].Addr()).stderr, "would call itself")
}

// Nothing is bound here: with no settings, an address that passes fails at the next step.
func TestOtherAddressesTakeTheirOwnFlag(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"--listen=:0": "add --allow-remote\n",
		"--listen=0.0.0.0:0 --allow-remote-metrics":  "add --allow-remote\n",
		"--listen=0 --metrics=[::]:0 --allow-remote": "add --allow-remote-metrics\n",
		"--listen=:0 --allow-remote":                 "TWINRING_MASTER",
		"--listen=localhost:0":                       "TWINRING_MASTER",
	} {
		assert.Contains(t, twinring(t, exitUsage, nil, strings.Fields("proxy "+args)...).stderr, want)
	}
}

// libmemcached cannot send a token of 20 digits, and Java keeps one in a signed long.
func TestTokensFitOtherClients(t *testing.T) {
	t.Parallel()
	mc := plain(startSidecar(t, testcluster.New(t, testcluster.Options{Masters: 8}).Env()).Listen)
	fill(t, mc, 64)
	for i := range 64 {
		got, err := mc.Get(keyN(i))
		require.NoError(t, err)
		require.Less(t, got.CasID, uint64(1<<63))
	}
}
