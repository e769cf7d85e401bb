package release

import (
	"bytes"
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/nocache"
	"github.com/twinring/twinring/stock"
)

func newClient(r *rig.Rig, policies ...client.Policy) *client.Client {
	return r.Client(func(cfg *client.Config) { cfg.Timeout, cfg.Policies = timeout, policies })
}

// newObserver returns a client that leaves the servers as they are.
func newObserver(r *rig.Rig) *client.Client {
	return r.Client(func(cfg *client.Config) { cfg.Timeout, cfg.Observer = timeout, true })
}

func loadRow(context.Context) ([]byte, error) { return []byte("row"), nil }

func assertGet(t *testing.T, c *client.Client, key, value string, source client.Source) client.Result {
	t.Helper()
	got, err := c.Get(t.Context(), key)
	require.NoError(t, err, key)
	assert.Equal(t, value+" from "+source.String(), string(got.Value)+" from "+got.Source.String(), key)
	return got
}

func assertMiss(t *testing.T, c *client.Client, key string) {
	t.Helper()
	_, err := c.Get(t.Context(), key)
	assert.ErrorIs(t, err, memcache.ErrCacheMiss, key)
}

func store(t *testing.T, server *memcache.Client, value string, keys ...string) {
	t.Helper()
	for _, key := range keys {
		require.NoError(t, server.Set(&memcache.Item{Key: key, Value: []byte(value)}))
	}
}

func TestReleasedRecordsAreServed(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Single())
	restoreRecords(t, r, time.Minute)
	require.NoError(t, r.Master[0].Kill())
	require.NoError(t, r.Backup[0].Kill())
	c := newClient(r, client.Policy{Prefix: "shared:", Shared: true})

	lasting := assertGet(t, c, "lasting", "value", client.Redis)
	assert.EqualValues(t, 42, lasting.Flags)
	assert.False(t, lasting.Stale)
	assert.True(t, assertGet(t, c, "expired", "value", client.Redis).Stale)
	assertGet(t, c, "lock", "holder", client.Redis)
	assertMiss(t, c, "expired-lock") // a strict record is never served stale

	_, err := c.Fetch(t.Context(), "shared:absent", 0, loadRow)
	assert.ErrorIs(t, err, client.ErrNotFound)
	assertMiss(t, c, "shared:abandoned") // only a lease, which has run out
	_, err = c.Fetch(t.Context(), "shared:abandoned", 0, loadRow)
	require.NoError(t, err)
	assertGet(t, c, "shared:abandoned", "row", client.Redis)
}

func TestReleasedMarkersAreHonoured(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Single())
	readSnapshot(t, "marker1").restore(t, r)
	c := newClient(r, client.Policy{Waiters: client.ServeFallback, Fallback: func(context.Context, string) ([]byte, error) { return nil, nil }})
	assertMiss(t, c, "absent")
	assertMiss(t, c, "loading")

	_, err := c.Fetch(t.Context(), "absent", 0, loadRow)
	assert.ErrorIs(t, err, client.ErrNotFound)
	waiter, err := c.Fetch(t.Context(), "loading", 0, loadRow)
	require.NoError(t, err)
	assert.ErrorIs(t, waiter.Cause, client.ErrRebuilding)
}

func TestReleasedJournalKeysAreBypassedAndRepaired(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Single())
	master := r.Plain(r.Master[0])
	store(t, master, "old", "missed", "unanswered", "untouched")
	store(t, r.Plain(r.Backup[0]), "new", "missed", "unanswered")
	restoreJournal(t, r, "j1-keys")

	observer := newObserver(r)
	assertGet(t, observer, "missed", "new", client.Backup)
	assertGet(t, observer, "unanswered", "new", client.Backup)
	assertGet(t, observer, "untouched", "old", client.Master)

	c := newClient(r)
	rig.AwaitState(t, c, "master-0", client.Up)
	assertGet(t, c, "missed", "new", client.Master)
	assertGet(t, c, "unanswered", "new", client.Master)
}

func TestAReleasedJournalsFlushIsCarriedOut(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Single())
	master := r.Plain(r.Master[0])
	store(t, master, "old", "k")
	restoreJournal(t, r, "j1-flush")

	assertMiss(t, newObserver(r), "k")
	newClient(r)
	awaitItem(t, master, "k", "")
}

