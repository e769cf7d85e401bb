package infra

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
)

func keepLocally(cfg *client.Config) { cfg.Policies = []client.Policy{{LocalTTL: time.Hour}} }

// requireLocalTierHears has clients of new rings use a Redis.
func requireLocalTierHears(t *testing.T, useRedis func(*client.Config)) {
	t.Helper()
	r := rings(t)
	requireWriteIsHeard(t, r.Client(patient, keepLocally, useRedis), r.Client(patient, keepLocally, useRedis))
}

func requireWriteIsHeard(t *testing.T, reader, writer *client.Client) {
	t.Helper()
	reads := func(value string, source client.Source) func() bool {
		return func() bool {
			r, _ := reader.Get(t.Context(), "heard")
			return string(r.Value) == value && r.Source == source
		}
	}
	set(t, reader, "heard", "old")
	require.Eventually(t, reads("old", client.Local), time.Minute, time.Millisecond)
	require.Eventually(t, func() bool {
		set(t, writer, "heard", "new") // again, since a message that precedes the subscription is lost
		return reads("new", client.Local)()
	}, time.Minute, 10*time.Millisecond)
}

func TestTheLocalTierHearsThroughABorrowedClientAndAfterARestart(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Single())
	borrow := func(cfg *client.Config) {
		cfg.RedisURL, cfg.Redis = "", closing(t, redis.NewClient(&redis.Options{Addr: r.Redis.Addr()}))
	}
	own, borrowing := r.Client(patient, keepLocally), r.Client(patient, keepLocally, borrow)
	for range 2 {
		requireWriteIsHeard(t, own, borrowing)
		requireWriteIsHeard(t, borrowing, own)
		require.NoError(t, r.Redis.Restart())
	}
}
