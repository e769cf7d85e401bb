package cas

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/cenkalti/backoff/v4"

	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/ring"
)

// updatePatience is how long an update keeps losing before it gives up.
const updatePatience = 30 * time.Second

// Update stores what change makes of key's value, and starts again if another
// write comes between. It retries nothing else: a write whose outcome is unknown
// may have been applied.
func Update(ctx context.Context, chain *failover.Chain, p *Policy, key string, ttl time.Duration,
	change func(old []byte, found bool) ([]byte, error),
) (failover.Result, error) {
	pauses := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(time.Millisecond),
		backoff.WithMaxInterval(50*time.Millisecond),
		backoff.WithMaxElapsedTime(updatePatience),
	)
	return backoff.RetryWithData(func() (failover.Result, error) {
		old, err := chain.FindInRings(ctx, key)
		if err = cmp.Or(err, old.Outage); err != nil {
			return failover.Result{}, backoff.Permanent(err)
		}
		value, err := change(old.Value, old.Source != 0)
		if err != nil {
			return failover.Result{}, backoff.Permanent(err)
		}
		item := memcache.Item{Key: key, Value: value, Flags: old.Flags, CasID: old.CasID, Expiration: expiry.After(time.Now(), p.TTL(ttl))}
		switch reply, decider := swap(ctx, chain, item, old.Source != 0); {
		case reply.Err == nil:
			return failover.Result{Value: value, Flags: old.Flags, Source: decider}, nil
		case errors.Is(reply.Err, memcache.ErrCASConflict), errors.Is(reply.Err, memcache.ErrNotStored), errors.Is(reply.Err, memcache.ErrCacheMiss):
			p.Counters.Conflicts.Add(1)
			return failover.Result{}, memcache.ErrCASConflict
		default:
			return failover.Result{}, backoff.Permanent(reply.Err)
		}
	}, backoff.WithContext(pauses, ctx))
}

func swap(ctx context.Context, chain *failover.Chain, item memcache.Item, found bool) (ring.Command, failover.Source) {
	if found {
		return chain.Write(ctx, ring.Command{Verb: ring.CompareAndSwap, Item: item})
	}
	return chain.Create(ctx, item)
}
