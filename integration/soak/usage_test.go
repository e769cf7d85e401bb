package soak

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/twinring/twinring/integration/internal/history"
)

// A usage is what a client process holds at rest, after a collection.
type usage struct {
	At               history.Moment
	Heap, Goroutines int
}

func (u usage) String() string { return fmt.Sprintf("%d KiB %d goroutines", u.Heap>>10, u.Goroutines) }

// growth describes how the last third of the samples lies above the first, or is
// empty. The slack is for idle connections, which come and go: up to eight to each of four
// nodes, with 64 KiB of buffers each.
func growth(samples []usage) string {
	const heapSlack, goroutineSlack = 2 << 20, 8
	third := (len(samples) + 2) / 3
	grew := func(slack int, of func(usage) int) bool {
		by := func(a, b usage) int { return of(a) - of(b) }
		return of(slices.MinFunc(samples[len(samples)-third:], by)) > of(slices.MaxFunc(samples[:third], by))+slack
	}
	if grew(heapSlack, func(u usage) int { return u.Heap }) || grew(goroutineSlack, func(u usage) int { return u.Goroutines }) {
		return fmt.Sprintf("from %v to %v", samples[0], samples[len(samples)-1])
	}
	return ""
}

func TestGrowthTellsALeakFromASpike(t *testing.T) {
	series := func(sample func(i int) usage) (samples []usage) {
		for i := range 9 {
			samples = append(samples, sample(i))
		}
		return samples
	}
	assert.NotEmpty(t, growth(series(func(i int) usage { return usage{Heap: i << 20} })))
	assert.NotEmpty(t, growth(series(func(i int) usage { return usage{Goroutines: 3 * i} })))
	assert.Empty(t, growth(series(func(i int) usage { return usage{Heap: i / 8 << 24, Goroutines: i % 2 * 50} })))
}
