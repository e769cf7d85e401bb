package client

import (
	"context"
	"time"

	"github.com/twinring/twinring/cas"
)

// minRefreshWindow leaves a second for the load, since memcached's clock can end an item two seconds early.
const minRefreshWindow = 3 * time.Second

// refreshWindow is the last part of a value's life, in memcached's whole seconds. It leaves
// out the first second, or a value with a short life would be reloaded without a pause.
func (p *policy) refreshWindow(ttl time.Duration) time.Duration {
	life := p.jitter.shortest(ttl)
	window := max(time.Duration(p.refreshAhead*float64(life)), minRefreshWindow)
	return min(roundUp(window), roundUp(life)-time.Second)
}

func roundUp(d time.Duration) time.Duration {
	return (min(d, Uncapped-time.Second) + time.Second - 1).Truncate(time.Second)
}

// isDue reports whether w is a hit that should start a refresh.
func (p *policy) isDue(w *cas.Want, ttl time.Duration) bool {
	return p.refreshAhead > 0 && ttl > 0 && w.Err == nil && w.Source != 0 && !w.Stale &&
		!w.Expires.IsZero() && time.Until(w.Expires) <= p.refreshWindow(ttl)
}

func (c *Client) refresh(ctx context.Context, p *policy, ttl time.Duration, load cas.Loader, keys ...string) {
	if len(keys) > 0 {
		c.rebuilder.Refresh(ctx, cas.Job{Policy: &p.Policy, TTL: ttl, Load: load}, p.refreshWindow(ttl), keys...)
	}
}
