package integration

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

// snapshotting returns a pool whose Redis loads its last SAVE when it restarts.
func snapshotting(t *testing.T) *pool {
	opts := rig.Single()
	opts.RedisArgs = []string{"--dbfilename", "kept.rdb"}
	return start(t, opts)
}

func TestARedisThatWentBackInTimeIsNotBelieved(t *testing.T) {
	p := snapshotting(t)
	policy := withPolicy(client.Policy{Prefix: "session:", MaxStale: client.Never})
	c := p.client(policy, noAutoSweep)
	for _, key := range []string{"k", "session:k"} {
		c.set(key, "deleted")
	}
	require.NoError(t, c.add("lock", "released", 0))
	c.awaitCalm()
	require.NoError(t, p.rdb.Save(t.Context()).Err())
	for _, key := range []string{"k", "session:k", "lock"} {
		c.remove(key)
	}
	c.awaitCalm()
	p.restart(p.Redis)
	p.kill(p.M, p.B)

	newcomer := p.client(policy, noAutoSweep)
	for _, reader := range []*caller{c, newcomer} {
		assert.Equal(t, "stale deleted from redis", reader.read("k"))
		assert.Equal(t, miss, reader.read("session:k"))
	}
	p.restart(p.M)
	p.restart(p.B)
	c.await("master-0", client.Warming)
	c.await("backup-0", client.Warming)
	c.await("redis", client.Suspect)
	assert.Equal(t, miss, c.read("k"))
	assert.Error(t, c.Touch(t.Context(), "k", 60))
	assert.ErrorIs(t, c.add("lock", "mine", 0), client.ErrUnavailable)
	assert.Equal(t, []string{miss, miss, "deleted"}, p.copies("k"))
	_, err := c.Admin().Sync(t.Context(), client.SyncOptions{From: client.Redis, To: client.Master})
	assert.ErrorContains(t, err, "back in time")

	c.awaitWhole()
	assert.Equal(t, []string{miss, miss, miss}, p.copies("k"))
	assert.NoError(t, c.add("lock", "mine", 0))
}

func TestASuspectRedisIsSweptUnaskedAndThenBelieved(t *testing.T) {
	p := snapshotting(t)
	c := p.client()
	c.setAll([]string{"kept", "rewritten", "deleted"}, "old")
	require.NoError(t, p.rdb.Save(t.Context()).Err())
	c.setAll([]string{"rewritten", "added"}, "new")
	c.remove("deleted")
	c.awaitCalm()
	p.restart(p.Redis)
	c.await("redis", client.Suspect)
	c.await("redis", client.Up)
	p.kill(p.M, p.B)
	for key, want := range map[string]string{"kept": "old from redis", "rewritten": "new from redis", "added": "new from redis", "deleted": miss} {
		assert.Equal(t, want, c.read(key), key)
	}
}

func TestReadmitEndsTheSuspicionOfRedis(t *testing.T) {
	p := snapshotting(t)
	c := p.client(noAutoSweep)
	c.set("k", "v")
	require.NoError(t, p.rdb.Save(t.Context()).Err())
	p.restart(p.Redis)
	c.await("redis", client.Suspect)
	require.NoError(t, p.client(observer).Admin().Readmit(t.Context(), "redis"))
	c.await("redis", client.Up)
	assert.Equal(t, miss, p.holds(p.Redis, "k"))
}

// A movingName is a master's name, which leads to one server or another.
type movingName struct {
	*pool
	to atomic.Pointer[server]
}

func (n *movingName) install(cfg *client.Config) {
	cfg.Master, cfg.TLS, cfg.Username, cfg.Password = []string{"master.test:11211"}, nil, "", "" // the cluster's Dial sees to those
	cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if addr == "master.test:11211" {
			addr = n.to.Load().Addr()
		}
		return n.Dial(ctx, network, addr)
	}
}

// follow returns once c's writes go to s.
func (n *movingName) follow(c *caller, s *server) {
	n.to.Store(s)
	value := time.Now().String()
	require.True(n.t, waitFor(func() bool { c.set("where", value); return n.holds(s, "where") == value }))
}

func TestAProcessThatANameComesBackToIsNotBelieved(t *testing.T) {
	for name, witnessed := range map[string]bool{"by a client that saw it go": true, "by a new client": false} {
		t.Run(name, func(t *testing.T) {
			p := start(t, testcluster.Options{Masters: 2, Backups: 1, Redis: true})
			n := &movingName{pool: p}
			n.to.Store(p.M)
			c := p.client(n.install)
			c.setAll([]string{"kept", "rewritten", "deleted"}, "old")
			n.follow(c, p.Master[1])
			c.awaitWhole()
			c.set("rewritten", "new")
			c.remove("deleted")
			if witnessed {
				n.follow(c, p.M)
			} else {
				require.NoError(t, c.Close())
				n.to.Store(p.M)
				c = p.client(n.install)
			}
			assert.Equal(t, "new from backup", c.read("rewritten"))
			c.await("master-0", client.Suspect)
			c.readsOnly("deleted", miss)
			assert.Equal(t, []string{"old from master", "new from master"}, []string{c.read("kept"), c.read("rewritten")})
		})
	}
}

