package history

import (
	"slices"

	"github.com/twinring/twinring/client"
)

// checkHonest is P6.
func (k *checker) checkHonest(r *Call) {
	if r.Op != Fetch && !slices.ContainsFunc(k.homes[:], func(n Node) bool { return !k.out(r.Client, n, r.When) }) {
		k.judge(OutageIsError, r, r.Outcome == Failed, noLimit, "no tier could have answered")
	}
	if r.Outcome != OK {
		return
	}
	w, lie := k.makerOf(r.Value), ""
	switch servers := k.servers(r); {
	case w == nil || w.When.From > r.When.To:
		k.judge(AnswerIsTrue, r, false, noLimit, "nothing had written that value")
		return
	case len(servers) == 0 || len(servers) == 1 && k.out(r.Client, servers[0], r.When):
		lie = "that source could not have answered"
	case r.Stale && r.Op != Fetch && (w.TTL == 0 || r.Source != client.Redis):
		lie = "only an expired Redis copy is stale"
	}
	k.judge(AnswerIsTrue, r, lie == "", noLimit, lie)
	if w.TTL != 0 && w.acknowledged() && r.When.From > w.When.To+w.TTL+ClockGrain {
		k.judge(ExpiredIsStale, r, r.Stale, noLimit, "the value had expired")
	}
}

// servers returns the nodes that a read's answer may rest on.
func (k *checker) servers(r *Call) []Node {
	switch {
	case r.Source >= client.Master && r.Source <= client.Redis:
		return k.homes[r.Source-client.Master:][:1]
	case r.Source == client.Origin && r.Op == Fetch: // any tier may hold the lease of a load that it joined
		return k.homes[:]
	}
	return nil
}
