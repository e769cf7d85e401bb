package client

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/textserver"
	"github.com/twinring/twinring/internal/tier"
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
	// Version is added to the reply to `version`.
	Version string
}

// Serve speaks memcached's classic text protocol on l, for programs in other
// languages. The protocol has no authentication. When ctx ends, Serve answers the
// requests under way, closes l and returns.
func (c *Client) Serve(ctx context.Context, l net.Listener, opts ServeOptions) error {
	server := &textserver.Server{
		Backend: backend{c}, Logger: c.cfg.Logger,
		Version: opts.Version, MaxValueBytes: opts.MaxValueBytes, MaxConns: opts.MaxConns,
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

// backend presents a Client to the text protocol's server.
type backend struct{ *Client }

func (b backend) Get(ctx context.Context, key string) (memcache.Item, error) {
	result, err := b.Client.Get(ctx, key)
	return itemOf(key, &result), err
}

func (b backend) GetAndTouch(ctx context.Context, key string, seconds int32) (memcache.Item, error) {
	result, err := b.Client.GetAndTouch(ctx, key, seconds)
	return itemOf(key, &result), err
}

func (b backend) GetMulti(ctx context.Context, keys []string) (map[string]*memcache.Item, error) {
	results, err := b.Client.GetMulti(ctx, keys)
	items := make(map[string]*memcache.Item, len(results))
	for key, result := range results {
		items[key] = new(itemOf(key, &result))
	}
	return items, err
}

func (b backend) Set(ctx context.Context, item *memcache.Item) error {
	return asReply(b.Client.Set(ctx, item))
}

func (b backend) Add(ctx context.Context, item *memcache.Item) error {
	return asReply(b.Client.Add(ctx, item))
}

func (b backend) Replace(ctx context.Context, item *memcache.Item) error {
	return asReply(b.Client.Replace(ctx, item))
}

func (b backend) Append(ctx context.Context, item *memcache.Item) error {
	return asReply(b.Client.Append(ctx, item))
}

func (b backend) Prepend(ctx context.Context, item *memcache.Item) error {
	return asReply(b.Client.Prepend(ctx, item))
}

func (b backend) CompareAndSwap(ctx context.Context, item *memcache.Item) error {
	return asReply(b.Client.CompareAndSwap(ctx, item))
}

func (b backend) Increment(ctx context.Context, key string, delta uint64) (uint64, error) {
	n, err := b.Client.Increment(ctx, key, delta)
	return n, asReply(err)
}

func (b backend) Decrement(ctx context.Context, key string, delta uint64) (uint64, error) {
	n, err := b.Client.Decrement(ctx, key, delta)
	return n, asReply(err)
}

func itemOf(key string, r *Result) memcache.Item {
	return memcache.Item{Key: key, Value: r.Value, Flags: r.Flags, CasID: r.CasID}
}

// asReply words a refusal as memcached does, since legacy code matches the text.
func asReply(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrTooLarge):
		return textserver.ReplyError("SERVER_ERROR object too large for cache")
	case errors.Is(err, tier.ErrNoRoom):
		return textserver.ReplyError("SERVER_ERROR out of memory storing object")
	case errors.Is(err, ErrNotNumeric):
		return textserver.ReplyError("CLIENT_ERROR cannot increment or decrement non-numeric value")
	}
	return err
}
