package client

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/protocol"
)

// drainFor is how long Serve waits for the requests under way.
const drainFor = 10 * time.Second

// Memcache returns a real gomemcache client whose calls go through c, in memory.
// Legacy code keeps its type, its calls and its errors. It is always the same
// client. Closing it does not close c, and its Timeout and MaxIdleConns fields
// do not affect the servers: [Config.Timeout] does.
func (c *Client) Memcache() *memcache.Client { return c.dropIn() }

// ServeOptions limit what [Client.Serve] accepts.
type ServeOptions struct {
	// MaxValueBytes is 1 MiB if zero. A larger value is refused without being buffered.
	MaxValueBytes int
	// MaxConns is 1024 if zero. One more connection is told so and closed.
	MaxConns int
	// MaxMemoryBytes is what all connections together may add to the process, and 256 MiB
	// if zero. A client that does not read its replies is slowed, and then dropped.
	MaxMemoryBytes int
	// Version is added to the reply to `version`.
	Version string
}

// Serve speaks memcached's text, meta and binary protocols on l, for programs in
// other languages. There is no authentication. When ctx ends, Serve answers the
// requests under way, closes l and returns.
func (c *Client) Serve(ctx context.Context, l net.Listener, opts ServeOptions) error {
	server := &protocol.Server{
		Backend: backend{c}, Logger: c.cfg.Logger,
		Version: opts.Version, MaxValueBytes: opts.MaxValueBytes, MaxConns: opts.MaxConns, MaxMemory: opts.MaxMemoryBytes,
	}
	ctx, stop := context.WithCancel(ctx)
	drained := make(chan error)
	go func() {
		<-ctx.Done()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainFor)
		defer cancel()
		drained <- server.Shutdown(ctx)
	}()
	err := server.Serve(l)
	stop()
	return errors.Join(err, <-drained)
}
