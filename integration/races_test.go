package integration

import (
	"fmt"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

// refilling returns two clients of a restarted master whose backup has k=old.
func refilling(t *testing.T) (p *pool, a, z *caller, tapA, tapZ *tap) {
	p = single(t)
	tapA, tapZ = newTap(t), newTap(t)
	a, z = p.client(tapA.install), p.client(tapZ.install)
	a.set("k", "old")
	a.awaitCalm()
	p.restart(p.M)
	return p, a, z, tapA, tapZ
}

func TestARefillNeverReplacesANewerWrite(t *testing.T) {
	p, a, z, tapA, _ := refilling(t)
	tapA.before(p.M, "add k", func() { z.set("k", "new") })
	r := a.get("k")
	assert.Equal(t, []string{"new", "new", "new"}, p.copies("k"))
	require.Error(t, a.swap("blind", r.CasID), "the reader saw only the old value")
}

// The race on Chain.copy.
func TestARefillThatRacesADeleteIsWithdrawnAtOnce(t *testing.T) {
	p, a, z, tapA, _ := refilling(t)
	tapA.before(p.M, "add k", func() { z.remove("k") })
	// Unlike a Get, an Update's read waits for its refill however long that takes.
	_, err := a.Update(t.Context(), "k", 0, func([]byte, bool) ([]byte, error) { return nil, io.EOF })
	require.ErrorIs(t, err, io.EOF)
	assert.Equal(t, []string{miss, miss, miss}, p.copies("k"))
}

// The same race, with the delete still on its way to the backup at the first re-check.
func TestARefillIsWithdrawnWhenTheDeleteReachesItsSourceLate(t *testing.T) {
	p, a, z, tapA, tapZ := refilling(t)
	z.read("another") // or its delete would find the connection to the master dead, and go there last
	tapZ.before(p.B, "delete k", func() {
		assert.True(t, waitFor(func() bool { return p.stats(p.M)["delete_misses"] > 0 }))
		assert.Equal(t, "old from backup", a.read("k"))
		// The deleter gets to settle before the reader checks again.
		tapA.before(p.B, "mg k f c u", func() { time.Sleep(timeout * 3 / 4) })
	})
	z.remove("k")
	time.Sleep(bound)
	require.NoError(t, a.Close())
	require.NoError(t, z.Close())
	assert.Equal(t, []string{miss, miss, miss}, p.copies("k"))
}

// The race on Chain.replay. Without Redis, only a knows of the missed write.
func TestAReplayDoesNotUndoAWriteThatIsStillOnItsWayToTheSource(t *testing.T) {
	simulatedWith(t, testcluster.Options{Masters: 1, Backups: 1}, func(t *testing.T, p *pool) {
		tapA, tapZ := newTap(t), newTap(t)
		a, z := p.linked(tapA.install), p.client(tapZ.install)
		a.lose(p.M, "master-0")
		a.set("k", "missed")
		awaitEqual(t, 0, func() int { return a.Stats().Unsettled }) // settling would hide the fault

		tapZ.before(p.B, "ms k", func() { time.Sleep(timeout / 2) })
		written := make(chan struct{})
		tapA.before(a.links[p.M], "mg k", func() {
			go func() { z.set("k", "new"); close(written) }()
			assert.True(t, waitFor(func() bool { return p.holds(p.M, "k") == "new" }))
		})
		a.heal(p.M)
		a.awaitCalm()
		<-written
		require.NoError(t, z.Close())
		assert.Equal(t, []string{"new", "new"}, p.copies("k"))
	})
}

// The race on Chain.repair.
func TestARepairLeavesAloneAKeyThatWasRewrittenMeanwhile(t *testing.T) {
	p, tapA := single(t), newTap(t)
	a := p.linked(tapA.install)
	a.lose(p.M, "master-0")
	a.lose(p.B, "backup-0")
	a.set("k", "missed")

	written := make(chan struct{})
	tapA.before(a.links[p.M], "mg k", func() { a.set("k", "new"); close(written) })
	a.heal(p.M)
	<-written
	time.Sleep(bound)
	require.NoError(t, a.Close())
	assert.Equal(t, []string{"new", miss, "new"}, p.copies("k"))
}

// The race at the top of settle.go.
func TestWritesThatCrossOnTheirWayLeaveEveryTierWithTheMasters(t *testing.T) {
	for _, test := range []struct {
		first, second string
		stall         time.Duration
	}{{"a", "z", 0}, {"a", miss, 0}, {miss, "z", 0}, {"a", "z", 3 * timeout}} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			simulated(t, func(t *testing.T, p *pool) {
				tp := newTap(t)
				a, z := p.client(tp.install), p.client()
				z.set("k", "old")
				overtaken := make(chan struct{})
				tp.before(p.Redis, recordPrefix+"k", func() { <-overtaken })
				tp.before(p.B, " k", func() {
					assert.True(t, waitFor(func() bool { return p.holds(p.M, "k") == test.first }))
					z.write("k", test.second)
					close(overtaken)
					time.Sleep(test.stall) // z has then settled before a's write lands
				})
				a.write("k", test.first)
				require.Equal(t, test.first, p.holds(p.B, "k"), "the writes did not cross")
				assert.Less(t, took(func() { p.awaitEverywhere("k", test.second) }), bound)
			})
		})
	}
}

