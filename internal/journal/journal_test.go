package journal

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/internal/testcluster"
)

const (
	summaryKey = "ns:j1:{ns}:summary"
	keysKey    = "ns:j1:{ns}:keys:master-0"
)

// pool opens one list in each of two processes' journals.
func pool(t *testing.T, limit int) (a, z *List, rdb *redis.Client) {
	t.Helper()
	return poolOn(t, testcluster.New(t, testcluster.Options{Redis: true}).Redis, limit)
}

func poolOn(t *testing.T, server *testcluster.Server, limit int) (a, z *List, rdb *redis.Client) {
	t.Helper()
	rdb = redis.NewClient(&redis.Options{Addr: server.Addr()})
	store := redistier.New(redistier.Config{Client: rdb, Namespace: "ns", Timeout: 5 * time.Second}, nil)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	open := func() *List {
		j := New(store, Limits{Entries: limit}, time.Second)
		t.Cleanup(j.Close)
		return j.Open("master-0", func() uint64 { return 0xab })
	}
	return open(), open(), rdb
}

func refresh(t *testing.T, l *List) {
	t.Helper()
	require.NoError(t, l.journal.Survey(t.Context(), func(*List) Interest { return All }))
}

func all(Entry) bool { return true }

func TestFormat1IsWritten(t *testing.T) {
	a, _, rdb := pool(t, 10)
	a.Record("missed", false).Wait()
	a.Record("unanswered", true).Wait()
	a.Record(Flush, false).Wait()
	a.journal.SetSeen(t.Context(), map[*List]uint64{a: 0xab})

	stored := rdb.ZRangeWithScores(t.Context(), keysKey, 0, -1).Val()
	require.Len(t, stored, 3)
	assert.Equal(t, []any{" flush", "missed", "unanswered"}, []any{stored[0].Member, stored[1].Member, stored[2].Member})
	assert.Negative(t, stored[0].Score)
	assert.Equal(t, []int64{0, 1}, []int64{int64(stored[1].Score) % 2, int64(stored[2].Score) % 2})
	assert.WithinDuration(t, time.Now(), time.UnixMicro(int64(stored[1].Score)/2), time.Minute)

	summary := rdb.HGetAll(t.Context(), summaryKey).Val()
	assert.Equal(t, "3", summary["count:master-0"])
	assert.Equal(t, "ab", summary["seen:master-0"])
	assert.Equal(t, []string{"352", "352"}, []string{summary["bytes:master-0"], summary["bytes"]})
	assert.ElementsMatch(t, []string{"born", "rev", "bytes", "count:master-0", "bytes:master-0", "seen:master-0"}, rdb.HKeys(t.Context(), summaryKey).Val())
}

func TestFormat1IsRead(t *testing.T) {
	_, z, rdb := pool(t, 10)
	rdb.Do(t.Context(), "hset", summaryKey, "born", "3600000000000000", "rev", "3600000000000006", "count:master-0", "3", "seen:master-0", "ff")
	rdb.Do(t.Context(), "zadd", keysKey, "3600000000000002", "missed", "3600000000000005", "unanswered", "-3600000000000006", " overflow ff")
	refresh(t, z)

	missed, _ := z.Lookup("missed")
	unanswered, _ := z.Lookup("unanswered")
	assert.Equal(t, []bool{false, true}, []bool{missed.Unanswered(), unanswered.Unanswered()})
	require.Len(t, z.PendingFlushes(), 1)
	incarnation, _ := z.PendingFlushes()[0].Overflow()
	assert.EqualValues(t, 0xff, incarnation)

	for _, e := range z.Pull(t.Context(), 10, all) {
		z.Clear(e)
	}
	assert.Zero(t, rdb.Exists(t.Context(), keysKey).Val())
}

func TestAnEntryRecordedAgainSurvivesItsReplay(t *testing.T) {
	a, z, _ := pool(t, 10)
	a.Record("k", false).Wait()
	pulled := z.Pull(t.Context(), 10, all)
	require.Len(t, pulled, 1)
	a.Record("k", false).Wait()
	z.Clear(pulled[0])
	assert.False(t, z.Clean("k"))

	z.Clear(z.Pull(t.Context(), 10, all)[0])
	assert.True(t, z.Clean("k"))
	assert.True(t, a.Bypasses("k"))
	refresh(t, a)
	assert.False(t, a.Bypasses("k"), "the writer forgets what another has repaired")
}

