package client

import (
	"context"
	"errors"
	"time"

	"github.com/twinring/twinring/cas"
)

var errPanicked = errors.New("twinring: the function has panicked")

// Update replaces key's value with what change makes of it, for ttl, and keeps
// its flags. If another write comes between, change is called again with the new
// value, for up to 30 seconds. An error from change aborts the update and is returned.
//
// Update needs a memcached node, and is never given a Redis or local copy.
func (c *Client) Update(ctx context.Context, key string, ttl time.Duration, change func(old []byte, found bool) ([]byte, error)) (Result, error) {
	ctx, s := c.begin(ctx, opUpdate, key, 1)
	s.Err = errPanicked // what the hook is told if change never returns
	defer func() { _ = c.end(&s, s.Err) }()
	if err := checkCall(ttl, change == nil); err != nil {
		s.Err = err
		return Result{}, err
	}
	p := c.policies.of(key)
	result, err := cas.Update(ctx, c.chain, &p.Policy, key, ttl, change)
	p.countWrite(err)
	s.Source, s.Err = result.Source, err
	return result, err
}
