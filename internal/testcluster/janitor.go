package testcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// A janitor is a shell that cleans up once every holder of its lifeline, a pipe,
// has let go. So it works after Ctrl-C, a panic or SIGKILL, on any Unix.
type janitor struct {
	group    int // the process group that it leads
	lifeline *os.File
}

// startJanitor has script run, with args as $1 and so on, when the scope closes
// or this process dies.
func startJanitor(sc *scope, script string, args ...string) (janitor, error) {
	// A group with a frozen member is sent SIGHUP when its parent dies.
	const wait = `trap '' HUP INT TERM PIPE; echo; exec >/dev/null; read -r _; `
	cmd := exec.CommandContext(context.Background(), "/bin/sh", append([]string{"-c", wait + script, "testcluster"}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdin, lifeline, err := os.Pipe()
	if err != nil {
		return janitor{}, err
	}
	defer stdin.Close()
	cmd.Stdin = stdin
	ready, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return janitor{}, errors.Join(err, lifeline.Close())
	}
	_, readErr := io.Copy(io.Discard, ready)
	return janitor{group: cmd.Process.Pid, lifeline: lifeline}, errors.Join(readErr, sc.onClose(func() error {
		_ = lifeline.Close()
		// A script may end by killing its own group, so only an exit code is a failure.
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() > 0 {
			return fmt.Errorf("clean up with %q: %w", script, err)
		}
		return nil
	}))
}
