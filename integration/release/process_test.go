package release

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/integration/internal/rig"
)

func run(t *testing.T, dir, program string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s: %s", cmd, output)
}

// buildPeer builds ./peer in the module at root, and returns the program's path.
func buildPeer(t *testing.T, root string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "peer")
	run(t, root, "go", "build", "-trimpath", "-buildvcs=false", "-o", program, "./integration/release/peer")
	return program
}

func buildReleasedPeer(t *testing.T) string {
	t.Helper()
	root, archive := t.TempDir(), filepath.Join(t.TempDir(), "release.tar")
	run(t, "../..", "git", "archive", "--output", archive, releasedCommit)
	run(t, root, "tar", "-xf", archive)
	require.NoError(t, os.CopyFS(filepath.Join(root, "integration/release/peer"), os.DirFS("peer")))
	return buildPeer(t, root)
}

// A peer is a running ./peer.
type peer struct {
	t        *testing.T
	commands io.Writer
	replies  *bufio.Scanner
	// kill ends the process as a crash would, so that it repairs nothing on its way out.
	kill func()
}

// startPeer runs a command line as a client of r, with more TWINRING_ settings.
func startPeer(t *testing.T, r *rig.Rig, command []string, settings ...string) *peer {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env, cmd.Stderr = slices.Concat(r.Env(), []string{"TWINRING_TIMEOUT=" + timeout.String()}, settings), t.Output()
	commands, err := cmd.StdinPipe()
	require.NoError(t, err)
	replies, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	p := &peer{t: t, commands: commands, replies: bufio.NewScanner(replies), kill: sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // it reports the kill
	})}
	t.Cleanup(p.kill)
	p.expect("get started", miss)
	return p
}

// Replies that several tests expect.
const (
	ok   = "ok"
	miss = "error: memcache: cache miss"
)

func (p *peer) ask(command string) string {
	p.t.Helper()
	_, err := fmt.Fprintln(p.commands, command)
	require.NoError(p.t, err)
	require.True(p.t, p.replies.Scan(), "the peer ended during %q", command)
	return p.replies.Text()
}

// expect checks that the reply to command starts with want.
func (p *peer) expect(command, want string) {
	p.t.Helper()
	reply := p.ask(command)
	require.True(p.t, strings.HasPrefix(reply, want), "%q gave %q, want %q", command, reply, want)
}
