package main

import "fmt"

// A verdict is a measurement set against its target.
type verdict struct {
	what, target, measured string
	met                    bool
}

func atLeast(what string, target, measured float64) verdict {
	return verdict{what, fmt.Sprint("at least ", target), decimals(measured, 3), measured >= target}
}

func atMost(what string, target, measured float64) verdict {
	return verdict{what, fmt.Sprint("at most ", target), decimals(measured, 3), measured <= target}
}

func none(what string, count int) verdict { return verdict{what, "0", whole(count), count == 0} }

var throughputTargets = []struct {
	what, workload, contestant, against string
	figure                              func(sample) float64
	judge                               func(what string, target, measured float64) verdict
	byCallers                           map[int]float64
}{
	{"Get / plain", "get", twinring, plain, rate, atLeast, map[int]float64{1: 0.95, 64: 4, 256: 7}},
	{"Drop-in Get / plain", "get", dropIn, plain, rate, atLeast, map[int]float64{1: 0.85, 64: 1.5, 256: 4.5}},
	{"GetMulti / plain", "multi", twinring, plain, rate, atLeast, map[int]float64{16: 1.2}},
	{"Drop-in GetMulti / plain", "multi", dropIn, plain, rate, atLeast, map[int]float64{16: 0.9}},
	{"Set of three copies / plain", "set", twinring, plain, rate, atLeast, map[int]float64{64: 1.3, 256: 1.8}},
	{"Set of 10 KB / plain", "set-10k", twinring, plain, rate, atLeast, map[int]float64{64: 0.6}},
	{"Set of 500 KB / plain", "set-500k", twinring, plain, rate, atLeast, map[int]float64{16: 0.25}},
	{"Set over a slow link / plain", "set-rtt", twinring, plain, rate, atLeast, map[int]float64{1: 0.95, 64: 0.95}},
	{"SetMulti / plain's loop", "set-multi", twinring, plain, rate, atLeast, map[int]float64{1: 5}},
	{"SetMulti and DeleteMulti / plain's loops", "delete-multi", twinring, plain, rate, atLeast, map[int]float64{1: 5}},
	{"Increment / plain", "incr", twinring, plain, rate, atLeast, map[int]float64{64: 1}},
	{"Increment over a slow link / plain", "incr-rtt", twinring, plain, rate, atLeast, map[int]float64{1: 0.45, 64: 0.45}},
	{"Fetch hit / Get", "get", fetch, twinring, rate, atLeast, map[int]float64{1: 0.9, 64: 0.9, 256: 0.9}},
	{"Get with shared lists / fixed", "get", shared, twinring, rate, atLeast, map[int]float64{1: 0.95, 64: 0.95, 256: 0.95}},
	{"Set with shared lists / fixed", "set", shared, twinring, rate, atLeast, map[int]float64{1: 0.95, 64: 0.95, 256: 0.95}},
	{"GetMulti with shared lists / fixed", "multi", shared, twinring, rate, atLeast, map[int]float64{16: 0.95}},
	{"p99 of Get / plain", "get", twinring, plain, p99, atMost, map[int]float64{64: 1, 256: 1}},
	{"Sidecar Get / twemproxy", "get", sidecar, twemproxy, rate, atLeast, map[int]float64{16: 1, 64: 1, 256: 1}},
}

// judgeThroughput passes over the targets that this run did not measure.
func (b *bench) judgeThroughput(all results) {
	for _, t := range throughputTargets {
		for _, callers := range ladder {
			at := cell{t.workload, callers, t.contestant}
			ratios := all.ratios(at, t.against, t.figure)
			target, set := t.byCallers[callers]
			if !set || len(ratios) == 0 {
				continue
			}
			v := t.judge(fmt.Sprintf("%s, callers: %d", t.what, callers), target, median(ratios))
			both := all.total(at)
			both.merge(all.total(cell{t.workload, callers, t.against}))
			if both.ok < both.calls() || both.outages > 0 {
				v.measured, v.met = v.measured+", spoilt by failures, misses or outages", false
			}
			b.verdicts = append(b.verdicts, v)
		}
	}
}

func (b *bench) printVerdicts() {
	if len(b.verdicts) == 0 {
		return
	}
	fmt.Fprintln(b.out, "\n## Targets")
	b.printHeader("Measure", "Target", "Measured", "Result")
	for _, v := range b.verdicts {
		result := "**missed**"
		if v.met {
			result = "met"
		}
		b.printRow(v.what, v.target, v.measured, result)
	}
}
