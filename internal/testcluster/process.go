package testcluster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// A process runs a server as a child of this program. It does its own waiting,
// because os/exec cannot wait for a child to stop.
type process struct {
	argv  []string
	dir   string // working directory, which also holds the log
	group int    // the janitor's process group
	pid   int    // zero once reaped, so that a reused id is never signalled
}

func (p *process) logPath() string { return filepath.Join(p.dir, "log") }

func (p *process) start() error {
	// Redis would load a snapshot left by replication or SAVE.
	if err := os.Remove(filepath.Join(p.dir, "dump.rdb")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	log, err := os.Create(p.logPath())
	if err != nil {
		return err
	}
	defer log.Close()
	p.pid, err = syscall.ForkExec(p.argv[0], p.argv, &syscall.ProcAttr{
		Dir:   p.dir,
		Env:   os.Environ(),
		Files: []uintptr{log.Fd(), log.Fd(), log.Fd()},
		Sys:   &syscall.SysProcAttr{Setpgid: true, Pgid: p.group},
	})
	return err
}

func (p *process) exited() error {
	if err := p.wait(syscall.WNOHANG); err != nil || p.pid != 0 {
		return err
	}
	log, err := os.ReadFile(p.logPath())
	return errors.Join(fmt.Errorf("%s exited:\n%s", filepath.Base(p.argv[0]), log), err)
}

func (p *process) kill() error {
	if err := p.signal(syscall.SIGKILL); err != nil {
		return err
	}
	return p.wait(0)
}

func (p *process) freeze() error {
	if err := p.signal(syscall.SIGSTOP); err != nil {
		return err
	}
	// Threads stop one by one; the parent is told when the last has.
	if err := p.wait(syscall.WUNTRACED); err != nil {
		return err
	}
	return p.exited()
}

func (p *process) thaw() error { return p.signal(syscall.SIGCONT) }

func (p *process) signal(sig syscall.Signal) error {
	if p.pid == 0 {
		return nil
	}
	return syscall.Kill(p.pid, sig)
}

func (p *process) wait(options int) error {
	for p.pid != 0 {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(p.pid, &status, options, nil)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if pid == p.pid && (status.Exited() || status.Signaled()) {
			p.pid = 0
		}
		return err
	}
	return nil
}
