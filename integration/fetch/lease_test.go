package fetch

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
)

// outdated is long enough not to turn up in a record's header by chance.
const outdated = "the outdated row"

// overtake has write happen during a load, and checks that no tier takes the load's value.
func (p *pool) overtake(c *client.Client, key string, o outage, write func()) {
	t, slow := p.t, slowly(gives(outdated))
	t.Helper()
	holder := slow.begin(t.Context(), t, c, key)
	write()
	slow.release()
	holder().is(t, outdated, client.Origin)
	for _, held := range p.copies(key, o) {
		assert.NotContains(t, held, outdated, key)
	}
}

func TestAFillLosesToALaterWrite(t *testing.T) {
	t.Parallel()
	inEach(t, func(t *testing.T, p *pool, o outage) {
		p.cause(o)
		shared := client.Policy{Prefix: "shared:", Shared: true}
		a, z := p.client(shared), p.client(shared)
		for _, prefix := range []string{"", "shared:"} {
			key := prefix + "set"
			p.overtake(a, key, o, func() { set(t, z, key, "new") })
			fetch(t.Context(), a, key, forbidden(t)).is(t, "new", o.answers())

			key = prefix + "delete"
			p.overtake(a, key, o, func() { remove(t, z, key) })
			fetch(t.Context(), a, key, gives("new")).is(t, "new", client.Origin)

			key = prefix + "set-delete"
			p.overtake(a, key, o, func() {
				set(t, z, key, "brief")
				require.NoError(t, z.Delete(t.Context(), key))
			})
			fetch(t.Context(), a, key, gives("new")).is(t, "new", client.Origin)
		}
	})
}

func TestAFillLosesToALegacyWriteOnTheMaster(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c, legacy := p.client(client.Policy{Prefix: "shared:", Shared: true}), p.Plain(p.master)

		p.overtake(c, "deleted", ringsUp, func() { require.NoError(t, legacy.Delete("deleted")) })
		assert.Empty(t, p.copies("deleted", ringsUp), "a lease was left behind")
		fetch(t.Context(), c, "deleted", gives("new")).is(t, "new", client.Origin)

		for _, key := range []string{"set", "shared:set"} {
			p.overtake(c, key, ringsUp, func() { require.NoError(t, legacy.Set(&memcache.Item{Key: key, Value: []byte("new")})) })
			fetch(t.Context(), c, key, forbidden(t)).is(t, "new", client.Master)
		}
	})
}

func TestAFillLosesAcrossAMasterRestart(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	a, z := p.client(), p.client()
	p.overtake(a, "k", ringsUp, func() {
		remove(t, z, "k")
		require.NoError(t, p.master.Restart())
	})
	fetch(t.Context(), a, "k", gives("new")).is(t, "new", client.Origin)

	// Only the master saw this delete, and it has forgotten.
	p.overtake(a, "legacy", ringsUp, func() {
		require.NoError(t, p.Plain(p.master).Delete("legacy"))
		require.NoError(t, p.master.Restart())
	})
	fetch(t.Context(), a, "legacy", gives("new")).is(t, "new", client.Origin)
}

// Only Redis could tell of the delete, since the rings hold no marker.
func TestASharedFillNeedsRedisToConfirmIt(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		policy := client.Policy{Shared: true}
		a, links := p.LinkedClient(with(policy))
		p.overtake(a, "k", ringsUp, func() {
			remove(t, p.client(policy), "k")
			links[p.Redis].Cut()
		})
	})
}

func TestAFillLosesToADeleteThatMissedTheMaster(t *testing.T) {
	for name, policy := range map[string]client.Policy{"the backup saw it": {NoRedis: true}, "Redis saw it": {NoBackup: true}} {
		t.Run(name, func(t *testing.T) {
			simulated(t, func(t *testing.T, p *pool) {
				a := p.client(policy)
				z, links := p.LinkedClient(with(policy))
				links[p.master].Cut()
				p.overtake(a, "k", ringsUp, func() { remove(t, z, "k") })
				fetch(t.Context(), a, "k", gives("new")).is(t, "new", client.Origin)
			})
		})
	}
}

