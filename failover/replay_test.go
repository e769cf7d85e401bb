package failover

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/fake"
	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/internal/simnet"
	"github.com/twinring/twinring/ring"
)

func TestMain(m *testing.M) {
	logging.Disable()
	m.Run()
}

// observers returns two chains on one master and Redis. They replay nothing unasked.
func observers(t *testing.T) (a, z *Chain, redis *simnet.Host) {
	const timeout = 200 * time.Millisecond
	network := simnet.New(1)
	t.Cleanup(network.Close)
	master := network.AddHost("master", "127.0.0.1:1", fake.NewMemcached())
	redis = network.AddHost("redis", "127.0.0.1:2", fake.NewRedis())
	start := func(name string) *Chain {
		dial := network.AddMachine().Start(name).Dial
		rdb, err := redistier.Open(redis.Addr(), redistier.Options{Timeout: timeout, Dial: dial})
		require.NoError(t, err)
		c := New(Config{
			Master: ring.Config{
				Name: "master", Addresses: []ring.Address{{Network: "tcp", Addr: master.Addr()}},
				Pick: func(string) int { return 0 }, Timeout: timeout, Dial: dial,
			},
			Redis:   &redistier.Config{Client: rdb, Namespace: "test", Timeout: timeout},
			Rule:    func(string) *Rule { return &Rule{Redis: true, RedisTTL: time.Hour} },
			Timeout: timeout, JournalLimit: 100, Observer: true, Logger: slog.New(slog.DiscardHandler),
		})
		t.Cleanup(func() { assert.NoError(t, c.Close()) })
		return c
	}
	return start("a"), start("z"), redis
}

// The race at errUnlisted.
func TestASkippedRepairLeavesItsEntryForTheOtherMissThatItStandsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, z, _ := observers(t)
		master := a.members[0]

		z.members[0].book.Record("k", false).Wait()
		sharing := master.book.Record("k", false)
		seenByWrite, _ := master.book.Lookup("k")
		sharing.Wait()
		seenByReplay, _ := master.book.Lookup("k")

		time.AfterFunc(a.inFlight-time.Millisecond, func() { master.book.Clear(seenByWrite) })
		assert.False(t, a.replay(t.Context(), master, master.book, []journal.Entry{seenByReplay}))

		time.Sleep(a.lateLanding)
		assert.True(t, z.members[0].book.Has("k"))
	})
}
