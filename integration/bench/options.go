package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

type options struct {
	sections, cases, contestants []string
	callers                      []int // if empty, each case's own
	rounds, keys                 int
	round, leadIn                time.Duration
	cpuProfile                   string

	freeze     time.Duration
	draw       bool
	svg        string
	repairKeys []int
	cuts       int

	tick      time.Duration
	resizeSVG string

	steady         time.Duration
	clients, nodes int

	conns int

	trial     time.Duration
	sweepKeys int
}

func parseOptions(args []string, usage io.Writer) (options, error) {
	o := options{repairKeys: []int{100_000, 1_000_000}}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(usage)
	choices(flags, "sections", &o.sections, sections, func(s section) string { return s.name })
	choices(flags, "cases", &o.cases, workloads, func(w workload) string { return w.name })
	choices(flags, "contestants", &o.contestants, contestants, func(c contestant) string { return c.name })
	counts(flags, "callers", &o.callers, "`list` of caller counts, in place of each case's own")
	flags.IntVar(&o.rounds, "rounds", 3, "rounds for each contestant")
	flags.DurationVar(&o.round, "round", 300*time.Millisecond, "the measured part of a round")
	flags.DurationVar(&o.leadIn, "lead-in", 400*time.Millisecond, "load before that part where writes are settled, and a quarter of it elsewhere")
	flags.IntVar(&o.keys, "keys", 100_000, "keys to spread the calls over")
	flags.StringVar(&o.cpuProfile, "cpuprofile", "", "write a CPU profile to `file`; pprof's -tagfocus takes contestant=NAME or case=NAME")
	flags.DurationVar(&o.freeze, "freeze", 5*time.Second, "faults: how long the node is frozen; the other stages scale with it")
	flags.BoolVar(&o.draw, "draw", false, "faults, resize: draw the chart")
	flags.StringVar(&o.svg, "svg", "docs/faults.svg", "faults: the `file` that -draw writes")
	flags.DurationVar(&o.tick, "tick", time.Second, "resize: a hundredth of the run; twinring's timeout is a fifth of it, and at least 100ms")
	flags.StringVar(&o.resizeSVG, "resize-svg", "docs/resize.svg", "resize: the `file` that -draw writes")
	counts(flags, "repair-keys", &o.repairKeys, "repair: `list` of how many keys the node misses (default 100000,1000000)")
	flags.IntVar(&o.cuts, "cuts", 3, "repair: one-sided cuts to watch for staleness")
	flags.DurationVar(&o.steady, "steady", 5*time.Second, "sidecar, slow, fleet, warm, sweep: how long each state is measured")
	flags.IntVar(&o.clients, "clients", 200, "fleet: clients in a repair; five times as many measure Redis's load")
	flags.IntVar(&o.nodes, "nodes", 50, "fleet: nodes in each ring of the idle client")
	flags.IntVar(&o.conns, "conns", 1000, "sidecar: connections that never read")
	flags.DurationVar(&o.trial, "trial", 40*time.Second, "warm: how long the caches are used before the master is lost")
	flags.IntVar(&o.sweepKeys, "sweep-keys", 1_000_000, "sweep: how many keys the pool holds")
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q: separate a list with commas, or quote it", flags.Arg(0))
	case o.rounds < 1 || o.cuts < 1 || o.round <= 0 || o.leadIn < 0:
		return o, errors.New("-rounds, -cuts and -round must be positive, and -lead-in not negative")
	case o.steady < 10*time.Millisecond || o.clients < 3 || o.nodes < 1 || o.conns < 1:
		return o, errors.New("-steady must be at least 10ms, -clients at least 3, and -nodes and -conns positive")
	case o.trial < 0:
		return o, errors.New("-trial cannot be negative")
	case min(o.keys, o.sweepKeys) < multiKeys:
		return o, fmt.Errorf("-keys and -sweep-keys must be at least %d", multiKeys)
	case o.tick < 10*time.Millisecond || o.tick > time.Minute:
		return o, errors.New("-tick must be between 10ms and 1m")
	case o.freeze < 100*time.Millisecond:
		return o, errors.New("-freeze must be at least 100ms")
	}
	return o, nil
}

func splitList(list string) []string {
	return strings.FieldsFunc(strings.ToLower(list), func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) })
}

// choices defines a flag that picks some of all by name. Without it, all are picked.
func choices[T any](flags *flag.FlagSet, flagName string, picked *[]string, all []T, name func(T) string) {
	var names []string
	for _, each := range all {
		names = append(names, name(each))
	}
	names = slices.Compact(names)
	*picked = names
	flags.Func(flagName, "`list` out of "+strings.Join(names, ", ")+" (default all)", func(list string) error {
		*picked = splitList(list)
		if len(*picked) == 0 || slices.ContainsFunc(*picked, func(p string) bool { return !slices.Contains(names, p) }) {
			return fmt.Errorf("choose from %s", strings.Join(names, ", "))
		}
		return nil
	})
}

func counts(flags *flag.FlagSet, flagName string, into *[]int, usage string) {
	flags.Func(flagName, usage, func(list string) error {
		*into = nil
		for _, word := range splitList(list) {
			n, err := strconv.Atoi(word)
			if err != nil || n < 1 {
				return fmt.Errorf("%q is not a positive number", word)
			}
			*into = append(*into, n)
		}
		return nil
	})
}