func TestACallerNeverJoinsALoadOlderThanAWriteItSaw(t *testing.T) {
	simulatedInEach(t, allDown, func(t *testing.T, p *pool, o outage) {
		p.cause(o)
		shared := client.Policy{Prefix: "shared:", Shared: true}
		a, z := p.client(shared), p.client(shared)
		if o == allDown {
			z = a // no other process's write can be seen
		}
		for _, key := range []string{"k", "shared:k"} {
			slow := slowly(gives(outdated))
			holder := slow.begin(t.Context(), t, a, key)
			_ = z.Delete(t.Context(), key) // a miss, or unavailable
			ctx, cancel := context.WithTimeout(t.Context(), 3*timeout)
			fetch(ctx, a, key, gives("new")).is(t, "new", client.Origin)
			cancel()
			slow.release()
			holder().is(t, outdated, client.Origin)
			if o != allDown {
				fetch(t.Context(), a, key, forbidden(t)).is(t, "new", o.answers())
			}
		}
	})
}

func TestCancellingTheFirstCallerStrandsNoOne(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c, slow := p.client(), slowly(gives("row"))
		ctx, cancel := context.WithCancel(t.Context())
		first := slow.begin(ctx, t, c, "k")
		others := crowd(t.Context(), 99, c, "k", slow.load)
		cancel()
		require.ErrorIs(t, first().err, context.Canceled) // while the load is still paused
		slow.release()
		for _, wait := range others {
			wait().is(t, "row", 0)
			clear(wait().Value) // each owns its bytes
		}
		assert.EqualValues(t, 1, slow.loads.Load())
	})
}

func TestAnAbandonedLoadEndsByItsOwnTimeout(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c, ended := p.client(client.Policy{LoadTimeout: 2 * timeout}), make(chan error, 1)
		slow := slowly(func(ctx context.Context) ([]byte, error) {
			<-ctx.Done()
			ended <- ctx.Err()
			return nil, ctx.Err()
		})
		slow.release()
		ctx, cancel := context.WithCancel(t.Context())
		first := slow.begin(ctx, t, c, "k")
		callers := append(crowd(ctx, 99, c, "k", slow.load), first)
		cancel()
		for _, wait := range callers {
			require.ErrorIs(t, wait().err, context.Canceled)
		}
		require.ErrorIs(t, <-ended, context.DeadlineExceeded)
		await(t, "the lease's release", func() bool { return len(p.copies("k", ringsUp)) == 0 })
		fetch(t.Context(), c, "k", gives("row")).is(t, "row", client.Origin)
	})
}

func TestALoaderThatIgnoresItsContextIsLeftBehind(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(client.Policy{LoadTimeout: 50 * time.Millisecond})
		stuck := func(context.Context) ([]byte, error) {
			<-t.Context().Done()
			return []byte(outdated), nil
		}
		require.ErrorIs(t, fetch(t.Context(), c, "k", stuck).err, context.DeadlineExceeded)
		assert.Empty(t, p.copies("k", ringsUp))
	})
}

func TestALoaderThatCrashesStrandsNoOne(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		for key, crash := range map[string]func(){"panic": func() { panic("a secret") }, "exit": runtime.Goexit} {
			slow := slowly(func(context.Context) ([]byte, error) { crash(); return nil, nil })
			first := slow.begin(t.Context(), t, a, key)
			near := crowd(t.Context(), 10, a, key, slow.load)
			slow.release()
			for _, wait := range append(near, first) {
				require.ErrorContains(t, wait().err, key)
				assert.NotContains(t, wait().err.Error(), "a secret")
			}
			assert.Empty(t, p.copies(key, ringsUp), "a lease was left behind")
			fetch(t.Context(), z, key, gives("row")).is(t, "row", client.Origin)
		}
	})
}

func TestCloseCancelsLoadsAndFreesTheirKeys(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client()
		holder := slowly(gives("never")).begin(t.Context(), t, c, "k")
		require.NoError(t, c.Close())
		require.ErrorIs(t, holder().err, client.ErrUnavailable)
		assert.Empty(t, p.copies("k", ringsUp))
		require.ErrorIs(t, fetch(t.Context(), c, "k", forbidden(t)).err, client.ErrUnavailable)
	})
}

