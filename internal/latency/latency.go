// Package latency keeps count of how long things take, without locks or allocations.
package latency

import (
	"math/bits"
	"slices"
	"sync/atomic"
	"time"
)

// The buckets' bounds double from 125 µs to about 4 s.
const (
	firstBound = 125 * time.Microsecond
	bounds     = 16
)

// A Histogram counts durations.
type Histogram struct {
	buckets [bounds + 1]atomic.Uint64
	sum     atomic.Int64
}

// A Snapshot is what a [Histogram] has counted.
type Snapshot struct {
	Count  uint64
	Sum    time.Duration
	AtMost map[time.Duration]uint64
}

// Add counts one duration.
func (h *Histogram) Add(took time.Duration) {
	took = max(took, 1)
	h.buckets[min(bits.Len64(uint64((took-1)/firstBound)), bounds)].Add(1)
	h.sum.Add(int64(took))
}

// AddSince counts the time since start.
func (h *Histogram) AddSince(start time.Time) { h.Add(time.Since(start)) }

// Snapshot returns the counts so far.
func (h *Histogram) Snapshot() Snapshot {
	s := Snapshot{Sum: time.Duration(h.sum.Load()), AtMost: make(map[time.Duration]uint64, bounds)}
	for i := range h.buckets {
		if s.Count += h.buckets[i].Load(); i < bounds {
			s.AtMost[firstBound<<i] = s.Count
		}
	}
	return s
}

// Recent is how many round trips a [Meter] goes by.
const Recent = 5

// A Meter measures one server's round trips.
type Meter struct {
	all    Histogram
	latest [Recent]atomic.Int64
	count  atomic.Uint32
}

// Add counts one round trip, and passes its time on. Zero means that there was no answer, and is not counted.
func (m *Meter) Add(took time.Duration) time.Duration {
	if took > 0 {
		m.all.Add(took)
		m.latest[m.count.Add(1)%Recent].Store(int64(took))
	}
	return took
}

// Snapshot returns the counts so far.
func (m *Meter) Snapshot() Snapshot { return m.all.Snapshot() }

// Typical is the median of the latest round trips, or zero before the first.
func (m *Meter) Typical() time.Duration {
	known := make([]time.Duration, 0, Recent)
	for i := range m.latest {
		if took := m.latest[i].Load(); took > 0 {
			known = append(known, time.Duration(took))
		}
	}
	if slices.Sort(known); len(known) == 0 {
		return 0
	}
	return known[(len(known)-1)/2]
}
