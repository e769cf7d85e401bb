package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// prepareProxies builds the command, which has the sidecar, and leaves twemproxy out if it is not installed.
func (b *bench) prepareProxies(ctx context.Context) error {
	if _, err := exec.LookPath("nutcracker"); err != nil && slices.Contains(b.contestants, twemproxy) {
		fmt.Fprintln(b.out, "\ntwemproxy is left out, as nutcracker is not on PATH.")
		b.contestants = slices.DeleteFunc(b.contestants, func(name string) bool { return name == twemproxy })
	}
	needsSidecar := slices.Contains(b.sections, "sidecar") || slices.Contains(b.contestants, sidecar) && slices.Contains(b.sections, "throughput")
	if !needsSidecar && !slices.Contains(b.sections, "sweep") {
		return nil
	}
	build := exec.CommandContext(ctx, "go", "build", "-o", b.dir, "github.com/twinring/twinring/cmd/twinring")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the command: %w\n%s", err, output)
	}
	return nil
}

func openSidecar(ctx context.Context, s setup) (*cache, error) {
	addrs, err := freeAddrs(1)
	if err != nil {
		return nil, err
	}
	return viaProxy(ctx, s, s.command(ctx, "proxy", "--listen", addrs[0]), addrs[0])
}

func (s setup) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(s.dir, "twinring"), args...)
	cmd.Env = []string{
		"TWINRING_MASTER=" + strings.Join(s.master, ","),
		"TWINRING_BACKUP=" + strings.Join(s.backup, ","),
		"TWINRING_REDIS_URL=redis://" + s.redis,
	}
	return cmd
}

func openTwemproxy(ctx context.Context, s setup) (*cache, error) {
	addrs, err := freeAddrs(2)
	if err != nil {
		return nil, err
	}
	hash, distribution := "crc32a", "modula" // as gomemcache places keys
	if s.ketama {
		hash, distribution = "fnv1a_64", "ketama"
	}
	// It gives up on a node just before gomemcache would.
	lines := []string{"pool:", "listen: " + addrs[0], "hash: " + hash, "distribution: " + distribution,
		fmt.Sprint("timeout: ", s.timeout.Milliseconds()*4/5), "servers:"}
	for i, addr := range s.master {
		lines = append(lines, fmt.Sprintf(" - %s:1 node%d", addr, i))
	}
	settings := filepath.Join(s.dir, "twemproxy.yml")
	if err := os.WriteFile(settings, []byte(strings.Join(lines, "\n  ")+"\n"), 0o600); err != nil {
		return nil, err
	}
	statsHost, statsPort, _ := net.SplitHostPort(addrs[1])
	return viaProxy(ctx, s, exec.CommandContext(ctx, "nutcracker", "-v", "0", "-c", settings, "-a", statsHost, "-s", statsPort), addrs[0])
}

func viaProxy(ctx context.Context, s setup, cmd *exec.Cmd, addr string) (*cache, error) {
	var log bytes.Buffer
	cmd.Stderr = io.MultiWriter(&log, s.log)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	stop := func() error {
		err := cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait() // twemproxy just dies of the signal
		return err
	}
	mc := s.gomemcache(addr)
	err := await(ctx, cmd.Path+" to answer", 20*time.Second, func() bool {
		_, err := mc.GetMulti([]string{"ready"})
		return err == nil
	})
	if err != nil {
		err = errors.Join(err, stop())
		return nil, fmt.Errorf("%w\n%s", err, &log)
	}
	return viaGomemcache(mc, stop), nil
}

func freeAddrs(n int) (addrs []string, err error) {
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		addrs = append(addrs, l.Addr().String())
	}
	return addrs, nil
}
