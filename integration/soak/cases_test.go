package soak

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/twinring/twinring/client"
)

// The hand-made histories are of one key, and of clients 1 and 2 in seats 1 and 2.
// Times are in milliseconds, and a call takes one.
const caseKey = "k"

func ms(from, to int) span {
	return span{moment(from) * time.Millisecond, moment(to) * time.Millisecond}
}

func did(at, who int, o op, result outcome, value string) call {
	return call{Client: who, Op: o, Key: caseKey, When: ms(at, at+1), Outcome: result, Value: value}
}

func set(at, who int, value string) call { return did(at, who, opSet, ok, value) }

func got(at, who int, value string, from client.Source) call {
	c := did(at, who, opGet, ok, value)
	c.Source = from
	return c
}

func loaded(from, to, who int, value string) call {
	return call{Client: who, Op: opLoad, Key: caseKey, When: ms(from, to), Asked: ms(from, to).From, Outcome: ok, Value: value}
}

func looked(at int, held ...string) call {
	return call{Op: opInspect, Key: caseKey, When: ms(at, at+1), Outcome: ok, Held: [3]string(held)}
}

func (c *call) with(change func(*call)) call {
	change(c)
	return *c
}

func token(c call) call { return c.with(func(c *call) { c.Token = 7 }) }
func counted(at int, n uint64) call {
	return new(did(at, 1, opIncrement, ok, "")).with(func(c *call) { c.Number = n })
}

func fault(kind faultKind, n node, seat, from, to int) outage {
	return outage{Kind: kind, Node: n, Seat: seat, When: ms(from, to), Sure: ms(from, to)}
}

type history struct {
	name       string
	faults     []outage
	calls      []call
	writerDies int // client 1's death, if not zero

	breaks  rule
	excused limit
}

func (h history) judged() *verdict {
	tl := &timeline{h.faults, map[int]life{1: {1, span{-time.Hour, forever}}, 2: {2, span{-time.Hour, forever}}}}
	if h.writerDies != 0 {
		tl.lives[1] = life{1, ms(-9999, h.writerDies)}
	}
	var calls []*call
	for _, c := range h.calls {
		calls = append(calls, &c)
	}
	v := newVerdict()
	v.check(tl, calls)
	return v
}

