package failover

import (
	"sync"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/journal"
)

func TestEachStrategyMovesOnlyWhatItShould(t *testing.T) {
	repair := func(c *reconciler, rt *route) strategy {
		rt.master().missed.Record(rt.key, false).Wait()
		return c.repair(journal.Entry{})
	}
	check := func(c *reconciler, _ *route) strategy { return c.check }
	refill := func(c *reconciler, _ *route) strategy { return c.refill }
	sync := func(c *reconciler, rt *route) strategy { return c.addFrom(Master, false) }
	settleA := func(c *reconciler, rt *route) strategy {
		w := newUnsettled(rt.changeTo(itemOf(rt.key, "a"), time.Now()), rt.master(), rt.master().incarnation())
		return c.settle(&w)
	}
	for _, tc := range []struct {
		name          string
		strategy      func(*reconciler, *route) strategy
		to            Source
		before, after []string
		err           error
	}{
		{"repair copies the other ring", repair, Master, []string{"a", "z", "z"}, []string{"z", "z", "z"}, nil},
		{"repair removes what has no source", repair, Master, []string{"a", "", ""}, []string{"", "", ""}, nil},
		{"repair keeps what Redis has too", repair, Master, []string{"a", "", "a"}, []string{"a", "", "a"}, nil},
		{"check copies the master", check, Redis, []string{"z", "z", "a"}, []string{"z", "z", "z"}, nil},
		{"refill adds", refill, Master, []string{"", "z", ""}, []string{"z", "z", ""}, nil},
		{"refill replaces nothing", refill, Master, []string{"a", "z", ""}, []string{"a", "z", ""}, errPresent},
		{"sync adds", sync, Redis, []string{"z", "", ""}, []string{"z", "", "z"}, nil},
		{"sync replaces nothing", sync, Backup, []string{"z", "a", ""}, []string{"z", "a", ""}, errPresent},
		{"sync skips what is gone", sync, Backup, []string{"", "", ""}, []string{"", "", ""}, errSkipped},
		{"settling replaces its own write", settleA, Backup, []string{"z", "a", "a"}, []string{"z", "z", "a"}, nil},
		{"settling leaves another's", settleA, Backup, []string{"z", "b", "a"}, []string{"z", "b", "a"}, nil},
	} {
		t.Run(tc.name, func(t *testing.T) {
			onServers(t, func(t *testing.T, s *servers) {
				p := s.pool()
				c, rt := newReconciler(p), routeOf(t, p)
				give(t, rt, tc.before...)
				to, _ := rt.in(tc.to)
				var outcomes []error
				c.reconcile(t.Context(), []transfer{{"k", to, tc.strategy(c, rt)}}, false, func(_ int, err error) { outcomes = append(outcomes, err) })
				assert.Equal(t, []error{tc.err}, outcomes)
				assert.Equal(t, tc.after, valuesOf(t, rt))
			})
		})
	}
}

// The race at hasChanged.
func TestARepairIsTriedAgainIfAMasterThatMatchedHasChanged(t *testing.T) {
	for name, winner := range map[string]string{"a Set": "z", "a Delete": ""} {
		t.Run(name, func(t *testing.T) {
			onServers(t, func(t *testing.T, s *servers) {
				p := s.pool()
				c, rt := newReconciler(p), routeOf(t, p)
				give(t, rt, winner, winner, winner)
				rt.master().missed.Record("k", false).Wait()
				before, err := rt.master().inspect("k")
				require.NoError(t, err)
				give(t, rt, "a")

				repair := c.repair(journal.Entry{})
				require.ErrorIs(t, repair(rt, before), memcache.ErrCASConflict)
				c.reconcile(t.Context(), []transfer{{"k", rt.master(), repair}}, true, func(_ int, err error) { assert.NoError(t, err) })
				assert.Equal(t, []string{winner, winner, winner}, valuesOf(t, rt))
			})
		})
	}
}

// The second race at settle.
func TestMirrorsFollowAWriteThatWonOnAMasterUnderRepair(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		p := s.pool()
		c, rt := newReconciler(p), routeOf(t, p)
		require.NoError(t, (&writer{pool: p, reconciler: c}).set(rt, itemOf("k", "ours"), 0))
		give(t, rt, "theirs")
		rt.master().missed.Record("k", false).Wait()
		(&settler{pool: p, reconciler: c, queue: c.unsettled, busy: make(map[task]int)}).drain(t.Context())

		e, _ := rt.master().missed.Lookup("k")
		rt.master().missed.Clear(e)
		for _, m := range rt.mirrors() {
			newSurveyor(p).survey(t.Context())
			(&replayer{pool: p, surveyor: newSurveyor(p), reconciler: c}).replayShared(t.Context(), m, m.checks)
		}
		assert.Equal(t, []string{"theirs", "theirs", "theirs"}, valuesOf(t, rt))
	})
}

