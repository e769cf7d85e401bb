package main

import (
	"fmt"
	"strconv"
)

// rowFormat fits in 80 columns.
const rowFormat = "  %7s%7s%6s%6s%7s%7s%5s  |%7s%7s%7s%5s\n"

func (d *demo) printLegend() {
	fmt.Fprintf(d.out, `
Two services read and write %d keys each: one through twinring, the other
through plain gomemcache. Their master rings get the same faults. A row is %s
of traffic.

  master, backup, redis   reads that this tier answered correctly
  stale                   expired values, served in an outage and marked so
  missed                  keys not found, which the service then reloads
  failed                  reads and writes that returned an error
  old                     values served after they had been replaced
`, keys, d.pace)
}

func (d *demo) printHeader() {
	fmt.Fprintf(d.out, "   %-46s| %s\n", "twinring", "plain gomemcache")
	fmt.Fprintf(d.out, rowFormat, "master", "backup", "redis", "stale", "missed", "failed", "old", "master", "missed", "failed", "old")
}

func (d *demo) printRow(ours, plain counts) {
	var cells []any
	for _, n := range append(ours[:], plain[master], plain[missed], plain[failed], plain[old]) {
		cell := "."
		if n > 0 {
			cell = strconv.Itoa(n)
		}
		cells = append(cells, cell)
	}
	fmt.Fprintf(d.out, rowFormat, cells...)
}

// printTotals is for when the traffic has stopped.
func (d *demo) printTotals() {
	fmt.Fprintln(d.out, "\nIn all:")
	d.printHeader()
	d.printRow(d.ours.total, d.plain.total)
}