func TestCheckerOnHandMadeHistories(t *testing.T) {
	homes := homesOf(caseKey)
	master, backup := homes[0], homes[1]
	frozen := func(nodes ...node) (faults []outage) {
		for _, n := range nodes {
			faults = append(faults, fault(freeze, n, everySeat, 2000, 3000))
		}
		return faults
	}
	killed := []outage{fault(kill, master, everySeat, 2000, 3000)}
	noRedis := append(frozen(master), fault(cut, redisNode, 2, 2000, 9000))
	redisLost := append(frozen(master), fault(kill, redisNode, everySeat, 2600, 2700))
	first := set(0, 1, "a")
	oldSeen := func(at, who int) []call { return []call{first, set(2500, 1, "b"), got(at, who, "a", client.Master)} }
	expiring := new(first).with(func(c *call) { c.TTL = time.Second })
	flagged := new(got(4000, 2, "a", client.Redis)).with(func(c *call) { c.Stale = true })
	tokenRead, add := token(got(10, 1, "a", client.Master)), did(0, 1, opAdd, ok, "0")
	slow := new(got(2500, 1, "a", client.Backup)).with(func(c *call) { c.When.To += timeout })
	cutOff, backupLost := fault(cut, master, 2, 2000, 9000), fault(kill, backup, everySeat, 2700, 2800)
	lostAfter := func(writes ...call) []call { return append(writes, did(5000, 2, opGet, miss, "")) }
	onlyBackupAfterCut := func(from int) []outage {
		return []outage{fault(cut, backup, 1, from, 4000), fault(kill, master, everySeat, 4500, 9000), fault(kill, redisNode, everySeat, 4500, 9000)}
	}
	failsAfter := func(writes ...call) []call { return append(writes, did(5000, 2, opGet, failed, "")) }
	writerAlone := []outage{fault(kill, master, everySeat, 1900, 2000), fault(cut, backup, 1, 2000, 9000), fault(cut, redisNode, 1, 2000, 9000)}
	deletedThenSeen := []call{first, did(2500, 1, opDelete, ok, ""), got(5000, 1, "a", client.Master)}

	for _, h := range []history{
		{name: "set fails with Redis up", faults: frozen(master, backup), calls: []call{did(2500, 1, opSet, failed, "a")}, breaks: writesSucceed},
		{name: "set fails with nothing up", faults: frozen(homes[:]...), calls: []call{did(2500, 1, opSet, failed, "a")}},
		{name: "read fails with the backup up", faults: killed, calls: []call{did(2500, 1, opGet, failed, "")}, breaks: readsSucceed},
		{name: "settling misses the backup", faults: onlyBackupAfterCut(200), calls: failsAfter(first, set(10, 2, "b")), excused: awaitsRepair},
		{name: "settled before the cut", faults: onlyBackupAfterCut(1100), calls: failsAfter(first, set(10, 2, "b")), breaks: readsSucceed},
		{name: "settling waits for the master", faults: append(onlyBackupAfterCut(1100), fault(freeze, master, everySeat, 200, 1200)), calls: failsAfter(first, set(10, 2, "b")), excused: awaitsRepair},
		{name: "a lone write needs no settling", faults: onlyBackupAfterCut(200), calls: failsAfter(first), breaks: readsSucceed},
		{name: "restart causes a miss", faults: killed, calls: []call{first, did(5000, 2, opGet, miss, "")}, breaks: heldIsFound},
		{name: "restart while settling causes a miss", faults: killed, calls: []call{first, set(1900, 1, "b"), did(5000, 2, opGet, miss, "")}, breaks: heldIsFound},
		{name: "miss after an unknown delete", calls: []call{did(-10, 1, opDelete, unknown, ""), first, did(5000, 2, opGet, miss, "")}, faults: []outage{fault(freeze, everyNode, everySeat, -20, -5)}},
		{name: "repair has no source", faults: []outage{cutOff, backupLost}, calls: lostAfter(set(2500, 2, "a"), set(2600, 1, "b")), excused: noCleanSource},
		{name: "repair has a source", faults: []outage{cutOff}, calls: lostAfter(set(2500, 2, "a"), set(2600, 1, "b")), breaks: heldIsFound},
		{name: "nothing to repair", faults: []outage{cutOff, backupLost}, calls: lostAfter(first, set(2600, 1, "b")), breaks: heldIsFound},
		{name: "only the mirrors had it", faults: []outage{cutOff, backupLost}, calls: lostAfter(set(2500, 2, "a")), breaks: heldIsFound},
		{name: "later calls pay", faults: frozen(master), calls: append(slices.Repeat([]call{slow}, 20), first), breaks: deadIsFree},

		{name: "old value with no fault", calls: oldSeen(2600, 2), breaks: writesAreSeen},
		{name: "old value during the write", calls: oldSeen(2500, 2)},
		{name: "writer sees the past", faults: frozen(master), calls: oldSeen(3100, 1), breaks: noGoingBack},
		{name: "another sees it in time", faults: frozen(master), calls: oldSeen(3900, 2), excused: withinBound},
		{name: "another sees it too late", faults: frozen(master), calls: oldSeen(4100, 2), breaks: noGoingBack},
		{name: "only the writer is cut off", faults: []outage{fault(cut, master, 1, 2000, 9000)}, calls: oldSeen(3600, 2), breaks: noGoingBack},
		{name: "reader without Redis", faults: noRedis, calls: oldSeen(4100, 2), excused: withoutRedis},
		{name: "writer has reached the node", faults: noRedis, calls: oldSeen(6100, 2), breaks: noGoingBack},
		{name: "only the writer is lost", faults: frozen(master), writerDies: 2600, calls: oldSeen(4100, 2), breaks: noGoingBack},
		{name: "only Redis is lost", faults: redisLost, calls: oldSeen(4100, 2), breaks: noGoingBack},
		{name: "both are lost", faults: redisLost, writerDies: 2600, calls: oldSeen(9000, 2), excused: forgotten},
		{name: "unknown write lands late", faults: frozen(homes[:]...), calls: []call{did(2500, 1, opSet, unknown, "a"), set(5000, 1, "b"), got(6000, 2, "a", client.Master)}},
		{name: "refill from a backup that only the writer doubts", faults: writerAlone, calls: deletedThenSeen, excused: unseenSource},
		{name: "refill from a backup that Redis lists", faults: writerAlone[:2], calls: deletedThenSeen, breaks: noGoingBack},
		{name: "refill races a delete", faults: killed, calls: []call{first, did(5000, 1, opDelete, ok, ""), got(5500, 2, "a", client.Master)}, excused: racingRefill},
		{name: "refill is never withdrawn", faults: killed, calls: []call{first, did(5000, 1, opDelete, ok, ""), got(6100, 2, "a", client.Master)}, breaks: writesAreSeen},

		{name: "token outlives its node", faults: killed, calls: []call{first, tokenRead, token(did(5000, 1, opCAS, ok, "b"))}, breaks: tokenOfDead},
		{name: "token outlives a freeze", faults: frozen(master), calls: []call{first, tokenRead, token(did(5000, 1, opCAS, ok, "b"))}},
		{name: "token outlives its item", calls: []call{first, tokenRead, set(20, 2, "b"), token(did(30, 1, opCAS, ok, "c"))}, breaks: tokenOfOld},

		{name: "two loaders", calls: []call{loaded(0, 100, 1, "a"), loaded(50, 150, 2, "b")}, breaks: oneLoader},
		{name: "two loaders and a delete", calls: []call{loaded(0, 100, 1, "a"), did(20, 1, opDelete, miss, ""), loaded(50, 150, 2, "b")}},
		{name: "two loaders and a cut", faults: []outage{fault(cut, master, 2, 0, 200)}, calls: []call{loaded(0, 100, 1, "a"), loaded(50, 150, 2, "b")}, excused: partition},
		{name: "load undoes a delete", calls: []call{loaded(0, 100, 1, "a"), did(20, 2, opDelete, miss, ""), got(200, 1, "a", client.Master)}, breaks: loadsLose},

		{name: "copies differ", calls: []call{first, set(0, 2, "b"), looked(1100, "a", "a", "b")}, breaks: copiesAgree},
		{name: "copies differ too soon", calls: []call{first, set(0, 2, "b"), looked(900, "a", "a", "b")}},
		{name: "a copy is absent", calls: []call{first, looked(1100, "a", "", "a")}},
		{name: "a racing writer dies", writerDies: 500, calls: []call{first, set(0, 2, "b"), looked(1100, "b", "a", "b")}, excused: diedRacing},

		{name: "outage is a miss", faults: frozen(homes[:]...), calls: []call{did(2500, 1, opGet, miss, "")}, breaks: outageIsError},
		{name: "expired and unflagged", calls: []call{expiring, got(4000, 2, "a", client.Redis)}, breaks: expiredIsStale},
		{name: "expired and flagged", calls: []call{expiring, flagged}},
		{name: "flagged and unexpired", calls: []call{first, flagged}, breaks: answerIsTrue},
		{name: "dead tier is named", faults: killed, calls: []call{first, got(2500, 2, "a", client.Master)}, breaks: answerIsTrue},
		{name: "value from nowhere", calls: []call{got(0, 2, "a", client.Master)}, breaks: answerIsTrue},

		{name: "failover frees a lock", faults: killed, calls: []call{add, did(2500, 1, opAdd, ok, "b")}, breaks: lockIsHeld},
		{name: "counter rewinds", faults: frozen(master, backup), calls: []call{add, counted(10, 1), counted(4000, 1)}, breaks: counterIsExact},
		{name: "counter skips", calls: []call{add, counted(10, 2)}, breaks: counterIsExact},
		{name: "unknown increment counts", calls: []call{add, did(5, 1, opIncrement, unknown, ""), counted(10, 2)}},
		{name: "failover loses a counter", faults: killed, calls: []call{add, did(2500, 1, opIncrement, miss, "")}, breaks: counterIsExact},
		{name: "strange error", calls: []call{did(0, 1, opAdd, broken, "a")}, breaks: errorIsKnown},
	} {
		t.Run(h.name, func(t *testing.T) {
			v := h.judged()
			var breaks rule
			for _, found := range v.violations {
				breaks += found.rule
			}
			var excused limit
			for _, tally := range v.tallies {
				for l := range tally.excused {
					excused += l
				}
			}
			assert.Equal(t, h.breaks, breaks)
			assert.Equal(t, h.excused, excused)
		})
	}
}

func TestACaseWithinALimitExercisesNothing(t *testing.T) {
	faults := []outage{fault(freeze, homesOf(caseKey)[0], everySeat, 2000, 3000)}
	readAt := func(at int, value string) *verdict {
		return history{faults: faults, calls: []call{set(0, 1, "a"), set(2500, 1, "b"), got(at, 2, value, client.Master)}}.judged()
	}
	assert.Contains(t, readAt(3500, "b").unexercised(), noGoingBack)
	assert.NotContains(t, readAt(4500, "b").unexercised(), noGoingBack)
	assert.Equal(t, 999*time.Millisecond, readAt(3500, "a").staleness[withinBound])
}

func TestASeedRepeatsItsFaults(t *testing.T) {
	plan := func(seed uint64) []outage { return planStorm(rand.New(rand.NewPCG(seed, 0))) }
	once := plan(1)
	assert.Equal(t, once, plan(1))
	assert.NotEqual(t, once, plan(2))
}
