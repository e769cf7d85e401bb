package soak

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/twinring/twinring/integration/internal/history"
)

const (
	// Faults start within a stretch of this length, after a calm one.
	stormFrom, stormFor = time.Second, 4 * time.Second
	longestFault        = 2 * time.Second
	faultsPerStorm      = 7

	// The delays are one way, so the longest leaves a round trip just within the timeout.
	shortestDelay, longestDelay = timeout / 10, timeout * 45 / 100
	shortestSlow, longestSlow   = time.Second, 3 * time.Second
	smallestBurst, largestBurst = 16, 96
)

// A fault is one step of a storm.
type fault struct {
	history.Fault

	// A slow link has a delay, and may start with a burst of large sets.
	delay     time.Duration
	burstSets int
}

// planStorm returns faults, timed from the epoch's start, that may overlap unless
// they have the same target. Every storm has a master return with old data, a
// client crash and a link turn slow.
func planStorm(rng *rand.Rand) []fault {
	plan := []fault{{Fault: history.Fault{
		Kind: history.Freeze, Node: history.Node(rng.IntN(ringSize)), Seat: history.EverySeat,
		When: history.Span{From: stormFrom, To: stormFrom + bound},
	}}}
	kinds := []history.Kind{
		history.Kill, history.Kill, history.Freeze, history.Cut, history.Cut, history.Cut, history.Mute, history.Crash, history.Slow,
	}
	for len(plan) < faultsPerStorm {
		kind := kinds[rng.IntN(len(kinds))]
		switch len(plan) {
		case 1:
			kind = history.Crash
		case 2:
			kind = history.Slow
		}
		if f := planFault(rng, kind); !slices.ContainsFunc(plan, f.clashes) {
			plan = append(plan, f)
		}
	}
	return plan
}

func planFault(rng *rand.Rand, kind history.Kind) fault {
	between := func(least, most time.Duration) time.Duration {
		return least + time.Duration(rng.Int64N(int64(most-least)))
	}
	from := between(stormFrom, stormFrom+stormFor)
	f := fault{Fault: history.Fault{
		Kind: kind, Node: history.Node(rng.IntN(history.NodeCount)), Seat: history.EverySeat,
		When: history.Span{From: from, To: from + between(0, longestFault)},
	}}
	switch kind {
	case history.Cut, history.Mute:
		f.Seat = rng.IntN(seats)
	case history.Slow:
		f.Seat, f.delay, f.When.To = rng.IntN(seats), between(shortestDelay, longestDelay), from+between(shortestSlow, longestSlow)
		if rng.IntN(2) == 0 {
			f.burstSets = smallestBurst + rng.IntN(largestBurst-smallestBurst+1)
		}
	case history.Crash:
		f.Node, f.Seat = history.EveryNode, 1+rng.IntN(seats-1) // the first seat's client lives throughout
	case history.Kill:
		if rng.IntN(3) == 0 {
			f.When.To = from // a restart so quick that no client may notice
		}
	default:
	}
	return f
}

func (f fault) clashes(o fault) bool {
	return o.Node == f.Node && o.Seat == f.Seat && (f.Kind == history.Crash || o.When.Lagged().Overlaps(f.When.Lagged()))
}

func TestASeedRepeatsItsFaults(t *testing.T) {
	plan := func(seed uint64) []fault { return planStorm(rand.New(rand.NewPCG(seed, 0))) }
	once := plan(1)
	assert.Equal(t, once, plan(1))
	assert.NotEqual(t, once, plan(2))
}
