package ring

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// A server has one crawler, which may be at other work. It is waited for this long.
const (
	crawlerPatience = time.Minute
	crawlerPoll     = 100 * time.Millisecond
)

// ErrNoListing means that a node refuses to list its keys.
var ErrNoListing = errors.New("it does not list its keys")

var errCrawlerBusy = errors.New("its crawler is busy")

// A listed is one item in a listing.
type listed struct {
	key   string
	casID uint64 // as the server has it, and no token
}

// Keys streams the keys that the node holds. It walks the server's hash table,
// where, unlike in its LRU lists, a key does not move when it is read.
func (n *Node) Keys(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		each := func(item listed) bool { return yield(item.key, nil) }
		err := n.list(ctx, crawlerPatience, each)
		if errors.Is(err, ErrNoListing) && isHangUp(err) { // a server that dies hangs up just as one that refuses, but not twice
			err = n.list(ctx, crawlerPatience, each)
		}
		if err != nil {
			yield("", fmt.Errorf("listing the keys of %s (%s): %w", n.Name(), n.Addr(), err))
		}
	}
}

// list uses a connection of its own, and never counts against the node. It notes which process
// answered, or the short list of one that has just restarted would pass for all that the node had.
func (n *Node) list(ctx context.Context, patience time.Duration, each func(listed) bool) error {
	c, err := n.pool.connectAndNote(ctx, optional(n.pool.refused.Load()))
	if err != nil {
		return err
	}
	defer c.close()
	defer context.AfterFunc(ctx, c.close)()
	c.socket.timeout = 30 * time.Second // the crawler pauses for other work
	pauses := backoff.WithMaxRetries(backoff.NewConstantBackOff(crawlerPoll), uint64(patience/crawlerPoll))
	return backoff.Retry(func() error {
		if err := c.list(each); !errors.Is(err, errCrawlerBusy) {
			return backoff.Permanent(err)
		}
		return errCrawlerBusy
	}, backoff.WithContext(pauses, ctx))
}

func (c *conn) list(each func(listed) bool) error {
	if err := c.ask("lru_crawler metadump hash\r\n"); err != nil {
		return err
	}
	for begun := false; ; {
		if c.r.Buffered() < 1024 {
			c.socket.startRoundTrip()
		}
		line, err := c.r.ReadSlice('\n')
		word, rest := cutWord(bytes.TrimSpace(line))
		escaped, isItem := bytes.CutPrefix(word, []byte("key="))
		switch {
		case err == nil && isItem:
			begun = true
			if item, ok := parseListed(escaped, rest); ok && !each(item) {
				return nil
			}
		case string(word) == "OK": // from 1.6.43, a listing starts so
		case string(word) == "END", string(word) == "NOTSTARTED":
			return nil
		case begun || err != nil && !mayBeRefusal(err):
			return cmp.Or(err, unexpected(line))
		case string(word) == "BUSY", bytes.HasPrefix(rest, []byte("locked")): // "ERROR locked" is while the hash table grows
			return errCrawlerBusy
		default:
			return fmt.Errorf("%w: that takes memcached 1.6.9 or later, with no proxy in front and without -X or -o no_lru_crawler; its version is %.40q (%w)",
				ErrNoListing, cmp.Or(c.stats["version"], "unknown"), cmp.Or(err, unexpected(line)))
		}
	}
}

// parseListed fails for a key that the text protocol cannot name, which a binary client can store.
func parseListed(escapedKey, fields []byte) (item listed, ok bool) {
	_, fields, _ = bytes.Cut(fields, []byte("cas="))
	casID, _ := cutWord(fields)
	item.casID, _ = strconv.ParseUint(string(casID), 10, 64)
	var err error
	item.key, err = url.PathUnescape(string(escapedKey))
	return item, err == nil && CheckKey(item.key) == nil
}
