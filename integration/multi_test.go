package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
)

func itemsOf(keys []string, value string) (items []*memcache.Item) {
	for _, key := range keys {
		items = append(items, item(key, value, 0))
	}
	return items
}

func TestABatchIsOneRequestToEachNodeAndStoresWhatASetWould(t *testing.T) {
	p, tp := single(t), newTap(t)
	c, keys := p.client(tp.install), names(100)
	items := itemsOf(keys, "v")
	items[0].Flags, items[0].Expiration = 1<<32-1, 600
	require.NoError(t, c.SetMulti(t.Context(), items))
	require.NoError(t, c.Set(t.Context(), &memcache.Item{Key: "single", Value: []byte("v"), Flags: 1<<32 - 1, Expiration: 600}))
	for _, s := range []*server{p.M, p.B, p.Redis} {
		held := p.inspect(s, keys[0], "single", keys[99])
		assert.Equal(t, []string{"v", "v", "v"}, []string{held[0].value, held[1].value, held[2].value})
		assert.Equal(t, held[1].flags, held[0].flags)
		assert.InDelta(t, held[1].ttl, held[0].ttl, 2)
	}
	require.NoError(t, c.DeleteMulti(t.Context(), keys))
	require.NoError(t, c.DeleteMulti(t.Context(), []string{"never-set"}))
	assert.Equal(t, []string{miss, miss, miss}, p.copies(keys[50]))
	for _, s := range []*server{p.M, p.B} {
		assert.Equal(t, []int{2, 2}, []int{tp.sent(s, "ms"), tp.sent(s, "delete")})
	}
	stats := c.Stats()
	assert.EqualValues(t, 202, stats.Policies["default"].Writes)
	assert.Equal(t, []uint64{1, 2}, []uint64{stats.Latency["set_multi"].Count, stats.Latency["delete_multi"].Count})
}

func TestABatchsErrorSaysWhichKeysFailed(t *testing.T) {
	p := single(t)
	c := p.client()
	c.setAll([]string{"large", "borderline", "expired"}, "old")
	err := c.SetMulti(t.Context(), []*memcache.Item{
		item("twice", "first", 0), item("bad key\r\n", "v", 0), item("", "v", 0), item("twice", "last", 0), item("expired", "v", -1),
		item("large", strings.Repeat("v", 1<<20), 0), item("borderline", strings.Repeat("v", 1<<20-62), 0),
	})
	var failure *client.MultiError
	require.ErrorAs(t, err, &failure)
	assert.Len(t, failure.Failed, 4)
	assert.Equal(t, memcache.ErrMalformedKey, failure.Failed["bad key\r\n"])
	assert.ErrorIs(t, failure.Failed["borderline"], client.ErrTooLarge)
	assert.ErrorIs(t, err, client.ErrTooLarge)
	assert.EqualError(t, err, `key "" and 3 more: `+memcache.ErrMalformedKey.Error())
	assert.Equal(t, []string{"last", "last", "last"}, p.copies("twice"))
	for _, key := range []string{"large", "borderline", "expired"} {
		assert.Equal(t, []string{miss, miss, miss}, p.copies(key), key)
	}

	assert.EqualError(t, c.SetMulti(t.Context(), []*memcache.Item{item("twice", "again", 0), nil}), "twinring: item 1 is nil")
	assert.Equal(t, "last", c.value("twice"))
	assert.NoError(t, c.SetMulti(t.Context(), nil))
	assert.NoError(t, c.DeleteMulti(t.Context(), nil))

	require.NoError(t, c.Close())
	require.ErrorAs(t, c.DeleteMulti(t.Context(), []string{"twice"}), &failure)
	assert.ErrorIs(t, failure.Failed["twice"], client.ErrUnavailable)
}

func TestATierThatMissedABatchNeverServesThePast(t *testing.T) {
	eachTier(t, func(t *testing.T, name string) {
		p := single(t)
		c, keys := p.client(), names(40)
		require.NoError(t, c.SetMulti(t.Context(), itemsOf(keys, "old")))
		p.freeze(p.named(name))
		require.NoError(t, c.SetMulti(t.Context(), itemsOf(keys[:20], "new")))
		require.NoError(t, c.DeleteMulti(t.Context(), keys[20:]))
		p.thaw(p.named(name))
		assert.Equal(t, map[string]int{"new": 20, miss: 20}, c.tally(keys, (*caller).value))
		c.awaitCalm()
		for i, key := range keys {
			assert.Equal(t, slices.Repeat([]string{map[bool]string{true: "new", false: miss}[i < 20]}, 3), p.copies(key))
		}
	})
}

func TestAFullRedisFailsNoBatchAndKeepsNoOldCopy(t *testing.T) {
	p := single(t)
	c, keys := p.client(), names(3)
	c.setAll(keys, "old")
	require.NoError(t, p.rdb.ConfigSet(t.Context(), "maxmemory", "1").Err())
	defer p.rdb.ConfigSet(t.Context(), "maxmemory", "0")
	require.NoError(t, c.SetMulti(t.Context(), itemsOf(keys, "new")))
	for _, key := range keys {
		assert.Equal(t, []string{"new", "new", miss}, p.copies(key))
	}
}

func TestABatchDropsItsKeysFromTheLocalTier(t *testing.T) {
	p := single(t)
	c := p.client(func(cfg *client.Config) { cfg.Policies = []client.Policy{{LocalTTL: 100 * bound}} })
	c.set("k", "old")
	c.read("k")
	require.Equal(t, "old from local", c.read("k"))
	require.NoError(t, c.SetMulti(t.Context(), itemsOf([]string{"k"}, "new")))
	assert.Equal(t, "new from master", c.read("k"))
}

func TestSettlingMovesNoValueAndCountsAsNoUse(t *testing.T) {
	p := single(t)
	c, value := p.client(), strings.Repeat("v", 200_000)
	before := p.stats(p.M)["bytes_written"]
	c.set("k", value)
	require.NoError(t, c.Close())
	assert.Less(t, p.stats(p.M)["bytes_written"]-before, len(value)/2)
	assert.Contains(t, p.raw(p.M, "mg k h\r\n"), "h0")
}
