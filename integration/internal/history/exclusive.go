package history

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twinring/twinring/client"
)

// The checks that only one caller wins: a token, a lease, a lock or a counter's next value.

// LockPrefix starts the keys that are only ever added, and so are locks that are never released.
const LockPrefix = "lock:"

// CounterStart is what a counter is added with. One caller then moves it by one at a time.
const CounterStart = 1000

// checkToken is P3.
func (k *checker) checkToken(cas *Call) {
	i := slices.IndexFunc(k.calls, func(r *Call) bool { return r.IsRead() && r.Token == cas.Token && r.When.To <= cas.When.From })
	if i < 0 || cas.Outcome == Unknown || cas.Outcome == Failed {
		return
	}
	read := k.calls[i]
	issuers := k.homes[:1]
	if read.Source != client.Master { // a read that refills the master is given its token
		issuers = k.homes[:2]
	}
	held := Span{read.When.To, cas.When.From}
	if !slices.ContainsFunc(issuers, func(n Node) bool { return !k.killedWithin(n, held) }) {
		k.judge(TokenOfDead, cas, cas.Outcome != OK, noLimit, "its node had been killed since: "+read.String())
		return
	}
	for _, w := range k.writes {
		spent := w != cas && w.Op == CAS && w.Token == cas.Token
		overwritten := held.covers(w.When) && !slices.ContainsFunc(issuers, func(n Node) bool { return k.mayHaveMissed(n, w) })
		if w.acknowledged() && (spent || overwritten) {
			k.judge(TokenOfOld, cas, cas.Outcome != OK, noLimit, "its item was replaced by: "+w.String())
			return
		}
	}
}

// checkLoader is P4's single load: two may overlap only if something ended the first one's lease.
func (k *checker) checkLoader(load *Call) {
	contest, why := Span{load.Asked, load.When.From}, ""
	for _, other := range k.calls {
		if other == load {
			break
		}
		both := Span{min(load.Asked, other.Asked), load.When.From}
		if other.Op == Load && other.When.Overlaps(load.When) && !k.closing(other) && !k.evicted(k.master(), both) && !slices.ContainsFunc(k.writes, func(w *Call) bool {
			return w.When.Overlaps(both) || w.Outcome == Unknown && w.When.From < both.To
		}) {
			contest, why = both, "it overlaps: "+other.String()
		}
	}
	k.judge(OneLoader, load, why == "", k.splitLimit(contest), why)
}

// splitLimit applies unless the master decided for every client throughout s.
func (k *checker) splitLimit(s Span) Limit {
	return when(!k.reaches(everyClient, k.master(), s) || k.behind(k.master(), s.To), Partition)
}

func (k *checker) checkLock(add *Call) {
	i := slices.IndexFunc(k.writes, (*Call).acknowledged)
	if !strings.HasPrefix(k.key, LockPrefix) || i < 0 || k.writes[i] == add || add.Outcome != OK && add.Outcome != Refused {
		return
	}
	winner := k.writes[i]
	held := Span{min(winner.When.From, add.When.From), max(winner.When.To, add.When.To)}
	if k.evicted(k.master(), held) {
		return
	}
	excuse := k.lossLimit(held)
	if slices.ContainsFunc(k.calls, func(c *Call) bool { return c.Op == Add && c.Client != add.Client }) {
		excuse = k.splitLimit(held)
	}
	k.judge(LockIsHeld, add, add.Outcome != OK, excuse, "it was held by: "+winner.String())
}

// checkCounter allows for each change whose outcome is unknown, which may count at any later time.
func (k *checker) checkCounter(change *Call) {
	least, most := uint64(CounterStart), uint64(CounterStart)
	for _, w := range k.writes {
		switch {
		case w.When.From > change.When.From:
		case w.Op == Increment && w.Outcome == OK:
			least, most = least+1, most+1
		case w.Op == Decrement && w.Outcome == OK:
			least, most = least-1, most-1
		case w.Op == Increment:
			most++
		case w.Op == Decrement:
			least--
		}
	}
	life := Span{k.calls[0].When.From, change.When.To}
	// Another client may have repaired one ring from the other, or checked the backup against the master, not knowing that the master was behind.
	checked := slices.ContainsFunc(k.writes, func(w *Call) bool {
		return w.When.To < change.When.From && k.mayHaveMissed(k.master(), w) && k.troubled(w.Client, Redis, w.When) && k.mayHaveLeftEntry(w)
	})
	// Or it may have refilled the master, not knowing that the backup was.
	refilled := k.restarted(k.master(), life) && slices.ContainsFunc(k.writes, func(w *Call) bool { return k.mayHaveMissed(k.backup(), w) && !k.shared(w, life.To) })
	unknownMiss := refilled || k.behind(k.master(), life.To) && (k.behind(k.backup(), life.To) || checked) && !k.reaches(everyClient, Redis, life)
	switch {
	case change.Outcome == OK:
		k.judge(CounterIsExact, change, least <= change.Number && change.Number <= most, when(unknownMiss, UnknownMiss), fmt.Sprintf("want %d to %d", least, most))
	case change.Outcome == Miss && !k.evicted(k.master(), life):
		k.judge(CounterIsExact, change, false, k.lossLimit(life), "the counter is gone")
	}
}

// lossLimit applies if both rings were in trouble, since one alone leaves a clean source.
func (k *checker) lossLimit(s Span) Limit {
	return when(!k.reaches(everyClient, k.master(), s) && k.noSource(k.backup(), s), NoCleanSource)
}
