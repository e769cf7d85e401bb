package main

import (
	"fmt"
	"math"
	"time"
)

func lowestHitRate(ticks []span) float64 {
	lowest := 100.0
	for _, tick := range ticks {
		lowest = min(lowest, tick.hitRate())
	}
	return lowest
}

func (b *bench) printResizes(runs []*resizeRun) {
	fmt.Fprintf(b.out, `
## Resizing

%d clients share %s calls a second, spread evenly over %s stored keys: %d%% Sets, %d%% Deletes, and reads that store what
they miss. A deploy replaces one client every %s with one that has the new list. twemproxy uses ketama, with a proxy for each client.
twinring has shared lists, two backups, Redis, a timeout of %s and a MoveAfter of %s. The level is the hit rate before the
first deploy, and the lowest is over %[8]s. An old value counts as a hit. A move is timed from the end of its deploy.
`, resizeClients, whole(callsPerSecond), whole(len(b.versionedData().keys)), setsIn100, deletesIn100, replaceTicks*b.tick, b.movingTimeout(), b.tick)
	b.printHeader("Contestant", "Masters", "Level before", "Lowest hit rate", "Ratio", "Old values", "Failed", "Move, s")
	for _, r := range runs {
		level, unfinished := sumOf(r.ticks[:levelTicks]).hitRate(), 0
		for change := range changes {
			ticks, took := r.ticks[deployTick(change):deployTick(change+1)], "-"
			switch {
			case r.moves == nil:
			case math.IsInf(r.moves[change].to, 1):
				took, unfinished = "unfinished", unfinished+1
			default:
				took = decimals((r.moves[change].to-r.moves[change].from)*b.tick.Seconds(), 1)
			}
			sum, lowest := sumOf(ticks), lowestHitRate(ticks)
			b.printRow(r.contestant, fmt.Sprintf("%d to %d", ringSizes[change], ringSizes[change+1]),
				decimals(level, 1)+"%", decimals(lowest, 1)+"%", decimals(lowest/level, 3), whole(sum.old), whole(sum.failed), took)
		}
		if r.contestant == twinring {
			total := sumOf(r.ticks)
			b.verdicts = append(b.verdicts,
				atLeast("Lowest hit rate through the resizes / level before", 0.99, lowestHitRate(r.ticks[levelTicks:])/level),
				none("Old values served through the resizes", total.old),
				none("Calls failed through the resizes", total.failed),
				none("Moves that did not end in their stage", unfinished))
		}
	}
	for _, r := range runs {
		b.printMishaps(r)
	}
}

func (b *bench) printMishaps(r *resizeRun) {
	if r.late > b.tick {
		fmt.Fprintf(b.out, "\nThe calls of %s ran up to %s behind their schedule.\n", r.contestant, r.late.Round(time.Millisecond))
	}
	if total := sumOf(r.ticks); total.failed > 0 {
		fmt.Fprintf(b.out, "\nOf the old values of %s, %s were old only because a write failed. Its last failure: %q\n", r.contestant, whole(total.oldByFailure), total.lastFailure)
	}
}

var resizePanels = []panel{
	{"Hit rate, %", 200, func(tick, _ span) float64 { return tick.hitRate() }},
	oldValues,
}

func drawResizes(runs []*resizeRun, tick time.Duration) []byte {
	c := chart{
		title:  fmt.Sprintf("The master ring is resized under %s calls a second", whole(callsPerSecond)),
		panels: resizePanels, tick: tick, labelEvery: 10,
		stages: []band{{fmt.Sprint(ringSizes[0], " nodes"), 0, levelTicks}},
	}
	for change, nodes := range ringSizes[1:] {
		from, to := float64(deployTick(change)), float64(deployTick(change+1))
		c.stages = append(c.stages, band{"deploy", from, from + deployTicks}, band{fmt.Sprint(nodes, " nodes"), from + deployTicks, to})
	}
	for _, r := range runs {
		c.timelines = append(c.timelines, r.timeline)
		for change, move := range r.moves {
			if move.to = min(move.to, float64(deployTick(change+1))); move.from < move.to {
				c.marks = append(c.marks, move)
			}
		}
	}
	return c.draw()
}
