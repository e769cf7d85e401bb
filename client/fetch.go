package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twinring/twinring/cas"
	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/ring"
)

// ErrCycle means that a loader or a fallback needs its own result, directly or
// through others. The error's text names the keys.
var ErrCycle = cas.ErrCycle

// Fetch returns key's value, calling load if the cache lacks it and caching the
// result for ttl; zero is for ever. One caller in the fleet loads, and its result
// never replaces a write or delete that came after the load began.
//
// load reports a missing row with [ErrNotFound]. Its context keeps ctx's values,
// but ends only with the policy's LoadTimeout or Close, since others may be waiting. If it
// fails, panics or is refused, Fetch returns the old copy or the policy's
// fallback, marked Stale, or else the error. load must not reuse the bytes it returns.
// Under [Policy.RefreshAhead], it may be called after Fetch has returned.
//
// load may fetch other keys, and should pass its context on. Such a Fetch then
// reports a cycle with [ErrCycle], and wraps ErrNotFound: if load returns that
// error, its callers get ErrNotFound, but key is not cached as absent.
func (c *Client) Fetch(ctx context.Context, key string, ttl time.Duration, load func(ctx context.Context) ([]byte, error)) (Result, error) {
	ctx, s := c.begin(ctx, opFetch, key, 1)
	if err := checkCall(ttl, load == nil); err != nil {
		return Result{}, c.end(&s, err)
	}
	p := c.policies.of(key)
	w := cas.Want{Key: key, Uncached: !p.caches(key)}
	if p.needsRead(&w) {
		w.Finding, w.Err = c.chain.Find(ctx, key)
		keepOnlyOutageIfUncached(&w)
	} else {
		w.Err = ring.CheckKey(key)
	}
	if !w.Satisfied() {
		w = c.rebuild(ctx, cas.Job{Policy: &p.Policy, TTL: ttl}, w, load)
	} else if p.isDue(&w, ttl) {
		c.refresh(ctx, p, ttl, loaderOf(load), key)
	}
	p.countRead(&w.Result, w.Err)
	s.addFetch(&w)
	return w.Result, c.end(&s, w.ErrFor(ctx))
}

func (o *Outcome) addFetch(w *cas.Want) {
	if o.Loaded = o.Loaded || w.Loaded; w.Err == nil {
		o.addRead(&w.Result)
	}
}

// needsRead holds even for an uncached key if an outage would switch it off.
func (p *policy) needsRead(w *cas.Want) bool { return !w.Uncached || p.OffInOutage }

func keepOnlyOutageIfUncached(w *cas.Want) {
	if w.Uncached {
		w.Finding = failover.Finding{Outage: w.Outage}
	}
}

// rebuild is apart from Fetch so that a hit allocates nothing for it.
func (c *Client) rebuild(ctx context.Context, job cas.Job, w cas.Want, load func(context.Context) ([]byte, error)) cas.Want {
	job.Load = loaderOf(load)
	c.rebuilder.Rebuild(ctx, job, []*cas.Want{&w})
	return w
}

// loaderOf is for a job of one key.
func loaderOf(load func(context.Context) ([]byte, error)) cas.Loader {
	return func(ctx context.Context, keys []string) (map[string][]byte, error) {
		value, err := load(ctx)
		if err != nil {
			return nil, err
		}
		return map[string][]byte{keys[0]: value}, nil
	}
}

// FetchMulti is Fetch for many keys. It calls load with those that are missing
// and that no one else is loading: once for each policy among them, and again
// only if another caller's load fails. load leaves out the keys that have no row,
// and so does the result. With an error, the result has the keys that did succeed.
//
// Past about 10,000 missing keys, leases may run out and leave some uncached.
func (c *Client) FetchMulti(ctx context.Context, keys []string, ttl time.Duration,
	load func(ctx context.Context, keys []string) (map[string][]byte, error),
) (map[string]Result, error) {
	ctx, s := c.begin(ctx, opFetchMulti, firstOf(keys), len(keys))
	if err := checkCall(ttl, load == nil); err != nil {
		return nil, c.end(&s, err)
	}
	wants, err := c.findWants(ctx, keys)
	if err != nil {
		return nil, c.end(&s, err)
	}
	results := make(map[string]Result, len(keys))
	for _, p := range c.policies {
		var due []string
		for _, w := range wants[p] {
			if p.isDue(w, ttl) {
				due = append(due, w.Key)
			}
		}
		if slices.ContainsFunc(wants[p], func(w *cas.Want) bool { return !w.Satisfied() }) {
			c.rebuilder.Rebuild(ctx, cas.Job{Policy: &p.Policy, TTL: ttl, Load: load}, wants[p])
		}
		c.refresh(ctx, p, ttl, load, due...) // afterwards, so that the load which the caller waits for meets the origin limits first
		for _, w := range wants[p] {
			p.countRead(&w.Result, w.Err)
			if s.addFetch(w); w.Err == nil {
				results[w.Key] = w.Result
			} else if !errors.Is(w.Err, ErrNotFound) {
				err = w.Err
			}
		}
	}
	return results, c.end(&s, err)
}

// findWants reads the distinct keys that may be cached, and groups all by policy.
func (c *Client) findWants(ctx context.Context, keys []string) (map[*policy][]*cas.Want, error) {
	var (
		byPolicy   = make(map[*policy][]*cas.Want)
		seen       = make(map[string]bool, len(keys))
		cached     []*cas.Want
		cachedKeys []string
	)
	for _, key := range keys {
		if err := ring.CheckKey(key); err != nil {
			return nil, err
		}
		if seen[key] {
			continue
		}
		p := c.policies.of(key)
		w := &cas.Want{Key: key, Uncached: !p.caches(key)}
		seen[key], byPolicy[p] = true, append(byPolicy[p], w)
		if p.needsRead(w) {
			cached, cachedKeys = append(cached, w), append(cachedKeys, key)
		}
	}
	findings, err := c.chain.FindAll(ctx, cachedKeys)
	for i := range findings {
		cached[i].Finding = findings[i]
		keepOnlyOutageIfUncached(cached[i])
	}
	return byPolicy, err
}

func checkCall(ttl time.Duration, nilFunction bool) error {
	switch {
	case nilFunction:
		return errors.New("twinring: the function is nil")
	case ttl < 0:
		return fmt.Errorf("twinring: the TTL %v is negative; zero means for ever", ttl)
	}
	return nil
}
