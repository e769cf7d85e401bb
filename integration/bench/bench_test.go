package main

import (
	"io"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestResizeTargetsAreMissedByADipOrAnUnfinishedMove(t *testing.T) {
	missed := func(spoil func(*resizeRun)) (targets []string) {
		r := &resizeRun{timeline: timeline{twinring, slices.Repeat([]span{{tally: tally{ok: 100}}}, resizeTicks)}, moves: []band{{}, {}}}
		spoil(r)
		b := &bench{out: io.Discard}
		b.printResizes([]*resizeRun{r})
		for _, v := range b.verdicts {
			if !v.met {
				targets = append(targets, v.what)
			}
		}
		return targets
	}
	assert.Empty(t, missed(func(*resizeRun) {}))
	assert.Equal(t, []string{"Lowest hit rate through the resizes / level before"}, missed(func(r *resizeRun) { r.ticks[resizeTicks-1].missed = 2 }))
	assert.Equal(t, []string{"Old values served through the resizes"}, missed(func(r *resizeRun) { r.ticks[0].old = 1 }))
	assert.Equal(t, []string{"Calls failed through the resizes"}, missed(func(r *resizeRun) { r.ticks[0].failed = 1 }))
	assert.Equal(t, []string{"Moves that did not end in their stage"}, missed(func(r *resizeRun) { r.moves[1].to = math.Inf(1) }))
}

func TestTargetIsMissedWhenSlowOrSpoilt(t *testing.T) {
	met := func(ours sample) bool {
		b := new(bench)
		b.judgeThroughput(results{{"set", 256, plain}: {{rate: 100}}, {"set", 256, twinring}: {ours}})
		require.Len(t, b.verdicts, 1)
		return b.verdicts[0].met
	}
	assert.True(t, met(sample{rate: 180}))
	assert.False(t, met(sample{rate: 179}))
	assert.False(t, met(sample{rate: 200, tally: tally{failed: 1}}))
	assert.False(t, met(sample{rate: 200, tally: tally{outages: 1}}))
}

func TestQuantiles(t *testing.T) {
	var h histogram
	for i := range 1000 {
		h.add(time.Duration(i+1) * time.Microsecond)
	}
	assert.InEpsilon(t, 500e-6, h.quantile(0.5).Seconds(), 0.02)
	assert.InEpsilon(t, 990e-6, h.quantile(0.99).Seconds(), 0.02)
	h.add(time.Hour)
	assert.Greater(t, h.quantile(1), time.Minute)
}

func TestBadFlagsNameTheCause(t *testing.T) {
	for args, cause := range map[string]string{
		"-cases gets": "choose from get, set", "-callers 1,x": `"x" is not a positive number`,
		"-rounds 0": "-rounds", "-keys 5": "-keys", "-tick 0": "-tick", "-callers 1 16": `unexpected argument "16"`,
	} {
		_, err := parseOptions(strings.Fields(args), io.Discard)
		assert.ErrorContains(t, err, cause)
	}
}
