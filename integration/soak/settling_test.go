package soak

import "slices"

// settling is the time in which w may be read back. That waits for the ring that
// took w, and for the probe that finds it again.
func (k *checker) settling(w *call) span {
	sources := k.homes[:1]
	if k.mayHaveMissed(k.master(), w) {
		sources = k.homes[:2]
	}
	first := span{w.When.From, w.When.To + bound}
	whole := first
	for _, o := range k.outages {
		if o.When.overlaps(first) && slices.ContainsFunc(sources, func(n node) bool { return k.hits(&o, w.Client, n) && !k.out(w.Client, n, w.When) }) {
			whole.To = max(whole.To, o.When.To+2*bound)
		}
	}
	return whole
}

// missedSettling reports whether, by then, w's writer may have journalled a mirror
// because it could not check it after another write.
func (k *checker) missedSettling(n node, w *call, then moment) bool {
	s := k.settling(w)
	s.To = min(s.To, then, k.lives[w.Client].To)
	return n != k.master() && k.troubled(w.Client, n, s) &&
		slices.ContainsFunc(k.writes, func(other *call) bool { return other != w && other.When.From < s.To })
}

// settlesAway reports whether w may have lost all its copies like this:
//
//  1. The master misses another write, and then takes w.
//  2. The backup is no source, so the repair removes w from the master.
//  3. Settling makes w's other copies follow.
func (k *checker) settlesAway(w *call) bool {
	settling := k.settling(w)
	missedByMaster := func(other *call) bool {
		return other != w && other.When.From < settling.To && k.mayHaveMissed(k.master(), other)
	}
	return !k.out(w.Client, k.master(), w.When) && slices.ContainsFunc(k.writes, missedByMaster) &&
		(!k.reaches(everyClient, k.backup(), settling) || k.behind(k.backup(), settling.To))
}
