package history

import "time"

// HealsWithin is how long after its last fault a pool has to be whole again.
const HealsWithin = time.Minute

// Redundant reports whether what the master holds is in each of the mirrors too, of which a pool has that many.
func Redundant(held [3]string, mirrors int) bool {
	return held[0] == "" || held[1] == held[0] && (mirrors < 2 || held[2] == held[0])
}

// checkHealed is P8. A value that the master has lost, and a mirror has, is for the reads that follow to find.
func (k *checker) checkHealed(look *Call) {
	evicted := k.any(everyClient, k.backup(), k.isEviction) || k.any(everyClient, Redis, k.isEviction)
	if !look.Healed || look.Held[0] == "" || evicted {
		return
	}
	mirrors := 2
	if k.had(Absent, everyClient, Redis, look.When) {
		mirrors = 1
	}
	k.judge(SelfHeals, look, Redundant(look.Held, mirrors), k.goneWriterLimit(look), "a mirror lacks what the master holds")
}

func (k *checker) isEviction(f *Fault) bool { return f.Kind == Evict && f.Key == k.key }
