package redistier

import (
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/testcluster"
)

func liveStore(t *testing.T) (*Store, *redis.Client) {
	t.Helper()
	rdb := redis.NewClient(&redis.Options{Addr: testcluster.New(t, testcluster.Options{Redis: true}).Redis.Addr()})
	s := New(Config{Client: rdb, Namespace: "ns", Timeout: 5 * time.Second}, nil)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s, rdb
}

func copyIn(t *testing.T, s *Store, key string) Copy {
	t.Helper()
	copies := s.Get(t.Context(), nil, key)
	require.NoError(t, copies[0].Err)
	return copies[0]
}

func record(value string) *Record { return &Record{Value: []byte(value), Written: time.Now()} }

func TestALeaseLivesInTheHeaderAndLosesToAnyWrite(t *testing.T) {
	s, rdb := liveStore(t)
	lease := func(id uint64, grab Grab) uint64 {
		holder, err := s.Lease("k", id, time.Minute, grab)
		require.NoError(t, err)
		return holder
	}
	assert.EqualValues(t, 7, lease(7, IfFree))
	assert.Equal(t, "\x00\x00\x00\x00\x00\x00\x00\x07", rdb.GetRange(t.Context(), "ns:v:k", 22, 29).Val())
	assert.Nil(t, copyIn(t, s, "k").Record)
	assert.EqualValues(t, 7, lease(8, IfFree))
	assert.Zero(t, lease(8, IfOurs))

	require.NoError(t, s.Put("k", record("new"), Terms{Keep: time.Hour}))
	require.ErrorIs(t, s.Fill("k", 7, record("old"), Terms{Keep: time.Hour}), memcache.ErrCASConflict)

	assert.EqualValues(t, 8, lease(8, IfFree))
	assert.EqualValues(t, 9, lease(9, Always))
	require.NoError(t, s.Release("k", 9))
	assert.Equal(t, "new", string(copyIn(t, s, "k").Record.Value))
	assert.EqualValues(t, 8, lease(8, IfFree))
	require.NoError(t, s.Fill("k", 8, record("loaded"), Terms{Keep: time.Hour}))
	assert.Equal(t, "loaded", string(copyIn(t, s, "k").Record.Value))
}

func TestSwapLosesToALaterWrite(t *testing.T) {
	s, _ := liveStore(t)
	require.NoError(t, s.Swap("k", "", record("a"), Terms{Keep: time.Hour}))
	require.ErrorIs(t, s.Swap("k", "", record("b"), Terms{Keep: time.Hour}), memcache.ErrCASConflict)
	before := copyIn(t, s, "k")
	require.NoError(t, s.Put("k", record("a"), Terms{Keep: time.Hour}))
	require.ErrorIs(t, s.Swap("k", before.Stamp, nil, Terms{Keep: time.Hour}), memcache.ErrCASConflict)
	before = copyIn(t, s, "k")
	require.NoError(t, s.Touch("k", time.Now().Add(time.Minute), Terms{Keep: time.Hour}))
	require.NoError(t, s.Swap("k", before.Stamp, nil, Terms{Keep: time.Hour}), "a touch must not shield an old value from its repair")
	assert.Zero(t, copyIn(t, s, "k"))
}

func TestTouchIfKeepsTheStampAndLosesToALaterWrite(t *testing.T) {
	s, _ := liveStore(t)
	later, terms := time.Now().Add(time.Minute), Terms{Keep: time.Hour}
	require.NoError(t, s.Put("k", record("a"), terms))
	before := copyIn(t, s, "k")
	require.NoError(t, s.TouchIf("k", before.Stamp, later, terms))
	assert.Equal(t, before.Stamp, copyIn(t, s, "k").Stamp)
	assert.WithinDuration(t, later, copyIn(t, s, "k").Record.Expires, time.Millisecond)

	require.NoError(t, s.Put("k", record("b"), terms))
	require.ErrorIs(t, s.TouchIf("k", before.Stamp, later, terms), memcache.ErrCASConflict)
	assert.Zero(t, copyIn(t, s, "k").Record.Expires)
}

func TestARenewedLockStaysStrict(t *testing.T) {
	s, rdb := liveStore(t)
	lock := record("owner")
	lock.Strict, lock.Expires = true, time.Now().Add(time.Second)
	require.NoError(t, s.Put("k", lock, Terms{Keep: time.Hour}))

	renewed := record("owner again")
	renewed.Expires = time.Now().Add(time.Minute)
	require.NoError(t, s.Amend("k", renewed, Terms{Keep: time.Hour}))
	later := time.Now().Add(2 * time.Minute)
	require.NoError(t, s.Touch("k", later, Terms{Keep: time.Hour}))

	got := copyIn(t, s, "k").Record
	assert.True(t, got.Strict)
	assert.Equal(t, "owner again", string(got.Value))
	assert.Equal(t, later.UnixMilli(), got.Expires.UnixMilli())
	assert.InDelta(t, 120, rdb.PTTL(t.Context(), "ns:v:k").Val().Seconds(), 20)

	require.NoError(t, s.Touch("absent", later, Terms{Keep: time.Hour}))
	assert.Zero(t, copyIn(t, s, "absent"))
}
