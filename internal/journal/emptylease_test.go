package journal

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const emptyLeaseKey = "ns:j1:{ns}:empty1"

func TestTheLeaseOfVersion1(t *testing.T) {
	a, z, rdb := pool(t, 10)
	refresh(t, a)
	began, life := time.Now(), LeaseLife(a.journal.store.Timeout())
	a.journal.renewLease()
	require.True(t, a.journal.HoldsLease())
	value, err := rdb.Get(t.Context(), emptyLeaseKey).Result()
	require.NoError(t, err)
	assert.Empty(t, value)
	assert.InDelta(t, life, rdb.PTTL(t.Context(), emptyLeaseKey).Val(), float64(life/2))

	z.journal.lag = time.Minute // which bounds the wait
	z.Record("k", false).Wait()
	z.AwaitLeases("another")
	assert.Less(t, time.Since(began), life)
	z.AwaitLeases("k")
	assert.False(t, a.journal.HoldsLease())
}

func TestNoLeaseIsGrantedOnceThereIsAnEntry(t *testing.T) {
	a, z, rdb := pool(t, 10)
	refresh(t, a)
	z.Record("k", false).Wait()
	a.journal.renewLease() // by a summary that is out of date
	refresh(t, a)
	a.journal.renewLease()
	assert.False(t, a.journal.HoldsLease())
	assert.Zero(t, rdb.Exists(t.Context(), emptyLeaseKey).Val())

	e, _ := z.Lookup("k")
	z.Clear(e)
	refresh(t, a)
	require.NoError(t, rdb.ConfigSet(t.Context(), "maxmemory", "1").Err())
	a.journal.renewLease()
	assert.True(t, a.journal.HoldsLease(), "a full Redis grants one too")
}
