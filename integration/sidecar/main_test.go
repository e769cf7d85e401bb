// Package sidecar tests what a client in another language gets from [client.Client.Serve], on real servers.
package sidecar

import (
	"context"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
)

const patience = time.Minute

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

// serve starts a sidecar whose timeout no busy machine reaches.
func serve(t *testing.T, r *rig.Rig, opts client.ServeOptions, policies ...client.Policy) (addr string, c *client.Client) {
	t.Helper()
	cfg := r.Config()
	cfg.Timeout, cfg.Policies = time.Second, policies
	c, err := client.New(cfg)
	require.NoError(t, err)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- c.Serve(ctx, l, opts) }()
	t.Cleanup(func() {
		stop()
		assert.NoError(t, <-served)
		assert.NoError(t, c.Close())
	})
	return l.Addr().String(), c
}

// exchange sends a pipeline that ends with a quit, and returns all the replies.
func exchange(t *testing.T, addr, pipeline string) string {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	if !assert.NoError(t, err) {
		return ""
	}
	defer conn.Close()
	assert.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	go func() { _, _ = io.WriteString(conn, pipeline) }()
	replies, err := io.ReadAll(conn)
	assert.NoError(t, err)
	return string(replies)
}

// ask is exchange for text. A bar stands for a line end, both ways.
func ask(t *testing.T, addr, commands string) string {
	t.Helper()
	return strings.ReplaceAll(exchange(t, addr, strings.ReplaceAll(commands+"quit|", "|", "\r\n")), "\r\n", "|")
}
