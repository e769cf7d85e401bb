package client

import (
	"context"
	"errors"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/textserver"
	"github.com/twinring/twinring/internal/tier"
)

// backend presents a Client to the text protocol's server. The protocol cannot
// cancel a call, and calls that cannot be cancelled are the cheapest.
type backend struct{ client *Client }

func (b backend) Get(key string) (memcache.Item, error) {
	result, err := b.client.Get(context.Background(), key)
	return itemOf(key, &result), err
}

func (b backend) GetAndTouch(key string, seconds int32) (memcache.Item, error) {
	result, err := b.client.GetAndTouch(context.Background(), key, seconds)
	return itemOf(key, &result), err
}

func (b backend) GetMulti(keys []string, hit func(memcache.Item)) error {
	_, err := b.client.getEach(context.Background(), keys, func(key string, r *Result) { hit(itemOf(key, r)) })
	return err
}

func (b backend) Set(item *memcache.Item) error {
	return asReply(b.client.Set(context.Background(), item))
}

func (b backend) Add(item *memcache.Item) error {
	return asReply(b.client.Add(context.Background(), item))
}

func (b backend) Replace(item *memcache.Item) error {
	return asReply(b.client.Replace(context.Background(), item))
}

func (b backend) Append(item *memcache.Item) error {
	return asReply(b.client.Append(context.Background(), item))
}

func (b backend) Prepend(item *memcache.Item) error {
	return asReply(b.client.Prepend(context.Background(), item))
}

func (b backend) CompareAndSwap(item *memcache.Item) error {
	return asReply(b.client.CompareAndSwap(context.Background(), item))
}

func (b backend) Increment(key string, delta uint64) (uint64, error) {
	n, err := b.client.Increment(context.Background(), key, delta)
	return n, asReply(err)
}

func (b backend) Decrement(key string, delta uint64) (uint64, error) {
	n, err := b.client.Decrement(context.Background(), key, delta)
	return n, asReply(err)
}

func (b backend) Touch(key string, seconds int32) error {
	return b.client.Touch(context.Background(), key, seconds)
}

func (b backend) Delete(key string) error { return b.client.Delete(context.Background(), key) }
func (b backend) FlushAll() error         { return b.client.FlushAll(context.Background()) }
func (b backend) Ping() error             { return b.client.Ping(context.Background()) }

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