// Otherwise z's next write would clear the entry, while a's may yet land.
func TestAMissDoesNotHideAnothersUnansweredWrite(t *testing.T) {
	a, z, _ := pool(t, 10)
	a.Record("k", true).Wait()
	z.Record("k", false).Wait()
	e, _ := z.Lookup("k")
	assert.True(t, e.Unanswered())
}

func TestWhatRedisLosesIsSharedAgain(t *testing.T) {
	for _, lost := range [][]string{{keysKey}, {summaryKey}, {keysKey, summaryKey}} {
		a, z, rdb := pool(t, 10)
		a.Record("k", false).Wait()
		rdb.Del(t.Context(), lost...)
		refresh(t, a)
		assert.True(t, a.Bypasses("k"), lost)
		a.Share(t.Context())
		refresh(t, z)
		assert.True(t, z.Bypasses("k"), lost)
	}
}

func TestAnEntryOnItsWayIsNotSharedAgain(t *testing.T) {
	server := testcluster.New(t, testcluster.Options{Redis: true}).Redis
	master, _, rdb := poolOn(t, server, 10)
	backup := master.journal.Open("backup-0", func() uint64 { return 0xcd })
	master.journal.blocked.Note()
	master.journal.RecordAll("k", []Miss{{List: master}, {List: backup}})
	require.Zero(t, rdb.Exists(t.Context(), keysKey).Val())
	master.journal.blocked.NoteAt(time.Time{})

	require.NoError(t, server.Freeze())
	var passes sync.WaitGroup
	passes.Go(func() { master.Share(t.Context()) })
	require.Eventually(t, func() bool { return len(backup.Own(1, all)) == 0 }, 2*time.Second, time.Millisecond, "it goes with the master's")
	backup.Share(t.Context()) // which would wait for Redis, if it sent anything
	assert.True(t, backup.AwaitsSharing())
	require.NoError(t, server.Thaw())
	passes.Wait()

	assert.True(t, master.journal.Reachable())
	assert.Equal(t, []int{0, 0}, []int{master.Unshared(), backup.Unshared()})
	assert.False(t, backup.AwaitsSharing())
}

func TestPastTheLimitEveryKeyIsHeld(t *testing.T) {
	a, z, rdb := pool(t, 10)
	for i := range 11 {
		a.Record(strconv.Itoa(i), false).Wait()
	}
	refresh(t, z)
	assert.True(t, a.Bypasses("any"))
	assert.True(t, z.Bypasses("any"))
	assert.EqualValues(t, 1, a.Overflows())
	assert.Equal(t, []string{" overflow ab", "10"}, rdb.ZRange(t.Context(), keysKey, 0, -1).Val())
}

func TestALongBacklogHoldsEveryKeyWithoutBeingCopied(t *testing.T) {
	a, z, _ := pool(t, 2*maxListed)
	var requests []*Request
	for i := range maxListed + 1 {
		requests = append(requests, a.Record(strconv.Itoa(i), false))
	}
	for _, r := range requests {
		r.Wait()
	}
	refresh(t, z)
	assert.True(t, z.Bypasses("any"))
	assert.True(t, z.Clean("any"), "asking Redis is exact")
	assert.Zero(t, z.size.Load())
	assert.Len(t, z.Pull(t.Context(), 2*maxListed, all), maxListed+1)
}

func TestAFullRedisStillTakesEntries(t *testing.T) {
	a, z, rdb := pool(t, 10)
	require.NoError(t, rdb.ConfigSet(t.Context(), "maxmemory", "1").Err())
	a.Record("k", false).Wait()
	assert.False(t, z.Clean("k"))
	assert.True(t, z.Lock(time.Minute))
	assert.False(t, a.Lock(time.Minute))
	z.Lock(0)
	assert.True(t, a.Lock(time.Minute))
}

