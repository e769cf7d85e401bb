package clienttest_test

import (
	"context"
	"fmt"
	"os/exec"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/clienttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// onBothClocks runs test in real time, and then in a bubble.
func onBothClocks(t *testing.T, test func(t *testing.T)) {
	t.Run("real time", func(t *testing.T) { t.Parallel(); test(t) })
	t.Run("synctest", func(t *testing.T) { t.Parallel(); synctest.Test(t, test) })
}

func read(t *testing.T, c *client.Client, key string) string {
	r, err := c.Get(t.Context(), key)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%s from %s", r.Value, r.Source)
}

func set(t *testing.T, c *client.Client, value string) {
	t.Helper()
	require.NoError(t, c.Set(t.Context(), &memcache.Item{Key: "k", Value: []byte(value), Expiration: 60}))
}

func TestNodesCanBeKilledFrozenAndRestarted(t *testing.T) {
	t.Parallel()
	onBothClocks(t, func(t *testing.T) {
		c, pool := clienttest.New(t)
		set(t, c, "old")
		homes := pool.Homes(c, "k")
		require.Len(t, homes, 3)

		homes[0].Freeze()
		assert.Equal(t, "old from backup", read(t, c, "k"))
		set(t, c, "new")
		pool.Backup.Kill()
		assert.Equal(t, "new from redis", read(t, c, "k"))

		homes[0].Restart()
		pool.Backup.Restart()
		require.NoError(t, c.Admin().Wait(t.Context(), nil))
		assert.Equal(t, "new from master", read(t, c, "k"))
	})
}

func TestTimePassesAtOnceInABubble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, pool := clienttest.New(t)
		set(t, c, "v")
		pool.Homes(c, "k")[0].SetDelay(50 * time.Millisecond)
		began := time.Now()
		assert.Equal(t, "v from master", read(t, c, "k"))
		assert.InDelta(t, 50*time.Millisecond, time.Since(began), float64(time.Millisecond))

		time.Sleep(time.Minute + time.Second)
		_, err := c.Memcache().Get("k")
		assert.ErrorIs(t, err, memcache.ErrCacheMiss)
	})
}

// A goroutine that outlives its bubble ends the user's whole test run.
func TestATestMayEndAtAnyMomentOfAnyFault(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(clienttest.Ring){"kill": clienttest.Ring.Kill, "freeze": clienttest.Ring.Freeze, "restart": clienttest.Ring.Restart} {
		for _, after := range []time.Duration{0, time.Millisecond, 250 * time.Millisecond, 3 * time.Second} {
			for tiers := 1; tiers < 8; tiers++ {
				t.Run(fmt.Sprintf("%s %03b %v", name, tiers, after), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						c, pool := clienttest.New(t, func(cfg *client.Config) { cfg.Policies = []client.Policy{{LocalTTL: time.Second}} })
						set(t, c, "v")
						_, err := c.Memcache().Get("k")
						require.NoError(t, err)
						for i, ring := range []clienttest.Ring{pool.Master, pool.Backup, {pool.Redis}} {
							if tiers>>i&1 == 1 {
								fault(ring)
							}
						}
						ctx, cancel := context.WithTimeout(t.Context(), after)
						defer cancel()
						_ = c.Delete(ctx, "k") // it may still be on its way
						<-ctx.Done()
					})
				})
			}
		}
	}
}

func TestClientsShareThePoolAndEveryPolicyWorks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		t.Setenv("TWINRING_MASTER", "cache.invalid:11211")
		t.Setenv("TWINRING_TLS", "on")
		t.Setenv("TWINRING_MEMBERSHIP", "shared")
		t.Setenv("TWINRING_POLICY_USERS", "prefix=user: filter_capacity=1000 shared")
		production, err := client.ConfigFromEnv()
		require.NoError(t, err)
		asInProduction := func(cfg *client.Config) { *cfg = production }
		a, pool := clienttest.New(t, asInProduction)
		z, err := pool.Client(asInProduction)
		require.NoError(t, err)

		require.NoError(t, a.Filter("user:").Rebuild(t.Context(), func(yield func(string, error) bool) { yield("user:7", nil) }))
		load := func(context.Context) ([]byte, error) { return []byte("row"), nil }
		_, err = z.Fetch(t.Context(), "user:nobody", time.Hour, load)
		require.ErrorIs(t, err, client.ErrNotFound)
		_, err = z.Fetch(t.Context(), "user:7", time.Hour, load)
		require.NoError(t, err)
		assert.Equal(t, "row from master", read(t, a, "user:7"))
	})
}

func TestBadSettingsAndAClosedPoolAreErrors(t *testing.T) {
	pool := clienttest.NewPool()
	_, err := pool.Client(func(cfg *client.Config) { cfg.Timeout = -1 })
	require.ErrorContains(t, err, "TIMEOUT")
	require.NoError(t, pool.Close())
	_, err = pool.Client()
	assert.ErrorContains(t, err, "closed")
}

func TestAProgramLinksOnlyWhatItImports(t *testing.T) {
	t.Parallel()
	imports, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../client").Output()
	require.NoError(t, err)
	assert.Contains(t, string(imports), "gomemcache")
	assert.NotRegexp(t, `(?m)prometheus|opentelemetry|gopher-lua|internal/fake|simnet|^testing$`, string(imports))
}
