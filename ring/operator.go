package ring

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"net/url"
	"time"

	"github.com/twinring/twinring/internal/tier"
)

// An operator's questions use connections of their own, and never count against the node.

// Stats returns the server's `stats` and `stats settings`.
func (n *Node) Stats(ctx context.Context) (stats, settings map[string]string, err error) {
	c, err := n.pool.greet(ctx, (*conn).identify)
	if err != nil {
		return nil, nil, err
	}
	c.close()
	return c.stats, c.settings, nil
}

// Keys streams the keys that the node holds. It walks the server's hash table,
// where, unlike in its LRU lists, a key does not move when it is read.
func (n *Node) Keys(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if err := n.dump(ctx, func(key string) bool { return yield(key, nil) }); err != nil {
			yield("", fmt.Errorf("listing the keys of %s (%s): %w", n.Name(), n.Addr(), err))
		}
	}
}

func (n *Node) dump(ctx context.Context, each func(key string) bool) error {
	const request = "lru_crawler metadump hash\r\n"
	c, err := n.pool.dial(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	defer context.AfterFunc(ctx, c.close)()
	c.socket.timeout = 30 * time.Second // the crawler pauses for other work
	if err := c.send(request); err != nil {
		return err
	}
	for busy := 0; ; {
		if c.r.Buffered() < 1024 {
			c.socket.startAttempt(time.Now())
		}
		line, err := c.r.ReadSlice('\n')
		if err != nil || string(line) == "END\r\n" {
			return err
		}
		if bytes.HasPrefix(line, []byte("BUSY")) && busy < 60 && tier.Sleep(ctx, time.Second) {
			busy++
			_ = c.send(request) // if this fails, so does the next read
			continue
		}
		field, _ := cutWord(line)
		escaped, ok := bytes.CutPrefix(field, []byte("key="))
		if !ok {
			return unexpected(line)
		}
		// A binary client can store a key that the text protocol cannot name.
		if key, err := url.PathUnescape(string(escaped)); err == nil && CheckKey(key) == nil && !each(key) {
			return nil
		}
	}
}