func TestAProcessThatRanBesideTheOneOnRecordIsNotBelieved(t *testing.T) {
	simulatedWith(t, testcluster.Options{Masters: 2, Backups: 1, Redis: true}, func(t *testing.T, p *pool) {
		n := &movingName{pool: p}
		n.to.Store(p.M)
		c := p.client(n.install)
		time.Sleep(time.Minute)
		p.restart(p.Master[1])
		p.raw(p.Master[1], "set k 0 0 3\r\nold\r\n")
		c.set("k", "new")
		time.Sleep(time.Minute)
		require.NoError(t, c.Close())
		n.to.Store(p.Master[1])
		p.client(n.install).readsOnly("k", "new")
		assert.Equal(t, "new", p.holds(p.Master[1], "k"))
	})
}

func TestAClientThatSleptThroughAMoveStartsNoSecondSweep(t *testing.T) {
	simulatedWith(t, testcluster.Options{Masters: 2, Backups: 1, Redis: true}, func(t *testing.T, p *pool) {
		n, asleep := &movingName{pool: p}, &movingName{pool: p}
		n.to.Store(p.M)
		asleep.to.Store(p.M)
		a, z := p.client(n.install), p.client(asleep.install)
		time.Sleep(time.Minute)
		z.set("k", "v")
		time.Sleep(time.Minute)
		p.kill(p.M)
		time.Sleep(2 * bound)
		n.follow(a, p.Master[1])
		a.awaitWhole()
		asleep.to.Store(p.Master[1])
		z.await("master-0", client.Up, client.Warming)
		throughout(10*bound, func() { require.Equal(t, client.Up, a.node("master-0").State) })
		assert.Equal(t, "v from master", z.read("k"))
		z.await("master-0", client.Up) // an idle client learns that late
	})
}

func TestClientsWithOtherListsDoNotMakeEachOthersNodesSuspect(t *testing.T) {
	simulatedWith(t, testcluster.Standard(), func(t *testing.T, p *pool) {
		a := p.client()
		a.setAll(names(20), "v")
		time.Sleep(time.Minute)
		z := p.client(func(cfg *client.Config) { cfg.Master = []string{cfg.Master[1], cfg.Master[0]} })
		throughout(time.Minute, func() {
			require.True(t, a.calm() && z.calm(), "%+v %+v", a.Stats().Nodes, z.Stats().Nodes)
		})
	})
}

func TestANodeThatRestoresItsItemsIsSwept(t *testing.T) {
	for name, limit := range map[string]int{"after an overflow": 2, "with a journal": 100} {
		t.Run(name, func(t *testing.T) {
			p, keys := single(t), names(10)
			file := filepath.Join(t.TempDir(), "items")
			master := testcluster.New(t, testcluster.Options{Masters: 1, MemcachedArgs: []string{"-m", "64", "-A", "-e", file}}).Master[0]
			backup := testcluster.New(t, testcluster.Options{Masters: 1}).Master[0] // like the master, it needs no login
			c := p.client(func(cfg *client.Config) {
				cfg.Master, cfg.Backup, cfg.TLS, cfg.JournalLimit = []string{master.Addr()}, []string{backup.Addr()}, nil, limit
			})
			c.setAll(append(keys, "kept"), "old")
			c.awaitCalm()
			stopCleanly(t, master, file)
			c.setAll(keys, "new")
			require.NoError(t, master.Restart())
			require.Equal(t, "old", p.holds(master, "kept"))
			c.await("master-0", client.Suspect)
			c.readsOnly(keys[0], "new")
			assert.Equal(t, map[string]int{"new from master": 10, "old from master": 1}, c.tally(append(keys, "kept"), (*caller).read))
			assert.Zero(t, p.stats(master)["cmd_flush"])
		})
	}
}

// stopCleanly returns once memcached has saved its items.
func stopCleanly(t *testing.T, s *server, file string) {
	conn, err := net.Dial("tcp", s.Addr())
	require.NoError(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "shutdown graceful\r\n")
	require.NoError(t, err)
	require.True(t, waitFor(func() bool {
		saved, _ := os.Stat(file + ".meta")
		return saved != nil && saved.Size() > 0
	}))
	require.NoError(t, s.Kill())
	time.Sleep(time.Second) // it refuses items that were saved in the second in which it starts
}