// A snapshot keeps the summary's birth, so only the run of Redis tells that entries are gone.
func TestEntriesAreSharedAgainWithARedisThatWentBackInTime(t *testing.T) {
	server := testcluster.New(t, testcluster.Options{Redis: true}).Redis
	a, z, rdb := poolOn(t, server, 10)
	a.Record("before", false).Wait()
	summary, keys := rdb.Dump(t.Context(), summaryKey).Val(), rdb.Dump(t.Context(), keysKey).Val()
	a.Record("after", false).Wait()

	require.NoError(t, server.Restart())
	require.NoError(t, rdb.Restore(t.Context(), summaryKey, 0, summary).Err())
	require.NoError(t, rdb.Restore(t.Context(), keysKey, 0, keys).Err())
	refresh(t, a)
	a.Share(t.Context())
	assert.False(t, z.Clean("after"))
}

func TestTheListsTogetherKeepToABoundInBytes(t *testing.T) {
	a, z, rdb := pool(t, 1000)
	a.journal.limits.Bytes, z.journal.limits.Bytes = 50_000, 50_000
	short, other := a.journal.Open("backup-0", a.incarnation), z.journal.Open("master-1", a.incarnation)
	for i := range 300 { // each process has under 50,000 bytes, and Redis would have more
		a.Record(strconv.Itoa(i), false).Wait()
	}
	for i := range 150 {
		other.Record(strconv.Itoa(i), false).Wait()
	}
	short.Record("k", false).Wait()
	refresh(t, a)
	refresh(t, z)
	assert.Len(t, a.PendingFlushes(), 1, "it is the largest")
	assert.Empty(t, append(other.PendingFlushes(), short.PendingFlushes()...))
	bytes, _ := rdb.HGet(t.Context(), summaryKey, "bytes").Int()
	assert.InDelta(t, 17_000, bytes, 1000)

	alone := New(nil, Limits{Entries: 1000, Bytes: 50_000}, time.Second).Open("master-0", a.incarnation)
	for i := range 500 {
		alone.Record(strconv.Itoa(i), false).Wait()
	}
	assert.EqualValues(t, 1, alone.Overflows())
}

// They clear entries without raising rev, or counting bytes.
func TestARepairByTheFirstReleaseIsNoticed(t *testing.T) {
	a, z, rdb := pool(t, 1000)
	a.journal.limits.Bytes = 50_000
	for i := range 400 {
		a.Record(strconv.Itoa(i), false).Wait()
	}
	refresh(t, z)
	rdb.Del(t.Context(), keysKey)
	rdb.HDel(t.Context(), summaryKey, "count:master-0")
	z.journal.summary.Load().compared = time.Time{}
	refresh(t, z)
	assert.Zero(t, z.Depth())

	refresh(t, a)
	other := a.journal.Open("master-1", a.incarnation)
	for i := range 400 {
		other.Record(strconv.Itoa(i), false).Wait()
	}
	assert.Zero(t, rdb.ZCount(t.Context(), "ns:j1:{ns}:keys:master-1", "-inf", "0").Val(), "bytes that are gone made it overflow")
}

func TestAPullFetchesNoEntryAgainWhileNoneIsWanted(t *testing.T) {
	a, z, _ := pool(t, 1000)
	for i := range 500 {
		a.Record(strconv.Itoa(i), false).Wait()
	}
	ready := func(e Entry) bool { return e.Key == "ready" }
	refresh(t, z)
	require.Empty(t, z.Pull(t.Context(), 10, ready))
	assert.False(t, z.MayPull(ready))

	a.Record("ready", false).Wait()
	require.NoError(t, z.journal.Survey(t.Context(), func(*List) Interest { return Size }))
	before := z.journal.Traffic()
	assert.True(t, z.MayPull(ready))
	assert.Len(t, z.Pull(t.Context(), 10, ready), 1)
	assert.Less(t, z.journal.Traffic()-before, int64(2000))
}

func TestAnEntryThatAClearLeftInRedisIsLearntAgain(t *testing.T) {
	a, z, _ := pool(t, 10)
	a.Record("k", true).Wait()
	before, _ := a.Lookup("k")
	z.Record("k", false).Wait()
	a.Returned()
	a.Share(t.Context())
	refresh(t, a)
	a.Clear(before)
	refresh(t, a)
	assert.True(t, a.Bypasses("k"))
}