func TestWithEveryTierDownOneCallerStillLoads(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c, slow := p.client(client.Policy{Waiters: client.ServeFallback, Fallback: fallback}), slowly(gives("row"))
		p.cause(allDown)
		holder := slow.begin(t.Context(), t, c, "k")
		for _, wait := range crowd(t.Context(), 100, c, "k", forbidden(t)) {
			wait().standsIn(t, "fallback", client.Default, client.ErrRebuilding)
		}
		slow.release()
		holder().is(t, "row", client.Origin)
		fetch(t.Context(), c, "k", gives("newer")).is(t, "newer", client.Origin)
	})
}

func TestAnOversizeValueIsServedAndNotCached(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	c, big := p.client(), strings.Repeat("x", 2<<20)
	got := fetch(t.Context(), c, "k", gives(big))
	require.NoError(t, got.err)
	assert.Len(t, got.Value, len(big))
	assert.Zero(t, len(p.copies("k", ringsUp))) //nolint:testifylint // Empty would print megabytes
	fetch(t.Context(), c, "k", gives("small")).is(t, "small", client.Origin)
	fetch(t.Context(), c, "k", forbidden(t)).is(t, "small", client.Master)
}

// The master's miss is final, so the backup's copy must not make Fetch wait for a fill.
func TestAFullMasterThatNeverEvictsStillLetsLoadsRun(t *testing.T) {
	t.Parallel()
	p := newPool(t, "-M", "-m", "2")
	c, master := p.client(), p.Plain(p.master)
	for _, key := range numbered("big:", 10) {
		_ = master.Set(&memcache.Item{Key: key, Value: make([]byte, 400<<10)})
	}
	var full error
	for _, key := range numbered("small:", 20_000) {
		if full = master.Set(&memcache.Item{Key: key, Value: make([]byte, 10)}); full != nil {
			break
		}
	}
	require.ErrorContains(t, full, "out of memory")
	require.NoError(t, p.Plain(p.backup).Set(&memcache.Item{Key: "k", Value: []byte("old")}))
	ctx, cancel := context.WithTimeout(t.Context(), 5*timeout)
	defer cancel()
	fetch(ctx, c, "k", gives("row")).is(t, "row", client.Origin)
}

func TestBadCallsNeverReachTheOrigin(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client(client.Policy{Prefix: "cold:", Cacheable: func(string) bool { return false }})
		for _, key := range []string{"", "a b", "cold:a\r\nb", strings.Repeat("k", 251)} {
			require.ErrorIs(t, fetch(t.Context(), c, key, forbidden(t)).err, memcache.ErrMalformedKey)
		}
		require.ErrorContains(t, fetch(t.Context(), c, "k", nil).err, "nil")
		_, err := c.Fetch(t.Context(), "k", -time.Second, forbidden(t))
		require.ErrorContains(t, err, "negative")

		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for _, key := range []string{"k", "cold:k"} {
			require.ErrorIs(t, fetch(ctx, c, key, forbidden(t)).err, context.Canceled)
		}
		fetch(t.Context(), c, "k", gives("row")).is(t, "row", client.Origin)
	})
}

// The race on delivery.send.
func TestASharedKeysFillLosesToADeleteThatIsSlowOnItsWayToRedis(t *testing.T) {
	for name, remove := range map[string]func(*client.Client) error{
		"Delete":      func(c *client.Client) error { return c.Delete(context.Background(), "k") },
		"DeleteMulti": func(c *client.Client) error { return c.DeleteMulti(context.Background(), []string{"k"}) },
		"expired item": func(c *client.Client) error {
			return c.SetMulti(context.Background(), []*memcache.Item{{Key: "k", Expiration: -1}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulated(t, func(t *testing.T, p *pool) {
				a, slow := p.client(client.Policy{Shared: true}), slowly(gives("old"))
				z, links := p.LinkedClient(with(client.Policy{Shared: true}))
				loading := slow.begin(t.Context(), t, a, "k")
				links[p.Redis].SetDelay(timeout / 4)
				time.AfterFunc(timeout/8, slow.release)
				_ = remove(z) // a miss or not, as the race goes
				loading().is(t, "old", client.Origin)
				assert.Empty(t, p.copies("k", ringsUp))
			})
		})
	}
}
