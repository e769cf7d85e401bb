package history

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/twinring/twinring/client"
)

// The hand-made histories are of one key, and of clients 1 and 2 in seats 1 and 2.
// Times are in milliseconds, and a call takes one.
const caseKey = LockPrefix + "k" // so that its adds count as locks

func ms(from, to int) Span {
	return Span{Moment(from) * time.Millisecond, Moment(to) * time.Millisecond}
}

func did(at, who int, o Op, result Outcome, value string) Call {
	return Call{Client: who, Op: o, Key: caseKey, When: ms(at, at+1), Outcome: result, Value: value}
}

func set(at, who int, value string) Call { return did(at, who, Set, OK, value) }

func setFor(at int, ttl time.Duration) Call {
	return new(set(at, 1, "b")).with(func(c *Call) { c.TTL = ttl })
}

func got(at, who int, value string, from client.Source) Call {
	c := did(at, who, Get, OK, value)
	c.Source = from
	return c
}

func loaded(from, to, who int, value string) Call {
	return Call{Client: who, Op: Load, Key: caseKey, When: ms(from, to), Asked: ms(from, to).From, Outcome: OK, Value: value}
}

func looked(at int, held ...string) Call {
	return Call{Op: Inspect, Key: caseKey, When: ms(at, at+1), Outcome: OK, Held: [3]string(held)}
}

func (c *Call) with(change func(*Call)) Call {
	change(c)
	return *c
}

func token(c Call) Call { return c.with(func(c *Call) { c.Token = 7 }) }
func counted(at int, n uint64) Call {
	return new(did(at, 1, Increment, OK, "")).with(func(c *Call) { c.Number = CounterStart + n })
}

func fault(kind Kind, n Node, seat, from, to int) Fault {
	return Fault{Kind: kind, Node: n, Seat: seat, When: ms(from, to), Sure: ms(from, to)}
}

type story struct {
	name       string
	faults     []Fault
	calls      []Call
	writerDies int // client 1's death, if not zero
	// moves has the joiner replace the master: both are written from 2 s, and it alone is read from 5 s and written from 6 s.
	moves bool

	breaks  Rule
	excused Limit
}

func (h story) judged(caps Caps) (*Verdict, []Violation) {
	always := Span{-time.Hour, Forever}
	tl := &Timeline{RingSize: 1, VirtualTime: true, Faults: h.faults, Lives: map[int]Life{1: {Seat: 1, Span: always}, 2: {Seat: 2, Span: always}}}
	if h.writerDies != 0 {
		tl.Lives[1] = Life{Seat: 1, Span: ms(-9999, h.writerDies)}
	}
	if old, next, both := [][]Node{{Master0}}, [][]Node{{Joiner}}, [][]Node{{Master0}, {Joiner}}; h.moves {
		tl.Placings = []Placing{{-Forever, old, old}, {2 * time.Second, old, both}, {4 * time.Second, both, both}, {5 * time.Second, next, both}, {6 * time.Second, next, next}}
	}
	var calls []*Call
	for _, c := range h.calls {
		calls = append(calls, &c)
	}
	slices.SortStableFunc(calls, func(a, b *Call) int { return cmp.Compare(a.When.From, b.When.From) })
	v := NewVerdict(caps)
	return v, v.Check(tl, calls)
}

