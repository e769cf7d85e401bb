package stock_test

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/testcluster"
	"github.com/twinring/twinring/stock"
)

const (
	item    = "phone"
	itemKey = "stock:phone"

	patience = 20 * time.Second
)

func startRedis(t testing.TB) (*testcluster.Server, *redis.Client) {
	t.Helper()
	server := testcluster.New(t, testcluster.Options{Redis: true}).Redis
	return server, connect(t, &redis.Options{Addr: server.Addr()})
}

func connect(t testing.TB, opts *redis.Options) *redis.Client {
	rdb := redis.NewClient(opts)
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func startSale(t testing.TB, rdb redis.UniversalClient, units int, opts ...stock.Option) *stock.Store {
	t.Helper()
	s := stock.New(rdb, opts...)
	require.NoError(t, s.Init(t.Context(), item, units))
	return s
}

func newSale(t *testing.T, units int) *stock.Store {
	t.Helper()
	_, rdb := startRedis(t)
	return startSale(t, rdb, units)
}

func assertRemaining(t *testing.T, s *stock.Store, want int) {
	t.Helper()
	n, err := s.Remaining(t.Context(), item)
	require.NoError(t, err)
	assert.Equal(t, want, n)
}

func reservations(t *testing.T, s *stock.Store) []stock.Reservation {
	t.Helper()
	list, err := s.Reservations(t.Context(), item)
	require.NoError(t, err)
	return list
}

func succeed(context.Context) error { return nil }

func mustNotRun(t *testing.T) func(context.Context) error {
	return func(context.Context) error {
		t.Error("the grant ran")
		return nil
	}
}

// callsOnASale makes each call that needs a sale, and returns the errors by name.
func callsOnASale(t *testing.T, s *stock.Store) map[string]error {
	ctx := t.Context()
	errs := map[string]error{
		"Add":     s.Add(ctx, item, "d", 1),
		"Reserve": s.Reserve(ctx, item, "o", 1),
		"Confirm": s.Confirm(ctx, item, "o"),
		"Release": s.Release(ctx, item, "o"),
		"Sell":    s.Sell(ctx, item, "o", 1, mustNotRun(t)),
		"Enter":   s.Enter(ctx, item, "c"),
	}
	_, errs["Remaining"] = s.Remaining(ctx, item)
	_, errs["Reservations"] = s.Reservations(ctx, item)
	_, _, errs["Draw"] = s.Draw(ctx, item)
	return errs
}

func TestReserveIsAllOrNothingAndOnce(t *testing.T) {
	s, ctx := newSale(t, 3), t.Context()
	require.NoError(t, s.Reserve(ctx, item, "a", 2))
	require.NoError(t, s.Reserve(ctx, item, "a", 2))
	require.ErrorIs(t, s.Reserve(ctx, item, "a", 1), stock.ErrConflict)
	require.ErrorIs(t, s.Reserve(ctx, item, "b", 2), stock.ErrSoldOut)
	assertRemaining(t, s, 1)

	require.NoError(t, s.Reserve(ctx, item, "b", 1))
	require.NoError(t, s.Reserve(ctx, item, "b", 1), "the last buyer's retry is not the next buyer")
	require.ErrorIs(t, s.Reserve(ctx, item, "c", 1), stock.ErrSoldOut)
	assertRemaining(t, s, 0)
}

func TestReleaseIsOnceAndFinal(t *testing.T) {
	s, ctx := newSale(t, 3), t.Context()
	require.NoError(t, s.Reserve(ctx, item, "a", 2))
	require.NoError(t, s.Confirm(ctx, item, "a"))
	for range 2 {
		require.NoError(t, s.Release(ctx, item, "a"))
		assertRemaining(t, s, 3)
	}
	require.ErrorIs(t, s.Reserve(ctx, item, "a", 2), stock.ErrReleased)
	require.ErrorIs(t, s.Confirm(ctx, item, "a"), stock.ErrReleased)
	require.ErrorIs(t, s.Confirm(ctx, item, "unknown"), stock.ErrNoReservation)
	assertRemaining(t, s, 3)
}

func TestReserveThatArrivesAfterItsReleaseTakesNothing(t *testing.T) {
	s := newSale(t, 1)
	require.NoError(t, s.Release(t.Context(), item, "late"))
	require.ErrorIs(t, s.Reserve(t.Context(), item, "late", 1), stock.ErrReleased)
	assertRemaining(t, s, 1)
}

func TestLifeOfASale(t *testing.T) {
	_, rdb := startRedis(t)
	s, ctx := startSale(t, rdb, 1), t.Context()
	require.NoError(t, s.Reserve(ctx, item, "a", 1))
	require.NoError(t, s.Init(ctx, item, 10))
	assertRemaining(t, s, 0)

	for range 2 {
		require.NoError(t, s.Add(ctx, item, "lorry", 1_000_000_000))
	}
	require.ErrorIs(t, s.Add(ctx, item, "lorry", 5), stock.ErrConflict)
	assertRemaining(t, s, 1_000_000_000)

	for range 2 {
		require.NoError(t, s.Remove(ctx, item))
	}
	for name, err := range callsOnASale(t, s) {
		assert.ErrorIs(t, err, stock.ErrNoSale, name)
	}
	assert.Zero(t, rdb.DBSize(ctx).Val())

	require.NoError(t, s.Init(ctx, item, 2))
	require.NoError(t, s.Reserve(ctx, item, "a", 2))
}

func TestReservationsListsEveryPage(t *testing.T) {
	s, ctx, start := newSale(t, 5000), t.Context(), time.Now()
	want := map[string]bool{}
	for i := range 1500 {
		order := fmt.Sprint("order:", i)
		require.NoError(t, s.Reserve(ctx, item, order, 2))
		switch i % 10 {
		case 0:
			require.NoError(t, s.Release(ctx, item, order))
		case 1:
			require.NoError(t, s.Confirm(ctx, item, order))
			want[order] = true
		default:
			want[order] = false
		}
	}
	got, list := map[string]bool{}, reservations(t, s)
	for _, r := range list {
		got[r.OrderID] = r.Confirmed
		assert.Equal(t, 2, r.Units)
		assert.WithinRange(t, r.Since, start.Add(-time.Second), time.Now())
	}
	assert.Equal(t, want, got)
	assert.Len(t, list, len(want))
}

func TestIDsStayText(t *testing.T) {
	_, rdb := startRedis(t)
	s, ctx := stock.New(rdb, stock.WithPrefix("shop/")), t.Context()
	ids := []string{"left", "format", "a b", " a b", "}{*", "\x00\xff\r\n", "名前", strings.Repeat("x", 512)}
	for _, id := range ids {
		require.NoError(t, s.Init(ctx, id, 2))
		require.NoError(t, s.Reserve(ctx, id, id, 1))
		require.NoError(t, s.Enter(ctx, id, id))
		list, err := s.Reservations(ctx, id)
		require.NoError(t, err)
		require.Len(t, list, 1)
		assert.Equal(t, id, list[0].OrderID)
		winners, _, err := s.Draw(ctx, id)
		require.NoError(t, err)
		assert.Equal(t, []string{id}, winners)
	}
	assert.Len(t, rdb.Keys(ctx, "shop/*").Val(), len(ids))
}

func TestBadInputChangesNothing(t *testing.T) {
	_, rdb := startRedis(t)
	s, ctx := startSale(t, rdb, 1), t.Context()
	before := rdb.HGetAll(ctx, itemKey).Val()
	for want, err := range map[string]error{
		"units is -1; it must be 0": s.Init(ctx, "new", -1),
		"units is -1; it must be 1": s.Reserve(ctx, item, "a", -1),
		"units is 0":                s.Sell(ctx, item, "a", 0, mustNotRun(t)),
		"units is 1000000001":       s.Add(ctx, item, "d", 1_000_000_001),
		"item has 0 bytes":          s.Init(ctx, "", 1),
		"order id has 0 bytes":      s.Release(ctx, item, ""),
		"order id has 513 bytes":    s.Confirm(ctx, item, strings.Repeat("x", 513)),
		"delivery id has 0 bytes":   s.Add(ctx, item, "", 1),
		"candidate has 0 bytes":     s.Enter(ctx, item, ""),
		"needs a grant":             s.Sell(ctx, item, "a", 1, nil),
		"needs a Redis client":      stock.New(nil).Reserve(ctx, item, "a", 1),
		"count of 0 or more":        stock.New(rdb, stock.WithReplicas(-1, time.Second)).Reserve(ctx, item, "a", 1),
		"timeout of 1ms":            stock.New(rdb, stock.WithReplicas(1, 0)).Reserve(ctx, item, "a", 1),
	} {
		assert.ErrorContains(t, err, want)
	}
	assert.Equal(t, before, rdb.HGetAll(ctx, itemKey).Val())
	assert.EqualValues(t, 1, rdb.DBSize(ctx).Val())
}

func TestStoredFormatIsWritten(t *testing.T) {
	_, rdb := startRedis(t)
	s, ctx := startSale(t, rdb, 10), t.Context()
	require.NoError(t, s.Add(ctx, item, "lorry", 5))
	require.NoError(t, s.Reserve(ctx, item, "a", 2))
	require.NoError(t, s.Sell(ctx, item, "b", 1, succeed))
	require.NoError(t, s.Release(ctx, item, "c"))
	require.Error(t, s.Sell(ctx, item, "d", 1, func(context.Context) error { return assert.AnError }))
	require.NoError(t, s.Enter(ctx, item, "ann"))
	_, _, err := s.Draw(ctx, item)
	require.NoError(t, err)

	assert.Equal(t, `candidate:ann=
delivery:lorry=5
format=stock1
left=12
order:a=held 2 TIME -
order:b=confirmed 1 TIME RANDOM
order:c=released 0 0 -
seed=RANDOM
undone:RANDOM=
winners=12`, storedSale(t, rdb))
	assert.Equal(t, []string{itemKey}, rdb.Keys(ctx, "*").Val())
	assert.EqualValues(t, -1, rdb.TTL(ctx, itemKey).Val())
}

// storedSale lists the hash's fields, with a word for each part that varies.
func storedSale(t *testing.T, rdb *redis.Client) string {
	var lines []string
	for field, value := range rdb.HGetAll(t.Context(), itemKey).Val() {
		line := regexp.MustCompile(`[A-Z2-7]{26}`).ReplaceAllString(field+"="+value, "RANDOM")
		lines = append(lines, regexp.MustCompile(`\d{10}`).ReplaceAllString(line, "TIME"))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func TestStoredFormatIsRead(t *testing.T) {
	_, rdb := startRedis(t)
	require.NoError(t, rdb.HSet(t.Context(), itemKey,
		"format", "stock1", "left", "7", "seed", "SEED", "winners", "2",
		"order:a", "held 2 1700000009 -", "order:b", "confirmed 1 1700000000 X", "order:c", "released 0 0 -",
		"candidate:ann", "", "candidate:bob", "", "candidate:cy", "", "candidate:di", "").Err())
	s := stock.New(rdb)
	assertRemaining(t, s, 7)
	assert.Equal(t, []stock.Reservation{
		{OrderID: "b", Units: 1, Since: time.Unix(1700000000, 0), Confirmed: true},
		{OrderID: "a", Units: 2, Since: time.Unix(1700000009, 0)},
	}, reservations(t, s))
	winners, runnersUp, err := s.Draw(t.Context(), item)
	require.NoError(t, err)
	assert.Equal(t, [][]string{{"di", "ann"}, {"cy", "bob"}}, [][]string{winners, runnersUp})
}

func TestUnreadableSaleIsLeftAlone(t *testing.T) {
	for name, spoil := range map[string][]any{
		"a later format":   {"HSET", itemKey, "format", "stock2"},
		"no counter":       {"HDEL", itemKey, "left"},
		"a broken counter": {"HSET", itemKey, "left", "1e3"},
	} {
		t.Run(name, func(t *testing.T) {
			_, rdb := startRedis(t)
			s, ctx := startSale(t, rdb, 5), t.Context()
			require.NoError(t, rdb.Do(ctx, spoil...).Err())
			before := storedSale(t, rdb)
			errs := callsOnASale(t, s)
			errs["Init"], errs["Remove"] = s.Init(ctx, item, 5), s.Remove(ctx, item)
			for call, err := range errs {
				assert.ErrorContains(t, err, "format stock1", call)
			}
			assert.Equal(t, before, storedSale(t, rdb))
		})
	}
}
