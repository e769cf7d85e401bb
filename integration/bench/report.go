package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

func (b *bench) printRow(cells ...string) { fmt.Fprintf(b.out, "| %s |\n", strings.Join(cells, " | ")) }

func (b *bench) printHeader(cells ...string) {
	fmt.Fprintln(b.out)
	b.printRow(cells...)
	fmt.Fprintf(b.out, "|%s\n", strings.Repeat("---|", len(cells)))
}

func whole[N int | float64](n N) string { return humanize.Comma(int64(math.Round(float64(n)))) }

func decimals(n float64, places int) string { return strconv.FormatFloat(n, 'f', places, 64) }

func (b *bench) printMethod() {
	fmt.Fprintf(b.out, `
## Throughput

Two masters, two backups and Redis. Contestants take turns, for %d rounds each, and figures are
medians. A round opens its contestant afresh and measures it after a lead-in under the same load, so
twinring's read-back of earlier writes falls inside its own round. Callers cycle through keys of their own.

- Calls/s counts successes only. Failed and Missed are totals over the rounds.
- Ratio is to plain in the same round, with the lowest and highest in brackets.
- Allocs are for each call, in this process: a proxy's own are not counted.
- Reads is the keys that memcached looked up for each call, read-backs included.
- Conns is the connections that the five servers held. Callers also hold one each to a proxy.
`, b.rounds)
	b.printHeader("Contestant", "What it is")
	for _, c := range b.entrants(b.contestants) {
		b.printRow(c.name, c.about)
	}
}

type column struct {
	title  string
	places int
	figure func(sample) float64
}

func (b *bench) printHeat(h *heat, rows []cell, all results) {
	fmt.Fprintf(b.out, "\n### %s\n\nOver %s keys, in rounds of %s.\n", h.title, whole(len(h.data.keys)), h.length(b.round))
	columns := []column{
		{"p50 µs", 0, func(s sample) float64 { return s.p50 }},
		{"p99 µs", 0, p99},
		{"Allocs", 1, func(s sample) float64 { return s.allocations }},
		{"Reads", 2, func(s sample) float64 { return s.keysRead }},
		{"Conns", 0, func(s sample) float64 { return s.connections }},
	}
	switch {
	case h.delayed:
		fmt.Fprintln(b.out, "The delay comes from relays in this process. Their CPU and allocations count, and their timers run late:\nplain's p50 at one caller is the true round trip.")
	case h.bulk:
		columns = append(columns, column{"500 KB calls/s", 0, func(s sample) float64 { return s.bulkRate }})
	case h.keyFactor > 0:
		fmt.Fprintln(b.out, "Heap is what the open client holds just as its callers stop.")
		columns = append(columns, column{"Heap MB", 1, func(s sample) float64 { return s.heap / 1e6 }})
	}
	header := []string{"Callers", "Contestant", "Calls/s", "Ratio"}
	for _, c := range columns {
		header = append(header, c.title)
	}
	b.printHeader(append(header, "Failed", "Missed")...)
	for _, at := range rows {
		ratio := "-"
		if ratios := all.ratios(at, plain, rate); len(ratios) > 0 && at.contestant != plain {
			ratio = fmt.Sprintf("%.2f (%.2f-%.2f)", median(ratios), slices.Min(ratios), slices.Max(ratios))
		}
		row := []string{whole(at.callers), at.contestant, whole(all.median(at, rate)), ratio}
		for _, c := range columns {
			row = append(row, decimals(all.median(at, c.figure), c.places))
		}
		total := all.total(at)
		b.printRow(append(row, whole(total.failed), whole(total.missed))...)
	}
	for _, at := range rows {
		if n := all.total(at).outages; n > 0 {
			fmt.Fprintf(b.out, "\nAt %d callers, %s took an overloaded server for a dead one, and wrote fewer copies meanwhile. Times: %d.\n", at.callers, at.contestant, n)
		}
		if err := all.total(at).lastFailure; err != nil {
			fmt.Fprintf(b.out, "\nThe last failure of %s at %d callers: %q\n", at.contestant, at.callers, err)
		}
	}
}
