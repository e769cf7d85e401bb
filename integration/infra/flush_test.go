package infra

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

func TestItemsThatSurviveAFlushAreRemoved(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		args         []string
		flushesToLie int64
	}{
		"by a listing":      {nil, 99},
		"without CAS":       {[]string{"-C"}, 99},
		"by a second flush": {[]string{"-X"}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var flushes atomic.Int64
			r := rig.New(t, testcluster.Options{Masters: 1, MemcachedArgs: tc.args})
			c := r.Client(patient, masterAt(testcluster.ImitateMemcached(t, r.Master[0], func(words []string) (string, bool) {
				if words[0] == "flush_all" && flushes.Add(1) <= tc.flushesToLie {
					return "OK", false
				}
				return "", false
			})))
			keys := longKeys(250, 60)
			for _, key := range keys {
				set(t, c, key, "old")
			}
			require.NoError(t, c.Admin().Readmit(t.Context(), "master-0"))
			left, err := r.Plain(r.Master...).GetMulti(keys)
			require.NoError(t, err)
			assert.Empty(t, left)
		})
	}
}

// From 1.6.25, flush_all stops at the first old item in each LRU list, and leaves those behind it that were just read.
func TestFlushAllRemovesItemsThatWereJustRead(t *testing.T) {
	t.Parallel()
	r, all := rig.New(t, testcluster.Options{Masters: 1}), longKeys(2200, 60)
	c, plain, keys := r.Client(patient), r.Plain(r.Master...), all[2000:]
	read := func(keys []string, times int) {
		for range times {
			_, err := plain.GetMulti(keys)
			require.NoError(t, err)
		}
	}
	for _, key := range all {
		require.NoError(t, plain.Set(&memcache.Item{Key: key}))
	}
	read(keys, 3)               // these move to the warm list, and the others stay cold
	time.Sleep(4 * time.Second) // by the server's clock, they are now old
	read(keys[:50], 2)
	require.NoError(t, c.FlushAll(t.Context()))
	left, err := plain.GetMulti(keys)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestAProxyThatHangsUpOnAFlushStaysInUseThoughDialsAreSlow(t *testing.T) {
	t.Parallel()
	r := rings(t)
	proxy := testcluster.ImitateMemcached(t, r.Master[0], func(words []string) (string, bool) {
		return "", slices.Contains([]string{"stats", "mn", "flush_all"}, words[0])
	})
	c := r.Client(patient, masterAt(proxy), func(cfg *client.Config) { cfg.Dial = r.Dial }, slowDials(timeout/2, new(atomic.Int64)))
	awaitAllUp(t, c)
	set(t, c, "k", "v")
	require.ErrorContains(t, c.FlushAll(t.Context()), "does not allow flush_all")
	assert.Zero(t, node(c, "master-0").MissedWrites)
	requireValue(t, c, "k", "v", client.Master)
}

func TestAFlushThatAServerBehindAProxyMissesIsRepeated(t *testing.T) {
	t.Parallel()
	var failing atomic.Bool
	r := rings(t)
	c := r.Client(patient, masterAt(testcluster.ImitateMemcached(t, r.Master[0], func(words []string) (string, bool) {
		if words[0] != "flush_all" {
			reply, hangUp := testcluster.Mcrouter(words)
			return strings.Replace(reply, "--port", "--enable-flush-cmd --port", 1), hangUp
		}
		return map[bool]string{true: "SERVER_ERROR unavailable"}[failing.Load()], false
	})))
	set(t, c, "k", "old")
	failing.Store(true)
	require.ErrorIs(t, c.FlushAll(t.Context()), client.ErrOutcomeUnknown)
	time.Sleep(2 * timeout) // for a replay to try
	_, err := c.Get(t.Context(), "k")
	require.ErrorIs(t, err, memcache.ErrCacheMiss)

	failing.Store(false)
	awaitAllUp(t, c)
	_, err = r.Plain(r.Master...).Get("k")
	assert.ErrorIs(t, err, memcache.ErrCacheMiss)
}

func TestASecondFlushCoversEveryTierAtOnce(t *testing.T) {
	t.Parallel()
	r := rig.New(t, testcluster.Options{Masters: 1, Redis: true, MemcachedArgs: []string{"-X"}})
	var flushes atomic.Int64
	c := r.Client(patient, watchingWrites(func(request []byte) {
		if string(request) == "flush_all\r\n" && flushes.Add(1) == 1 {
			time.AfterFunc(timeout, func() { _ = r.PlainRedis().Set(t.Context(), "twinring:v:between", "v", 0).Err() })
		}
	}))
	require.NoError(t, c.FlushAll(t.Context()))
	assert.EqualValues(t, 2, flushes.Load())
	assert.Zero(t, r.PlainRedis().Exists(t.Context(), "twinring:v:between").Val())
}