// A notice would make the maker of the master's copy take it back from both rings: see recheck.
func TestACheckThatOnlyCorrectsTheExpiryLeavesNoNotice(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		p := s.pool()
		c, rt := newReconciler(p), routeOf(t, p)
		give(t, rt, "v", "v")
		backup, touch := rt.homes[1], change{key: "k", item: &memcache.Item{Key: "k", Expiration: 100}, touch: true}
		require.NoError(t, rt.master().write(touch, func() {}).err)

		c.reconcile(t.Context(), []transfer{{"k", backup, c.check}}, true, func(_ int, err error) { assert.NoError(t, err) })
		held, err := backup.inspect("k")
		require.NoError(t, err)
		assert.InDelta(t, 100, held.Expiration, 2)
		assert.False(t, held.mayBeCopy())
	})
}

// A swap that fails leaves a notice too, and a counter may come back to the value that was copied.
func TestAWriteOfTheSameValueIsNotTakenForACopy(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		p := s.pool()
		c, rt := newReconciler(p), routeOf(t, p)
		give(t, rt, "", "v")
		require.NoError(t, c.refill(rt, snapshot{replica: rt.master()}))
		give(t, rt, "v", "v")
		failed := c.put(rt.changeTo(itemOf("k", "v"), time.Now()), snapshot{replica: rt.homes[1]})
		require.ErrorIs(t, failed, memcache.ErrNotStored)

		(&settler{pool: p, reconciler: c, queue: c.unsettled, busy: make(map[task]int)}).drain(t.Context())
		assert.Equal(t, []string{"v", "v", ""}, valuesOf(t, rt))
	})
}

// Redis may have been repaired from the backup while the master was out of reach.
func TestACheckThatCorrectsTheBackupGoesOnToRedis(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		rt := routeOf(t, s.replayingChain().pool)
		give(t, rt, "won", "lost", "lost")
		rt.homes[1].checks.Record("k", false).Wait()
		time.Sleep(10 * timeout)
		assert.Equal(t, []string{"won", "won", "won"}, valuesOf(t, rt))
	})
}

func TestARedisRecordThatHoldsNoLiveValueSparesNoOldOne(t *testing.T) {
	for name, leave := range map[string]func(rt *route, redis *replica) error{
		"expired": func(rt *route, redis *replica) error {
			item := itemOf("k", "")
			item.Expiration = 1
			return redis.write(rt.changeTo(item, time.Now()), func() {}).err
		},
		"only a lease": func(_ *route, redis *replica) error {
			_, err := redis.lease("k", 1, snapshot{})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			onServers(t, func(t *testing.T, s *servers) {
				p := s.pool()
				c, rt := newReconciler(p), routeOf(t, p)
				require.NoError(t, rt.master().write(rt.changeTo(itemOf("k", ""), time.Now()), func() {}).err)
				require.NoError(t, leave(rt, rt.homes[2]))
				rt.master().missed.Record("k", false).Wait()
				time.Sleep(2 * time.Second)

				c.reconcile(t.Context(), []transfer{{"k", rt.master(), c.repair(journal.Entry{})}}, true, func(_ int, err error) { assert.NoError(t, err) })
				held, err := rt.master().inspect("k")
				require.NoError(t, err)
				assert.False(t, held.found)
			})
		})
	}
}

// The race at recheck, where the third tier has been given the copy too.
func TestCopiesOfADeletedValueDoNotConfirmEachOther(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		p, z := s.pool(), s.pool()
		c, rt, theirs := newReconciler(p), routeOf(t, p), routeOf(t, z)
		give(t, rt, "v")
		for _, m := range rt.mirrors() {
			require.NoError(t, c.addFrom(Master, false)(rt, snapshot{replica: m}))
		}
		require.NoError(t, theirs.master().write(change{key: "k"}, func() {}).err)
		require.NoError(t, newReconciler(z).refill(theirs, snapshot{replica: theirs.master()}))

		(&settler{pool: p, reconciler: c, queue: c.unsettled, busy: make(map[task]int)}).drain(t.Context())
		assert.Equal(t, []string{"", "", ""}, valuesOf(t, rt))
	})
}

// A conflict would end a check or settling, as if the write that caused it had taken over.
func TestAVoidedTokenIsNoConflict(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		p := s.pool()
		rt := routeOf(t, p)
		give(t, rt, "won", "lost")
		target, err := rt.homes[1].inspect("k")
		require.NoError(t, err)
		require.NoError(t, rt.homes[1].voidTokens(target))
		assert.ErrorIs(t, newReconciler(p).check(rt, target), errVoided)
	})
}

