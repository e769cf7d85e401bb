package release

import (
	"flag"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/integration/internal/rig"
)

var mixed = flag.Bool("mixed", false, "run a process built from the released commit, which needs the git history")

// In each case, a and z are programs built from different commits.
func TestAReleasedProcessSharesAPool(t *testing.T) {
	if !*mixed {
		t.Skip("it needs the git history; run with -mixed")
	}
	released, today := buildReleasedPeer(t), buildPeer(t, "../..")
	for name, test := range map[string]func(t *testing.T, r *rig.Rig, a, z string){
		"writes": sharesWrites, "tokens": sharesTokens, "leases": sharesLeases, "journal": sharesTheJournal,
	} {
		for direction, programs := range map[string][2]string{"released to today": {released, today}, "today to released": {today, released}} {
			t.Run(name+" from "+direction, func(t *testing.T) {
				t.Parallel()
				test(t, rig.New(t, rig.Single()), programs[0], programs[1])
			})
		}
	}
}

func sharesWrites(t *testing.T, r *rig.Rig, programA, programZ string) {
	a, z := startPeer(t, r, []string{programA}), startPeer(t, r, []string{programZ})
	z.expect("set k old", ok)
	z.expect("set deleted old", ok)
	a.expect("set k new", ok)
	a.expect("delete deleted", ok)
	a.expect("add lock a 600", ok)
	for i, source := range []string{"master", "backup", "redis"} {
		z.expect("get k", "new from "+source+", flags 42")
		z.expect("get deleted", miss)
		if source != "redis" { // a conditional write needs a ring
			z.expect("add lock z 600", "error: memcache: item not stored")
			require.NoError(t, r.Servers()[i].Kill())
		}
	}
}

func sharesTokens(t *testing.T, r *rig.Rig, programA, programZ string) {
	const conflict = "error: memcache: compare-and-swap conflict"
	a, z := startPeer(t, r, []string{programA}), startPeer(t, r, []string{programZ})
	a.expect("set k 1", ok)
	used := a.ask("token k")
	z.expect("cas k 2 "+used, ok)
	a.expect("cas k 3 "+used, conflict)

	fromMaster := a.ask("token k")
	require.NoError(t, r.Master[0].Kill())
	z.expect("cas k 3 "+fromMaster, conflict)
	z.expect("cas k 3 "+a.ask("token k"), ok)
	a.expect("get k", "3 from backup")
}

func sharesLeases(t *testing.T, r *rig.Rig, programA, programZ string) {
	policies := []string{
		"TWINRING_POLICY_DEFAULT=waiters=default default=waiting absent_ttl=1h",
		"TWINRING_POLICY_SHARED=prefix=shared: shared waiters=default default=waiting absent_ttl=1h",
	}
	a, z := startPeer(t, r, []string{programA}, policies...), startPeer(t, r, []string{programZ}, policies...)
	for _, prefix := range []string{"", "shared:"} { // a marker in the rings, and a lease in Redis
		a.expect("begin-load "+prefix+"k", ok)
		z.expect("fetch "+prefix+"k z", "waiting from default")
		a.expect("finish-load - a", "a from origin")
		z.expect("fetch "+prefix+"k z", "a from master")

		a.expect("begin-load "+prefix+"overtaken", ok)
		z.expect("set "+prefix+"overtaken z", ok)
		a.expect("finish-load - a", "a from origin")
		a.expect("get "+prefix+"overtaken", "z from master")

		a.expect("fetch "+prefix+"absent", "error: twinring: not found")
		z.expect("fetch "+prefix+"absent z", "error: twinring: not found")
	}
}

func sharesTheJournal(t *testing.T, r *rig.Rig, programA, programZ string) {
	link, err := r.Master[0].Link()
	require.NoError(t, err)
	a := startPeer(t, r, []string{programA}, "TWINRING_MASTER="+link.Addr())
	for _, key := range []string{"unanswered", "missed", "deleted", "untouched"} {
		a.expect("set "+key+" old", ok)
	}
	link.Cut()
	a.expect("set unanswered new", ok) // its timeout takes the master out
	a.expect("set missed new", ok)
	a.expect("delete deleted", ok)
	a.kill()

	observer, master := startPeer(t, r, []string{programZ, "-observer"}), r.Plain(r.Master[0])
	observer.expect("get unanswered", "new from backup")
	observer.expect("get missed", "new from backup")
	observer.expect("get deleted", miss)
	observer.expect("get untouched", "old from master")
	awaitItem(t, master, "missed", "old")

	startPeer(t, r, []string{programZ})
	for key, value := range map[string]string{"unanswered": "new", "missed": "new", "deleted": "", "untouched": "old"} {
		awaitItem(t, master, key, value)
	}
	rdb := r.PlainRedis()
	require.Eventually(t, func() bool {
		n, err := rdb.Exists(t.Context(), journalPrefix+"keys:master-0").Result()
		return err == nil && n == 0
	}, patience, 10*time.Millisecond, "the journal was not cleared")
}