func TestCheckerOnHandMadeHistories(t *testing.T) {
	homes := HomesOf(caseKey, 1)
	master, backup := homes[0], homes[1]
	frozen := func(nodes ...Node) (faults []Fault) {
		for _, n := range nodes {
			faults = append(faults, fault(Freeze, n, EverySeat, 2000, 3000))
		}
		return faults
	}
	killed := []Fault{fault(Kill, master, EverySeat, 2000, 3000)}
	evictedAt := func(at int) []Fault {
		return []Fault{killed[0], {Kind: Evict, Node: master, Seat: EverySeat, When: ms(at, at), Key: caseKey}}
	}
	noRedis := append(frozen(master), fault(Cut, Redis, 2, 2000, 9000))
	redisLost := append(frozen(master), fault(Kill, Redis, EverySeat, 2600, 2700))
	first := set(0, 1, "a")
	oldSeen := func(at, who int) []Call { return []Call{first, set(2500, 1, "b"), got(at, who, "a", client.Master)} }
	expiring := new(first).with(func(c *Call) { c.TTL = time.Second })
	flagged := new(got(4000, 2, "a", client.Redis)).with(func(c *Call) { c.Stale = true })
	tokenRead, add := token(got(10, 1, "a", client.Master)), did(0, 1, Add, OK, "0")
	slow := new(got(2500, 1, "a", client.Backup)).with(func(c *Call) { c.When.To += Timeout })
	cutOff, backupLost := fault(Cut, master, 2, 2000, 9000), fault(Kill, backup, EverySeat, 2700, 2800)
	lostAfter := func(writes ...Call) []Call { return append(writes, did(5000, 2, Get, Miss, "")) }
	onlyBackupAfterCut := func(from int) []Fault {
		return []Fault{fault(Cut, backup, 1, from, 4000), fault(Kill, master, EverySeat, 4500, 9000), fault(Kill, Redis, EverySeat, 4500, 9000)}
	}
	failsAfter := func(writes ...Call) []Call { return append(writes, did(5000, 2, Get, Failed, "")) }
	writerAlone := []Fault{fault(Kill, master, EverySeat, 1900, 2000), fault(Cut, backup, 1, 2000, 9000), fault(Cut, Redis, 1, 2000, 9000)}
	writerOnlyOnBackup := []Fault{fault(Cut, master, 1, 2000, 4500), fault(Cut, Redis, 1, 2000, 9000)}
	listOutOfReach := []Fault{fault(Cut, master, 1, 0, 500), fault(Cut, backup, 1, 2000, 4000), fault(Cut, Redis, 2, 2000, 4000)}
	undoneFill := []Call{loaded(4000, 4100, 2, "x"), did(4050, 1, Delete, Miss, ""), set(4800, 2, "a")}
	deletedThenSeen := []Call{first, did(2500, 1, Delete, OK, ""), got(5000, 1, "a", client.Master)}
	slowUnknown := new(did(5000, 1, Set, Unknown, "b")).with(func(c *Call) { c.When.To += 2 * Timeout })
	missedByMaster := fault(Cut, master, 2, 2000, 2550)
	noSource := []Fault{missedByMaster, backupLost}
	inspectedAfterNewerWrite := func(held ...string) []Call {
		return []Call{set(2500, 2, "a"), set(2600, 1, "b"), looked(9000, held...)}
	}
	missedThenLost := []Call{set(2500, 2, "a"), did(9000, 1, Get, Miss, "")}

	tallied := func(at, who int, n uint64) Call {
		return new(did(at, who, Increment, OK, "")).with(func(c *Call) { c.Key, c.Number = TallyPrefix, n })
	}
	oldHomeDies := []Fault{fault(Kill, master, EverySeat, 6500, 9000)}

	stories := []story{
		{name: "set fails with Redis up", faults: frozen(master, backup), calls: []Call{did(2500, 1, Set, Failed, "a")}, breaks: WritesSucceed},
		{name: "set fails with nothing up", faults: frozen(homes[:]...), calls: []Call{did(2500, 1, Set, Failed, "a")}},
		{name: "read fails with the backup up", faults: killed, calls: []Call{did(2500, 1, Get, Failed, "")}, breaks: ReadsSucceed},
		{name: "settling misses the backup", faults: onlyBackupAfterCut(200), calls: failsAfter(first, set(10, 2, "b")), breaks: ReadsSucceed},
		{name: "settled before the cut", faults: onlyBackupAfterCut(1100), calls: failsAfter(first, set(10, 2, "b")), breaks: ReadsSucceed},
		{name: "settling waits for the master", faults: append(onlyBackupAfterCut(1100), fault(Freeze, master, EverySeat, 200, 1200)), calls: failsAfter(first, set(10, 2, "b")), breaks: ReadsSucceed},
		{name: "a lone write needs no settling", faults: onlyBackupAfterCut(200), calls: failsAfter(first), breaks: ReadsSucceed},
		{name: "restart causes a miss", faults: killed, calls: []Call{first, did(5000, 2, Get, Miss, "")}, breaks: HeldIsFound},
		{name: "restart while settling causes a miss", faults: killed, calls: []Call{first, set(1900, 1, "b"), did(5000, 2, Get, Miss, "")}, breaks: HeldIsFound},
		{name: "miss after an unknown delete", calls: []Call{did(-10, 1, Delete, Unknown, ""), first, did(5000, 2, Get, Miss, "")}, faults: []Fault{fault(Freeze, EveryNode, EverySeat, -20, -5)}},
		{name: "settling spreads a repair's removal", faults: []Fault{cutOff, backupLost}, calls: lostAfter(set(2500, 2, "a"), set(2600, 1, "b")), breaks: HeldIsFound},
		{name: "the newer writer finds its write removed", faults: noSource, calls: []Call{set(2500, 2, "a"), set(2600, 1, "b"), did(9000, 1, Get, Miss, "")}, breaks: HeldIsFound},
		{name: "repair has a source", faults: []Fault{cutOff}, calls: lostAfter(set(2500, 2, "a"), set(2600, 1, "b")), breaks: HeldIsFound},
		{name: "nothing to repair", faults: []Fault{cutOff, backupLost}, calls: lostAfter(first, set(2600, 1, "b")), breaks: HeldIsFound},
		{name: "only the mirrors had it", faults: []Fault{cutOff, backupLost}, calls: lostAfter(set(2500, 2, "a")), breaks: HeldIsFound},
		{name: "repair has only a mirror's copy", faults: noSource, calls: missedThenLost, excused: NoCleanSource},
		{name: "repair has the backup's copy", faults: noSource[:1], calls: missedThenLost, breaks: HeldIsFound},
		{name: "only a tier that missed a write answers", faults: onlyBackupAfterCut(200), calls: failsAfter(set(300, 1, "a")), excused: AwaitingRepair},
		{name: "restart unseen without Redis", faults: append(killed, fault(Kill, master, EverySeat, -3600100, -3599900), fault(Cut, Redis, 2, 0, 9000)), calls: lostAfter(first), excused: UnseenRestart},
		{name: "restart unseen with Redis", faults: append(killed, fault(Kill, master, EverySeat, -3600100, -3599900)), calls: lostAfter(first), breaks: HeldIsFound},
		{name: "slow write meets a copier", faults: killed, calls: []Call{first, slowUnknown}, excused: SlowAndRaced},
		{name: "slow write with nothing to copy", calls: []Call{first, slowUnknown}, breaks: WritesSucceed},
		{name: "fast write meets a copier", faults: killed, calls: []Call{first, did(5000, 1, Set, Unknown, "b")}, breaks: WritesSucceed},
		{name: "repair removes the last copy", faults: noSource, calls: inspectedAfterNewerWrite("", "", ""), breaks: LastCopyStays},
		{name: "repair leaves the last copy", faults: noSource, calls: inspectedAfterNewerWrite("", "", "b")},
		{name: "last copy goes with Redis lost too", faults: append(noSource, fault(Kill, Redis, EverySeat, 2700, 2800)), calls: inspectedAfterNewerWrite("", "", ""), excused: NoCleanSource},
		{name: "every tier loses the last copy", faults: []Fault{fault(Kill, EveryNode, EverySeat, 2700, 2800)}, calls: inspectedAfterNewerWrite("", "", "")},
		{name: "later calls pay", faults: frozen(master), calls: append(slices.Repeat([]Call{slow}, 20), first), breaks: DeadIsFree},

		{name: "old value with no fault", calls: oldSeen(2600, 2), breaks: WritesAreSeen},
		{name: "old value during the write", calls: oldSeen(2500, 2)},
		{name: "writer sees the past", faults: frozen(master), calls: oldSeen(3100, 1), breaks: NoGoingBack},
		{name: "another sees it in time", faults: frozen(master), calls: oldSeen(3900, 2), excused: OneSecond},
		{name: "another sees it too late", faults: frozen(master), calls: oldSeen(4100, 2), breaks: NoGoingBack},
		{name: "only the writer is cut off", faults: []Fault{fault(Cut, master, 1, 2000, 9000)}, calls: oldSeen(3600, 2), breaks: NoGoingBack},
		{name: "reader without Redis", faults: noRedis, calls: oldSeen(4100, 2), excused: WithoutRedis},
		{name: "writer has reached the node", faults: noRedis, calls: oldSeen(6100, 2), breaks: NoGoingBack},
		{name: "only the writer is lost", faults: frozen(master), writerDies: 2600, calls: oldSeen(4100, 2), breaks: NoGoingBack},
		{name: "only Redis is lost", faults: redisLost, calls: oldSeen(4100, 2), breaks: NoGoingBack},
		{name: "both are lost", faults: redisLost, writerDies: 2600, calls: oldSeen(9000, 2), excused: ForgottenMiss},
		{name: "unknown write lands late", faults: frozen(homes[:]...), calls: []Call{did(2500, 1, Set, Unknown, "a"), set(5000, 1, "b"), got(6000, 2, "a", client.Master)}},
		{name: "refill from a backup that only the writer doubts", faults: writerAlone, calls: deletedThenSeen, excused: UnknownMiss},
		{name: "refill from a backup that Redis lists", faults: writerAlone[:2], calls: deletedThenSeen, breaks: NoGoingBack},
		{name: "refill undoes a set that only the writer knows was missed", faults: writerAlone, calls: oldSeen(5000, 1), excused: UnknownMiss},
		{name: "refill undoes a set that Redis lists", faults: writerAlone[:2], calls: oldSeen(5000, 1), breaks: NoGoingBack},
		{name: "replay spreads the miss of a master that only the writer doubts", faults: writerOnlyOnBackup, calls: []Call{did(2100, 1, Delete, OK, ""), set(4000, 1, "b"), did(5000, 1, Get, Miss, "")}, excused: UnknownMiss},
		{name: "nothing to replay, so no miss to spread", faults: writerOnlyOnBackup, calls: []Call{set(4000, 1, "b"), did(5000, 1, Get, Miss, "")}, breaks: HeldIsFound},
		{name: "a check copies a master that only the writer doubts", faults: writerOnlyOnBackup, calls: []Call{set(1900, 1, "a"), set(4000, 1, "b"), got(9500, 1, "a", client.Master)}, excused: UnknownMiss},
		{name: "nothing to check, so the master is repaired", faults: writerOnlyOnBackup, calls: []Call{first, set(4000, 1, "b"), got(9500, 1, "a", client.Master)}, breaks: NoGoingBack},
		{name: "the backup's miss, with the master's list out of reach", faults: listOutOfReach, calls: []Call{set(3000, 1, "a"), did(3100, 2, Get, Miss, "")}, excused: WithoutRedis},
		{name: "the backup's miss, though the master has no list", faults: listOutOfReach[1:], calls: []Call{set(3000, 1, "a"), did(3100, 2, Get, Miss, "")}, breaks: HeldIsFound},
		{name: "refill races a delete", faults: killed, calls: []Call{first, did(5000, 1, Delete, OK, ""), got(5500, 2, "a", client.Master)}, excused: CopyRacesDelete},
		{name: "refill races an expiry", faults: killed, calls: []Call{first, setFor(5000, time.Second), got(5500, 2, "a", client.Master)}, excused: CopyRacesDelete},
		{name: "refill races an eviction", faults: evictedAt(5100), calls: []Call{first, set(5000, 1, "b"), got(5500, 2, "a", client.Master)}, excused: CopyRacesDelete},
		{name: "refill undoes a write after an eviction", faults: evictedAt(4900), calls: []Call{first, set(5000, 1, "b"), got(5500, 2, "a", client.Master)}, breaks: WritesAreSeen},
		{name: "refill undoes a write that has not expired", faults: killed, calls: []Call{first, setFor(5000, time.Minute), got(5500, 2, "a", client.Master)}, breaks: WritesAreSeen},
		{name: "the check after an undone fill races a delete", calls: append(undoneFill, did(5000, 1, Delete, OK, ""), got(5500, 2, "a", client.Master)), excused: CopyRacesDelete},
		{name: "nothing was undone, so nothing is copied", calls: append(undoneFill[1:], did(5000, 1, Delete, OK, ""), got(5500, 2, "a", client.Master)), breaks: WritesAreSeen},
		{name: "refill is never withdrawn", faults: killed, calls: []Call{first, did(5000, 1, Delete, OK, ""), got(6100, 2, "a", client.Master)}, breaks: WritesAreSeen},

		{name: "token outlives its node", faults: killed, calls: []Call{first, tokenRead, token(did(5000, 1, CAS, OK, "b"))}, breaks: TokenOfDead},
		{name: "token outlives a freeze", faults: frozen(master), calls: []Call{first, tokenRead, token(did(5000, 1, CAS, OK, "b"))}},
		{name: "token outlives its item", calls: []Call{first, tokenRead, set(20, 2, "b"), token(did(30, 1, CAS, OK, "c"))}, breaks: TokenOfOld},

		{name: "two loaders", calls: []Call{loaded(0, 100, 1, "a"), loaded(50, 150, 2, "b")}, breaks: OneLoader},
		{name: "two loaders and a delete", calls: []Call{loaded(0, 100, 1, "a"), did(20, 1, Delete, Miss, ""), loaded(50, 150, 2, "b")}},
		{name: "two loaders and a cut", faults: []Fault{fault(Cut, master, 2, 0, 200)}, calls: []Call{loaded(0, 100, 1, "a"), loaded(50, 150, 2, "b")}, excused: Partition},
		{name: "load undoes a delete", calls: []Call{loaded(0, 100, 1, "a"), did(20, 2, Delete, Miss, ""), got(200, 1, "a", client.Master)}, breaks: LoadsLose},

		{name: "a healed pool lacks a copy", calls: []Call{first, new(looked(61000, "a", "", "a")).with(func(c *Call) { c.Healed = true })}, breaks: SelfHeals},
		{name: "copies differ", calls: []Call{first, set(0, 2, "b"), looked(1100, "a", "a", "b")}, breaks: CopiesAgree},
		{name: "copies differ too soon", calls: []Call{first, set(0, 2, "b"), looked(900, "a", "a", "b")}},
		{name: "a copy is absent", calls: []Call{first, looked(1100, "a", "", "a")}},
		{name: "a racing writer dies", writerDies: 500, calls: []Call{first, set(0, 2, "b"), looked(1100, "b", "a", "b")}, excused: WriterDies},

		{name: "outage is a miss", faults: frozen(homes[:]...), calls: []Call{did(2500, 1, Get, Miss, "")}, breaks: OutageIsError},
		{name: "expired and unflagged", calls: []Call{expiring, got(4000, 2, "a", client.Redis)}, breaks: ExpiredIsStale},
		{name: "expired and flagged", calls: []Call{expiring, flagged}},
		{name: "flagged and unexpired", calls: []Call{first, flagged}, breaks: AnswerIsTrue},
		{name: "dead tier is named", faults: killed, calls: []Call{first, got(2500, 2, "a", client.Master)}, breaks: AnswerIsTrue},
		{name: "value from nowhere", calls: []Call{got(0, 2, "a", client.Master)}, breaks: AnswerIsTrue},

		{name: "failover frees a lock", faults: killed, calls: []Call{add, did(2500, 1, Add, OK, "b")}, breaks: LockIsHeld},
		{name: "counter rewinds", faults: frozen(master, backup), calls: []Call{add, counted(10, 1), counted(4000, 1)}, breaks: CounterIsExact},
		{name: "counter skips", calls: []Call{add, counted(10, 2)}, breaks: CounterIsExact},
		{name: "unknown increment counts", calls: []Call{add, did(5, 1, Increment, Unknown, ""), counted(10, 2)}},
		{name: "failover loses a counter", faults: killed, calls: []Call{add, did(2500, 1, Increment, Miss, "")}, breaks: CounterIsExact},
		{
			name: "delay piles up", faults: []Fault{fault(Slow, Backup0, 1, 0, 5000)},
			calls: []Call{new(set(10, 1, "a")).with(func(c *Call) { c.When = ms(10, 4500) })}, breaks: DelayIsBounded,
		},
		{name: "strange error", calls: []Call{did(0, 1, Add, Broken, "a")}, breaks: ErrorIsKnown},

		{name: "a move fails a lock", moves: true, calls: []Call{did(4500, 1, Add, Failed, "a")}, breaks: MoveFailsNothing},
		{name: "Redis is lost at the switch", moves: true, faults: []Fault{fault(Cut, Redis, 1, 3900, 5000)}, calls: []Call{did(4500, 1, Add, Failed, "a")}, excused: UnconfirmedSwitch},
		{name: "a move loses an increment", moves: true, calls: []Call{tallied(3900, 1, 7), tallied(4100, 2, 7)}, breaks: MoveLosesNoIncrement},
		{name: "a former home's death excuses nothing", moves: true, faults: oldHomeDies, calls: []Call{tallied(8000, 1, 7), tallied(8100, 2, 7)}, breaks: MoveLosesNoIncrement},
		{name: "the new home answers for a dead one", moves: true, faults: oldHomeDies, calls: []Call{first, got(8000, 2, "a", client.Master)}},
		{name: "a dead new home answers", moves: true, faults: []Fault{fault(Kill, Joiner, EverySeat, 7000, 9000)}, calls: []Call{first, got(8000, 2, "a", client.Master)}, breaks: AnswerIsTrue},
	}
	for _, h := range stories {
		t.Run(h.name, func(t *testing.T) {
			v, violations := h.judged(nil)
			var breaks Rule
			for _, found := range violations {
				breaks += found.Rule
			}
			var excused Limit
			for l := range v.excused {
				excused += l
			}
			assert.Equal(t, h.breaks, breaks)
			assert.Equal(t, h.excused, excused)
		})
	}
	for _, r := range allRules() {
		assert.True(t, slices.ContainsFunc(stories, func(h story) bool { return h.breaks == r }), "no case breaks %q", r)
	}
	for _, l := range allLimits() {
		assert.True(t, slices.ContainsFunc(stories, func(h story) bool { return h.excused == l }), "no case is excused by %q", l)
	}
}