func TestRacingWritersOnUnevenLinksLeaveOneResultOnEveryPath(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		clients, keys := []*caller{p.linked(), p.linked(), p.linked()}, names(40)
		for i, c := range clients {
			for j, s := range p.Servers() {
				c.links[s].SetDelay(time.Duration((i+j)%3) * 8 * time.Millisecond)
			}
		}
		together(len(clients)*len(keys), func(i int) {
			c, key, random := clients[i%3], keys[i/3], rand.New(rand.NewPCG(1, uint64(i)))
			for round := range 4 {
				time.Sleep(time.Duration(random.IntN(10)) * time.Millisecond)
				value := fmt.Sprint(i, round)
				if random.IntN(4) == 0 {
					_ = c.Append(t.Context(), item(key, value, 0)) // refused if the key is deleted
				} else {
					c.write(key, pick(random, value, value, miss))
				}
			}
		})
		time.Sleep(bound)
		final := p.inspect(p.M, keys...)
		reader := p.client()
		for _, s := range p.Servers() {
			for i, held := range p.inspect(s, keys...) {
				assert.Equal(t, final[i].value, held.value, keys[i])
				assert.Equal(t, final[i].value, reader.value(keys[i]), keys[i])
			}
			p.kill(s)
		}
	})
}

func TestCloseSettlesBeforeItReturns(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client()
		c.set("k", "ours")
		require.NoError(t, p.Plain(p.M).Set(item("k", "theirs", 0)))
		require.NoError(t, c.Close())
		assert.Equal(t, []string{"theirs", "theirs", "theirs"}, p.copies("k"))
	})
}

func TestSyncFillsATierUnderLiveSetsAndDeletes(t *testing.T) {
	t.Parallel()
	for _, to := range []client.Source{client.Backup, client.Redis} {
		t.Run(to.String(), func(t *testing.T) {
			p := single(t).busy()
			keys := names(1500)
			seeder := p.client(func(cfg *client.Config) { cfg.Backup, cfg.RedisURL = nil, "" })
			forEach(keys, func(key string) { seeder.setFor(key, "old", 600) })
			admin, z := p.client().Admin(), p.client()
			target := p.Servers()[to-client.Master]

			report, err := admin.Sync(t.Context(), client.SyncOptions{From: client.Master, To: to, DryRun: true})
			require.NoError(t, err)
			assert.Equal(t, client.SyncReport{Copied: len(keys)}, report)
			assert.Equal(t, miss, p.holds(target, "k0"))

			// Each writer has keys of its own, and the last third is left alone.
			want := make([]string, len(keys))
			stop := inBackground(t, 10, func(i, round int) {
				n := round%100*10 + i
				want[n] = []string{"new", miss}[(round/100+i)%2]
				z.write(keys[n], want[n])
			})
			report, err = admin.Sync(t.Context(), client.SyncOptions{From: client.Master, To: to, Rate: 1500})
			require.NoError(t, err)
			stop()
			assert.GreaterOrEqual(t, report.Copied, 500)
			require.NoError(t, z.Close())
			for _, s := range []*server{p.M, target} {
				for i, got := range p.inspect(s, keys...) {
					if want[i] != "" {
						require.Equal(t, want[i], got.value, keys[i])
						continue
					}
					require.Equal(t, "old", got.value, keys[i])
					require.InDelta(t, 550, got.ttl, 52, keys[i])
				}
			}
		})
	}
}