func TestAReleasedJournalsOverflowKeepsTheNodeOut(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Single())
	master := r.Plain(r.Master[0])
	store(t, master, "old", "unlisted")
	store(t, r.Plain(r.Backup[0]), "new", "unlisted")
	restoreJournal(t, r, "j1-overflow")

	observer := newObserver(r)
	rig.AwaitState(t, observer, "master-0", client.Overflowed)
	assertGet(t, observer, "unlisted", "new", client.Backup)

	c := newClient(r)
	rig.AwaitState(t, c, "master-0", client.Overflowed)
	require.NoError(t, c.Admin().Readmit(t.Context(), "master-0"))
	rig.AwaitState(t, c, "master-0", client.Warming, client.Up)
	awaitItem(t, master, "unlisted", "")
}

func TestAReleasedJournalsIncarnationsTellARestart(t *testing.T) {
	t.Parallel()
	same, restarted := rig.New(t, rig.Single()), rig.New(t, rig.Single())
	restoreJournal(t, same, "j1-seen")
	store(t, same.Plain(same.Backup[0]), "value", "k")
	assertMiss(t, newClient(same), "k") // a healthy master's miss is final

	readSnapshot(t, "j1-seen").restore(t, restarted)
	store(t, restarted.Plain(restarted.Backup[0]), "value", "k")
	assertGet(t, newClient(restarted), "k", "value", client.Backup)
}

func TestAReleasedFilterFilters(t *testing.T) {
	t.Parallel()
	r, s := rig.New(t, rig.Single()), readSnapshot(t, "bloom1")
	c := newClient(r, client.Policy{Prefix: "user:", FilterCapacity: 100_000}) // the stored size counts
	filter := c.Filter("user:")
	s.restore(t, r)
	assert.Equal(t, []bool{true}, filter.MayContain(t.Context(), "user:2"), "another server's filter is not believed")

	for _, value := range s.Strings {
		copy(value[len("bloom1 "):], replicationID(t, r))
	}
	s.restore(t, r)
	require.NoError(t, filter.Add(t.Context(), "user:3"))
	assert.Equal(t, []bool{true, false, true}, filter.MayContain(t.Context(), "user:1", "user:2", "user:3"))
}

// Package stock pins how a sale is listed and drawn. This goes on with one.
func TestAReleasedSaleGoesOn(t *testing.T) {
	t.Parallel()
	r, ctx := rig.New(t, rig.Single()), t.Context()
	readSnapshot(t, "stock1").restore(t, r)
	s := stock.New(r.PlainRedis())

	require.NoError(t, s.Add(ctx, "tickets", "lorry", 5)) // a repeat, which adds nothing
	assert.ErrorIs(t, s.Add(ctx, "tickets", "lorry", 6), stock.ErrConflict)
	assert.NoError(t, s.Sell(ctx, "tickets", "sold", 1, func(context.Context) error { return assert.AnError }), "it is not granted twice")
	assert.ErrorIs(t, s.Reserve(ctx, "tickets", "released", 1), stock.ErrReleased)
	require.NoError(t, s.Release(ctx, "tickets", "held"))
	left, err := s.Remaining(ctx, "tickets")
	require.NoError(t, err)
	assert.Equal(t, 14, left)
}

// Package nocache pins the signature of plain cookies. These are quoted and empty.
func TestAReleasedCookieSignatureIsAccepted(t *testing.T) {
	t.Parallel()
	bind, err := nocache.Bind(nocache.Binding{Cookies: []string{"user", "session"}, Keys: [][]byte{bytes.Repeat([]byte("k"), 32)}, LoginURL: "/login"})
	require.NoError(t, err)
	response, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	request.Header.Set("Cookie", readSnapshot(t, "cookie-v1").Cookies)
	bind(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Len(t, r.Cookies(), 3)
		w.WriteHeader(http.StatusNoContent)
	})).ServeHTTP(response, request)
	assert.Equal(t, http.StatusNoContent, response.Code)
	assert.Empty(t, response.Header()["Set-Cookie"])
}
