package main

import (
	"math"
	"math/bits"
	"time"
)

// stepBits gives 32 buckets to each doubling, so a quantile is right to within 2%.
const stepBits = 5

// A histogram counts durations of up to a minute without allocating.
type histogram [(37 - stepBits) << stepBits]uint32

func (h *histogram) add(d time.Duration) {
	shift := max(0, bits.Len64(uint64(d))-stepBits-1)
	h[min(shift<<stepBits+int(d>>shift), len(h)-1)]++
}

func (h *histogram) merge(other *histogram) {
	for i, n := range other {
		h[i] += n
	}
}

func (h *histogram) quantile(q float64) time.Duration {
	total := 0
	for _, n := range h {
		total += int(n)
	}
	rank := int(math.Ceil(q * float64(total)))
	for i, n := range h {
		if rank -= int(n); rank <= 0 {
			shift := max(0, i>>stepBits-1)
			return time.Duration(i-shift<<stepBits)<<shift + 1<<shift/2
		}
	}
	return 0
}
