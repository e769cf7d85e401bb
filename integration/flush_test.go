package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

func TestFlushAllEmptiesBothRingsAndOnlyItsOwnNamespace(t *testing.T) {
	p := start(t, testcluster.Standard())
	c, keys, ctx := p.client(), names(1500), t.Context()
	foreign := []string{"unrelated", "twinring2:v:k0", "twinring:other:v:k0"}
	for _, key := range foreign {
		require.NoError(t, p.rdb.Set(ctx, key, "v", 0).Err())
	}
	for _, flush := range []func() error{c.Memcache().FlushAll, c.Memcache().DeleteAll} {
		c.setAll(keys, "v")
		require.NoError(t, flush())
		for _, s := range p.Servers()[:4] {
			items, err := p.Plain(s).GetMulti(keys)
			require.NoError(t, err)
			assert.Empty(t, items)
		}
		assert.Empty(t, p.rdb.Keys(ctx, recordPrefix+"*").Val())
		assert.EqualValues(t, len(foreign), p.rdb.Exists(ctx, foreign...).Val())
	}
}

func TestAServerThatMissedFlushAllIsEmptiedBeforeItIsRead(t *testing.T) {
	eachTier(t, func(t *testing.T, name string) {
		p := single(t)
		a, s := p.linked(), p.named(name)
		a.set("before", "v")
		a.awaitCalm()
		a.lose(s, name)
		require.ErrorIs(t, a.FlushAll(t.Context()), client.ErrOutcomeUnknown)
		a.set("after", "v")
		require.Equal(t, "v", p.holds(s, "before"))

		reader := a
		if s == p.Redis {
			a.heal(s)
		} else {
			require.NoError(t, a.Close())
			reader = p.client()
		}
		reader.readsOnly("before", miss)
		assert.Equal(t, miss, p.holds(s, "before"))
		assert.Equal(t, "v", reader.value("after"))
	})
}

func TestARefusedFlushAllDoesNotTakeTheRingsOut(t *testing.T) {
	p := start(t, testcluster.Options{Masters: 1, Backups: 1, Redis: true, MemcachedArgs: []string{"-F"}})
	c := p.client()
	require.Error(t, c.FlushAll(t.Context()))
	c.awaitCalm()
	c.set("k", "v")
	assert.Equal(t, "v from master", c.read("k"))
}
