package testcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"syscall"
)

// startJanitor has a shell run script, with args as $1 and so on, when the scope
// closes or this process dies. The shell waits for the end of a pipe that only
// we hold, so it works after Ctrl-C, a panic or SIGKILL, on any Unix. It leads
// a process group of its own, whose id is returned.
func startJanitor(sc *scope, script string, args ...string) (int, error) {
	// A group with a frozen member is sent SIGHUP when its parent dies.
	const wait = `trap '' HUP INT TERM PIPE; echo; exec >/dev/null; read -r _; `
	cmd := exec.CommandContext(context.Background(), "/bin/sh", append([]string{"-c", wait + script, "testcluster"}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return 0, err
	}
	ready, err := cmd.StdoutPipe()
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	_, readErr := io.Copy(io.Discard, ready)
	return cmd.Process.Pid, errors.Join(readErr, sc.onClose(func() error {
		_ = lifeline.Close()
		// A script may end by killing its own group, so only an exit code is a failure.
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() > 0 {
			return fmt.Errorf("clean up with %q: %w", script, err)
		}
		return nil
	}))
}
