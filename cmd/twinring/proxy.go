package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"net"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/tier"
)

type proxyCmd struct {
	Listen             string     `default:"127.0.0.1:11211" placeholder:"ADDR" help:"Where to serve: a port, a host:port or a unix socket's path (default: ${default})."`
	AllowRemote        bool       `help:"Let --listen be other than loopback. Whoever reaches it can read, change and flush the cache."`
	SocketMode         socketMode `default:"660" placeholder:"MODE" help:"Permissions of a unix socket (default: ${default})."`
	Metrics            string     `placeholder:"ADDR" help:"Where to serve /metrics and /healthz over HTTP, as in 127.0.0.1:9151 (default: nowhere)."`
	AllowRemoteMetrics bool       `help:"Let --metrics be other than loopback."`
	MaxValue           byteSize   `default:"1MiB" placeholder:"SIZE" help:"Largest value to accept; match memcached's -I (default: ${default})."`
	MaxMemory          byteSize   `default:"256MiB" placeholder:"SIZE" help:"Memory for all connections together (default: ${default})."`
	MaxConns           int        `default:"1024" placeholder:"N" help:"Most connections at once (default: ${default})."`
}

func (proxyCmd) Help() string {
	return `Point any memcached client at it, as its only server. It speaks the text, meta and binary protocols.

SIGTERM or Ctrl-C answers the requests under way, for up to 10 seconds, and exits. Logs go to standard error.`
}

func (cmd proxyCmd) Run(ctx context.Context, out output) error {
	if cmd.MaxConns < 1 {
		return usagef("--max-conns must be at least 1")
	}
	if cmd.MaxValue > 1<<30 {
		return usagef("--max-value must be at most 1GiB, as in memcached")
	}
	if cmd.MaxMemory < 1<<20 {
		return usagef("--max-memory is %d bytes, and must be at least 1MiB; give a unit, as in 256MiB", cmd.MaxMemory)
	}
	addr, err := listenAddress("--listen", cmd.Listen, cmd.AllowRemote, "--allow-remote")
	if err != nil {
		return err
	}
	var metricsAddr net.Addr
	if cmd.Metrics != "" {
		if metricsAddr, err = listenAddress("--metrics", cmd.Metrics, cmd.AllowRemoteMetrics, "--allow-remote-metrics"); err != nil {
			return err
		}
	}
	logger := slog.New(slog.NewTextHandler(os.Stderr, nil))
	if out.json {
		logger = slog.New(slog.NewJSONHandler(os.Stderr, nil))
	}
	p, err := open(member, logger)
	if err != nil {
		return err
	}
	defer p.close()
	for _, node := range p.nodes() {
		if isAt(node.Addr, addr) {
			return usagef("--listen %s is the address of %s, so the sidecar would call itself; choose another port", addr, node.Name)
		}
	}

	if metricsAddr != nil {
		l, err := listen(metricsAddr, fs.FileMode(cmd.SocketMode))
		if err != nil {
			return fmt.Errorf("--metrics: %w", err)
		}
		defer startMonitor(ctx, p.Client, l, logger).Close()
		logger.Info("twinring: serving /metrics and /healthz", "metrics", l.Addr().String())
	}
	l, err := listen(addr, fs.FileMode(cmd.SocketMode))
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	go func() { // a client learns of a fault only by making a call, and a sidecar may be idle
		for tier.Sleep(ctx, time.Second) {
			_ = p.Ping(ctx)
		}
	}()
	logger.Info("twinring: serving memcached's protocol", "listen", l.Addr().String(), "version", version())
	err = p.Serve(ctx, l, client.ServeOptions{
		MaxValueBytes: int(cmd.MaxValue), MaxConns: cmd.MaxConns, MaxMemoryBytes: int(cmd.MaxMemory), Version: version(),
	})
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return errors.New("stopped with requests still under way")
	case err == nil:
		logger.Info("twinring: drained")
	}
	return err
}

type byteSize int

// UnmarshalText reads 2m as memcached's -I does: as 2 MiB.
func (s *byteSize) UnmarshalText(text []byte) error {
	size := strings.ToLower(strings.TrimSpace(string(text)))
	if strings.HasSuffix(size, "k") || strings.HasSuffix(size, "m") || strings.HasSuffix(size, "g") {
		size += "ib"
	}
	n, err := humanize.ParseBytes(size)
	if err != nil || n < 1 || n > math.MaxInt {
		return fmt.Errorf("%q is not a size, such as 512KiB or 2MiB", text)
	}
	*s = byteSize(n)
	return nil
}
