package testcluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

// A container runs a server in Docker. It is driven with docker itself, which
// starts many times faster than docker-compose.
type container struct {
	id     string
	killed time.Time
}

func (c *container) start() error {
	// A client tells restarts apart by pid and starting second, and in a container
	// the pid is always the same.
	time.Sleep(time.Until(c.killed.Truncate(time.Second).Add(time.Second)))
	return c.do("start")
}

func (c *container) exited() error {
	alive, err := docker("inspect", "--format", "{{.State.Running}}", c.id)
	if err != nil || alive == "true" {
		return err
	}
	log, err := command("docker", "logs", "--tail", "20", c.id).CombinedOutput()
	return errors.Join(fmt.Errorf("container %s exited:\n%s", c.id, log), err)
}

func (c *container) kill() error {
	c.killed = time.Now()
	if err := c.do("kill"); err != nil {
		return c.do("stop") // which accepts a container that has already died
	}
	return nil
}

func (c *container) freeze() error { return c.do("pause") }
func (c *container) thaw() error   { return c.do("unpause") }

func (c *container) do(verb string) error {
	_, err := docker(verb, c.id)
	return err
}

func docker(args ...string) (string, error) {
	return output(command(append([]string{"docker"}, args...)...))
}

func command(argv ...string) *exec.Cmd {
	return exec.CommandContext(context.Background(), argv[0], argv[1:]...)
}

// output runs cmd and returns what it printed, or an error with its complaint.
func output(cmd *exec.Cmd) (string, error) {
	var complaint bytes.Buffer
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd, err, bytes.TrimSpace(complaint.Bytes()))
	}
	return strings.TrimSpace(string(out)), nil
}
