package cas

import (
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
		result, conflict, err := tryUpdate(ctx, chain, key, p.TTL(ttl), change)
		if conflict {
			p.Counters.Conflicts.Add(1)
			return result, memcache.ErrCASConflict
		}
		return result, backoff.Permanent(err)
	}, backoff.WithContext(pauses, ctx))
}

func tryUpdate(ctx context.Context, chain *failover.Chain, key string, ttl time.Duration,
	change func(old []byte, found bool) ([]byte, error),
) (result failover.Result, conflict bool, err error) {
	old, err := chain.FindInRings(ctx, key)
	if err == nil {
		err = old.Outage
	}
	if err != nil {
		return result, false, err
	}
	found := old.Source != 0
	value, err := change(old.Value, found)
	if err != nil {
		return result, false, err
	}
	item := memcache.Item{Key: key, Value: value, Flags: old.Flags, CasID: old.CasID, Expiration: expiry.After(time.Now(), ttl)}
	var (
		reply   ring.Command
		decider failover.Source
	)
	if found {
		reply, decider = chain.Write(ctx, ring.Command{Verb: ring.CompareAndSwap, Item: item})
	} else {
		reply, decider = chain.Create(ctx, item)
	}
	if err := reply.Err; err != nil {
		return result, errors.Is(err, memcache.ErrCASConflict) || errors.Is(err, memcache.ErrNotStored) || errors.Is(err, memcache.ErrCacheMiss), err
	}
	return failover.Result{Value: value, Flags: old.Flags, Source: decider}, false, nil
}