func TestACounterSeededFromRedisLosesToADelete(t *testing.T) {
	simulatedWith(t, testcluster.Options{Masters: 1, Redis: true}, func(t *testing.T, p *pool) {
		tapA := newTap(t)
		a, z := p.client(tapA.install), p.client()
		a.set("k", "41")
		a.awaitCalm()
		p.restart(p.M)
		tapA.before(p.M, "add k", func() { z.remove("k") })
		_, err := a.Increment(t.Context(), "k", 1)
		require.ErrorIs(t, err, memcache.ErrCacheMiss)
		assert.Equal(t, []string{miss, miss}, p.copies("k"))
	})
}

func TestASetWinsOverOneThatItsCallerGaveUpOn(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		tapA := newTap(t)
		a := p.client(tapA.install, longTimeout)
		acknowledged := make(chan error, 1)
		tapA.before(p.B, "delete k", func() { // the key's turn is taken, so both sets wait
			assert.ErrorIs(t, a.Set(hurried(t), item("k", "abandoned", 0)), client.ErrOutcomeUnknown)
			go func() { acknowledged <- a.Set(t.Context(), item("k", "acknowledged", 0)) }()
			time.Sleep(timeout / 4)
		})
		require.ErrorIs(t, a.Delete(t.Context(), "k"), memcache.ErrCacheMiss)
		require.NoError(t, <-acknowledged)
		p.awaitEverywhere("k", "acknowledged")
	})
}

// The race on Chain.refill.
func TestNothingIsRefilledWhileRedisCannotSayWhatTheBackupMissed(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		a, z := p.client(), p.linked()
		a.set("k", "old")
		a.awaitCalm()
		p.restart(p.M)
		p.freeze(p.Redis)
		z.lose(p.B, "backup-0")
		z.remove("k")
		assert.Equal(t, "old from backup", a.read("k"), "only z knows better")

		z.heal(p.B)
		p.thaw(p.Redis)
		p.awaitEverywhere("k", miss)
	})
}

func TestAWriteCountsAsUnsettledUntilItHasBeenReadBack(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		tap := newTap(t)
		c := p.client(tap.install)
		duringReadBack := make(chan int, 1)
		tap.before(p.M, "mg k f c u", func() { duringReadBack <- c.Stats().Unsettled })
		c.set("k", "v")
		assert.Equal(t, 1, <-duringReadBack)
		c.awaitCalm()
	})
}

func TestSettlingADeleteWithoutRedisDoesNotUndoALaterOne(t *testing.T) {
	p := single(t)
	a, z := p.linked(), p.linked()
	a.set("k", "first")
	a.awaitCalm()
	p.kill(p.Redis)
	z.remove("k")
	z.lose(p.M, "master-0") // before it reads its delete back
	a.set("k", "old")
	a.lose(p.M, "master-0")
	a.remove("k")

	z.heal(p.M)
	awaitEqual(t, 0, func() int { return z.Stats().Unsettled })
	assert.Equal(t, miss, p.holds(p.B, "k"))
}

// The race at newWritten.
func TestAMasterThatRestartsDuringAWriteLeavesItsMirrorsAlone(t *testing.T) {
	for _, write := range []string{"set", "replace"} {
		t.Run(write, func(t *testing.T) {
			simulated(t, func(t *testing.T, p *pool) {
				tp := newTap(t)
				a := p.client(tp.install)
				a.set("k", "old")
				a.awaitCalm()
				tp.before(p.B, "ms k", func() {
					assert.True(t, waitFor(func() bool { return p.holds(p.M, "k") == "new" }))
					p.restart(p.M)
					assert.True(t, waitFor(func() bool { a.read("other"); return a.node("master-0").State == client.Warming }))
				})
				require.NoError(t, a.writes()[write](item("k", "new", 0)))
				a.awaitCalm()
				assert.Equal(t, []string{"new", "new"}, p.copies("k")[1:])
			})
		})
	}
}
