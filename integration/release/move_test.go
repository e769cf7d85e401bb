package release

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

const (
	// movingTimeout is short, since a move takes up to ten of them to start.
	movingTimeout = timeout / 4

	isShared = "TWINRING_MEMBERSHIP=shared"
	isFixed  = "TWINRING_MEMBERSHIP=" // the default, and all that the release knows
)

// Without -mixed, today's program with fixed lists stands in for the release.
func TestSharedListsBesideAnOlderClient(t *testing.T) {
	t.Parallel()
	today := filepath.Join(t.TempDir(), "peer")
	run(t, ".", "go", "build", "-buildvcs=false", "-o", today, "./peer") // buildPeer's -trimpath would compile every package again
	older := today
	if *mixed {
		older = buildReleasedPeer(t)
	}
	t.Run("it blocks a move", func(t *testing.T) {
		t.Parallel()
		blocksAMove(t, older)
	})
	t.Run("tokens and names are as released", func(t *testing.T) {
		t.Parallel()
		sharesTokensAndNames(t, older, today)
	})
	t.Run("it repairs a missed write", func(t *testing.T) {
		t.Parallel()
		repairsForTheOther(t, today, isShared, older, isFixed)
	})
	t.Run("its missed write is repaired", func(t *testing.T) {
		t.Parallel()
		repairsForTheOther(t, older, isFixed, today, isShared)
	})
}

// startShared returns once the client has the pool's lists.
func startShared(t *testing.T, r *rig.Rig, masters ...string) *client.Client {
	t.Helper()
	c := r.Client(func(cfg *client.Config) {
		cfg.Membership, cfg.Master, cfg.Timeout, cfg.MoveAfter = client.SharedMembership, masters, movingTimeout, movingTimeout
	})
	require.Eventually(t, func() bool { return c.Stats().Move.Epoch > 0 }, patience, 10*time.Millisecond)
	return c
}

func blocksAMove(t *testing.T, program string) {
	r := rig.New(t, testcluster.Options{Masters: 2, Backups: 1, Redis: true})
	ctx, rdb := t.Context(), r.PlainRedis()
	older := startPeer(t, r, []string{program}, "TWINRING_MASTER="+r.Master[0].Addr())
	older.expect("set k v", ok)
	require.NoError(t, startShared(t, r, r.Master[0].Addr()).Close())
	c := startShared(t, r, testcluster.Addrs(r.Master)...)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		lists, err := c.Admin().SharedLists(ctx)
		require.NoError(t, err)
		assert.Contains(t, strings.Join(lists.WaitingFor, "\n"), "or of the first release")
	}, patience, 10*time.Millisecond)

	// New lists would not move for 50 timeouts anyway.
	require.NoError(t, rdb.HSet(ctx, journalPrefix+"members1", "since", 0).Err())
	assert.Never(t, func() bool { return c.Stats().Move != client.Move{Phase: "stable", Epoch: 1} }, 15*movingTimeout, 10*time.Millisecond)

	older.kill()
	// Its announcement would take two minutes to run out.
	require.NoError(t, rdb.Del(ctx, journalPrefix+"layouts", journalPrefix+"clients1").Err())
	require.Eventually(t, func() bool { return c.Stats().Move.Epoch == 2 }, patience, 10*time.Millisecond, "something else held the move up")
}

// keyOn has a key for each of two nodes, since tokens and journal keys have to name the right one.
var keyOn = [2]string{"lock:4", "lock:1"}

func sharesTokensAndNames(t *testing.T, older, today string) {
	r := rig.New(t, testcluster.Standard())
	var names []string
	for _, node := range startShared(t, r, testcluster.Addrs(r.Master)...).Stats().Nodes {
		names = append(names, node.Name+" "+node.Addr)
	}
	assert.Equal(t, []string{
		"master-0 " + r.Master[0].Addr(), "master-1 " + r.Master[1].Addr(), "backup-0 " + r.Backup[0].Addr(), "backup-1 " + r.Backup[1].Addr(), "redis ",
	}, names)

	a, z := startPeer(t, r, []string{older}), startPeer(t, r, []string{today}, isShared)
	for _, key := range keyOn {
		a.expect("set "+key+" 1", ok)
		used := a.ask("token " + key)
		z.expect("cas "+key+" 2 "+used, ok)
		a.expect("cas "+key+" 3 "+used, "error: memcache: compare-and-swap conflict")
		a.expect("cas "+key+" 3 "+z.ask("token "+key), ok)
	}
}

// repairsForTheOther has one program miss a write on the second master and die, and the other repair it.
func repairsForTheOther(t *testing.T, writer, writerMode, repairer, repairerMode string) {
	r := rig.New(t, testcluster.Standard())
	link, err := r.Master[1].Link()
	require.NoError(t, err)
	masters, key := r.Master[0].Addr()+","+link.Addr(), keyOn[1]
	require.NoError(t, startShared(t, r, masters).Close())

	a := startPeer(t, r, []string{writer}, writerMode, "TWINRING_MASTER="+masters)
	a.expect("set "+key+" old", ok)
	link.Cut()
	a.expect("set "+key+" unanswered", ok) // its timeout takes the master out
	a.expect("set "+key+" new", ok)
	a.kill()
	link.Reset()
	link.Heal()
	master := r.Plain(r.Master[1])
	awaitItem(t, master, key, "old")

	startPeer(t, r, []string{repairer}, repairerMode, "TWINRING_MASTER="+masters).expect("get "+key, "new from ")
	awaitItem(t, master, key, "new")
}