// The write that the backup missed may have reached only Redis, and so have nobody to settle it.
func TestARepairOfTheBackupComparesRedis(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		rt := routeOf(t, s.replayingChain().pool)
		give(t, rt, "the master's", "old", "other")
		rt.homes[1].missed.Record("k", false).Wait()
		time.Sleep(10 * timeout)
		assert.Equal(t, []string{"the master's", "the master's", "the master's"}, valuesOf(t, rt))
	})
}

func TestACopyOfAWriteStaysWhenARepairEmptiesItsSource(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		p := s.pool()
		c, rt := newReconciler(p), routeOf(t, p)
		give(t, rt, "won", "", "lost")
		source, _ := rt.master().inspect("k")
		target, _ := rt.homes[2].inspect("k")
		require.NoError(t, c.copy(rt, source, target))
		require.NoError(t, c.put(change{key: "k"}, source))

		(&settler{pool: p, reconciler: c, queue: c.unsettled, busy: make(map[task]int)}).drain(t.Context())
		assert.Equal(t, []string{"", "", "won"}, valuesOf(t, rt))
	})
}

func TestACopyThatOnlyChangesTheExpiryDoesNotFollowItsSourceToNothing(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		p := s.pool()
		c, rt := newReconciler(p), routeOf(t, p)
		give(t, rt, "v", "", "v")
		source, target := inspect(t, rt.master()), inspect(t, rt.homes[2])
		source.Expiration = 100
		c.withdraw(rt.master(), "k", source.digest())

		require.NoError(t, c.copy(rt, source, target))
		assert.Equal(t, []string{"", "", "v"}, valuesOf(t, rt))
		assert.EqualValues(t, 100, inspect(t, rt.homes[2]).Expiration)
	})
}

func TestACopyThatWasWrittenAgainIsNotTakenBackWhenItsSourceIsGivenTheSame(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		p := s.pool()
		c, rt := newReconciler(p), routeOf(t, p)
		give(t, rt, "", "v")
		require.NoError(t, c.refill(rt, inspect(t, rt.master())))
		give(t, rt, "v", "lost")
		settler := &settler{pool: p, reconciler: c, queue: c.unsettled, busy: make(map[task]int)}
		var running sync.WaitGroup
		settler.settleAll(&running, settler.latestDue(), func(*unsettled) bool { return true })
		running.Wait()

		require.NoError(t, c.put(rt.changeTo(itemOf("k", "v"), time.Now()), inspect(t, rt.homes[1])))
		settler.drain(t.Context())
		assert.Equal(t, []string{"v", "v", ""}, valuesOf(t, rt))
	})
}

func TestASettledWriteIsNotTakenBackForAVoidedTokenAndAFailedSwap(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		p := s.pool()
		c, rt := newReconciler(p), routeOf(t, p)
		settler, master := &settler{pool: p, reconciler: c, queue: c.unsettled, busy: make(map[task]int)}, rt.master()
		give(t, rt, "won", "lost", "lost")
		c.settleLater(newUnsettled(rt.changeTo(itemOf("k", "lost"), time.Now()), master, master.incarnation()))
		var running sync.WaitGroup
		settler.settleAll(&running, settler.latestDue(), func(*unsettled) bool { return true })
		running.Wait()

		held, err := master.inspect("k")
		require.NoError(t, err)
		require.NoError(t, master.voidTokens(held))
		require.Error(t, master.swap(change{key: "k", item: itemOf("k", "won"), notice: true}, held).err)
		settler.drain(t.Context())
		assert.Equal(t, []string{"won", "won", "won"}, valuesOf(t, rt))
	})
}

func TestACopyIsAlsoTakenBackFromARestartedSourceThatWasRefilledWithIt(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		p, other := s.pool(), s.pool()
		c, rt := newReconciler(p), routeOf(t, p)
		give(t, rt, "deleted")
		require.NoError(t, c.addFrom(Master, false)(rt, snapshot{replica: rt.homes[1]}))
		s.master.Restart() // which hides that the key was deleted meanwhile
		theirs := routeOf(t, other)
		require.NoError(t, theirs.master().ping(t.Context()))
		require.NoError(t, newReconciler(other).refill(theirs, snapshot{replica: theirs.master()}))

		(&settler{pool: p, reconciler: c, queue: c.unsettled, busy: make(map[task]int)}).drain(t.Context())
		assert.Equal(t, []string{"", "", ""}, valuesOf(t, rt))
	})
}