func TestACaseWithinALimitExercisesNothing(t *testing.T) {
	faults := []Fault{fault(Freeze, HomesOf(caseKey, 1)[0], EverySeat, 2000, 3000)}
	readAt := func(at int, value string) *Verdict {
		v, _ := story{faults: faults, calls: []Call{set(0, 1, "a"), set(2500, 1, "b"), got(at, 2, value, client.Master)}}.judged(nil)
		return v
	}
	assert.Contains(t, readAt(3500, "b").Unexercised(), NoGoingBack)
	assert.NotContains(t, readAt(4500, "b").Unexercised(), NoGoingBack)
	assert.Equal(t, 999*time.Millisecond, readAt(3500, "a").staleness[OneSecond])
}

func TestALimitMayExcuseOnlyItsShareOfCalls(t *testing.T) {
	oldReads := func(n int, caps Caps) *Verdict {
		v, violations := story{
			faults: []Fault{fault(Freeze, Master0, EverySeat, 2000, 3000)},
			calls:  append(slices.Repeat([]Call{got(3500, 2, "a", client.Master)}, n), set(0, 1, "a"), set(2500, 1, "b")),
		}.judged(caps)
		assert.Empty(t, violations)
		return v
	}
	over := []Limit{OneSecond}
	tenInAMillion := Caps{OneSecond: 10} // two in a short run
	assert.Empty(t, oldReads(2, tenInAMillion).OverCap())
	assert.Equal(t, over, oldReads(3, tenInAMillion).OverCap())
	assert.Equal(t, over, oldReads(1, Caps{Partition: 1000}).OverCap(), "a limit with no cap excuses nothing")

	merged := oldReads(2, tenInAMillion)
	merged.Merge(oldReads(1, nil))
	assert.Equal(t, over, merged.OverCap())
	merged.Merge(&Verdict{calls: 300_000})
	assert.Empty(t, merged.OverCap(), "a longer run may have more excuses")
}
