package client

import (
	"context"
	"time"

	"github.com/twinring/twinring/cas"
)

// Update replaces key's value with what change makes of it, for ttl, and keeps
// its flags. If another write comes between, change is called again with the new
// value, for up to 30 seconds. An error from change aborts the update and is returned.
//
// Update needs a memcached node, and is never given a Redis or local copy.
func (c *Client) Update(ctx context.Context, key string, ttl time.Duration, change func(old []byte, found bool) ([]byte, error)) (Result, error) {
	ctx, s := c.begin(ctx, opUpdate, key, 1)
	if err := checkCall(ttl, change == nil); err != nil {
		return Result{}, c.end(&s, err)
	}
	p := c.policies.of(key)
	result, err := cas.Update(ctx, c.chain, &p.Policy, key, ttl, change)
	p.countWrite(err)
	s.Source = result.Source
	return result, c.end(&s, err)
}
