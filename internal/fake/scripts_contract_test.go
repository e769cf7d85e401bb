package fake_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/fake"
	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/internal/testcluster"
)

// A user drives the project's own scripts against one Redis.
type user struct {
	t     *testing.T
	rdb   *redis.Client
	store *redistier.Store
	rng   *rand.Rand
}

// newUsers returns two that make the same choices, on a real and on a fake Redis.
func newUsers(t *testing.T) (onReal, onFake *user) {
	addr := testcluster.New(t, testcluster.Options{Redis: true}).Redis.Addr()
	open := func(opts *redis.Options) *user {
		rdb := redis.NewClient(opts)
		store := redistier.New(redistier.Config{Client: rdb, Namespace: "ns", Timeout: 10 * time.Second}, nil)
		t.Cleanup(func() { assert.NoError(t, store.Close()) })
		return &user{t, rdb, store, rand.New(rand.NewPCG(1, 0))}
	}
	return open(&redis.Options{Addr: addr}), open(&redis.Options{Addr: addr, Dialer: dialer(fake.NewRedis())})
}

// changeRecord makes one random call, and describes its result and the key after it.
func (u *user) changeRecord(now time.Time) string {
	ctx, key, id := u.t.Context(), pick(u.rng, "a", "b"), pick[uint64](u.rng, 1, 1<<63+200)
	r := &redistier.Record{
		Value: []byte(pick(u.rng, "", "v", "\x00\xff\r\n")), Flags: u.rng.Uint32(), Strict: u.rng.IntN(3) == 0,
		Written: now.Add(time.Duration(u.rng.IntN(1000))), Expires: pick(u.rng, time.Time{}, now.Add(2*time.Hour)),
	}
	keep := redistier.Terms{Keep: 5 * time.Hour}
	var result string
	switch u.rng.IntN(9) {
	case 0:
		result = fmt.Sprint("put ", u.store.Put(key, r, keep))
	case 1:
		result = fmt.Sprint("amend ", u.store.Amend(key, r, keep))
	case 2:
		stamp := pick(u.rng, u.store.Get(ctx, nil, key)[0].Stamp, "another stamp")
		result = fmt.Sprint("touch ", u.store.Touch(key, now.Add(3*time.Hour), keep), u.store.TouchIf(key, stamp, now.Add(6*time.Hour), keep))
	case 3:
		old, err := u.store.Delete(key, nil)
		result = fmt.Sprint("delete ", old, err)
	case 4:
		copies := u.store.Get(ctx, nil, key)
		require.NoError(u.t, copies[0].Err)
		result = fmt.Sprint("swap ", u.store.Swap(key, pick(u.rng, copies[0].Stamp, ""), pick(u.rng, r, nil), keep))
	case 5:
		result = fmt.Sprint("fill ", u.store.Fill(key, id, r, keep))
	case 6:
		require.NoError(u.t, u.store.Release(key, id))
	default:
		holder, err := u.store.Lease(key, id, 4*time.Hour, pick(u.rng, redistier.IfFree, redistier.Always, redistier.IfOurs))
		result = fmt.Sprint("lease ", holder, err)
	}
	stored := []byte(u.rdb.Get(ctx, "ns:v:"+key).Val())
	if len(stored) >= 38 {
		clear(stored[30:38]) // the lease's deadline, by the server's clock
	}
	return fmt.Sprintf("%s: %q for %v", result, stored, u.rdb.PTTL(ctx, "ns:v:"+key).Val().Round(time.Hour))
}

func TestRecordScripts(t *testing.T) {
	onReal, onFake := newUsers(t)
	now := time.Now()
	for step := range 1000 {
		require.Equal(t, onReal.changeRecord(now), onFake.changeRecord(now), "step %d", step)
	}
	for _, u := range []*user{onReal, onFake} {
		// Enough keys for several pages, which are deleted while the scan goes on.
		pipe := u.rdb.Pipeline()
		for i := range 1200 {
			pipe.Set(t.Context(), fmt.Sprint("ns:v:", i), "v", 0)
		}
		pipe.Set(t.Context(), "other", "v", 0)
		_, err := pipe.Exec(t.Context())
		require.NoError(t, err)
		require.NoError(t, u.store.Flush(t.Context()))
		assert.Equal(t, []string{"other"}, u.rdb.Keys(t.Context(), "*").Val())
	}
}

// runJournal makes random calls in two processes, and describes Redis after each.
// Versions follow the clock, so only their order, sign and parity are described.
func (u *user) runJournal(steps int) (history []string) {
	const prefix = "ns:j1:{ns}:"
	ctx, journals, books := u.t.Context(), [2]*journal.Journal{}, [2]*journal.List{}
	for i := range journals {
		journals[i] = journal.New(u.store, journal.Limits{Entries: 5, Bytes: 500}, time.Second)
		defer journals[i].Close()
		books[i] = journals[i].Open("master-0", func() uint64 { return 0xab })
	}
	for range steps {
		process, key := u.rng.IntN(2), pick(u.rng, "a", "b", "c", "d", "e", "f", journal.Flush)
		b := books[process]
		var state strings.Builder
		switch action := u.rng.IntN(20); {
		case action < 7:
			b.Record(key, action%2 == 0).Wait()
		case action < 14:
			b.Ask(key).Wait()
			if e, ok := b.Lookup(key); ok {
				b.Clear(e)
			}
		case action < 16:
			require.NoError(u.t, journals[process].Survey(ctx, func(*journal.List) journal.Interest { return journal.All }))
		case action < 17:
			fmt.Fprint(&state, len(b.Pull(ctx, 100, func(journal.Entry) bool { return true })))
		case action < 19:
			fmt.Fprint(&state, b.Lock(pick(u.rng, 0, time.Hour)))
		default:
			u.rdb.Del(ctx, prefix+"keys:master-0") // as an eviction would
		}
		for _, z := range u.rdb.ZRangeWithScores(ctx, prefix+"keys:master-0", 0, -1).Val() {
			fmt.Fprint(&state, " ", z.Member, z.Score < 0, int64(z.Score)%2)
		}
		summary := u.rdb.HGetAll(ctx, prefix+"summary").Val()
		fmt.Fprint(&state, slices.Sorted(maps.Keys(summary)), summary["count:master-0"], summary["bytes"], b.Depth(), b.Has(key))
		require.NoError(u.t, u.store.Status().Err)
		history = append(history, state.String())
	}
	return history
}

func TestJournalScripts(t *testing.T) {
	onReal, onFake := newUsers(t)
	want, got := onReal.runJournal(1000), onFake.runJournal(1000)
	for step := range want {
		require.Equal(t, want[step], got[step], "step %d", step)
	}
}
