package client

import (
	"math/bits"
	"sync/atomic"
	"time"
)

type operation uint8

const (
	opGet operation = iota
	opGetMulti
	opSet
	opDelete
	opConditional
	opFetch
	opFetchMulti
	opUpdate
	operations
)

func (op operation) String() string {
	return [...]string{"get", "get_multi", "set", "delete", "conditional", "fetch", "fetch_multi", "update"}[op]
}

// The buckets' bounds double from 125 µs to about 4 s.
const (
	firstBound = 125 * time.Microsecond
	bounds     = 16
)

type histogram struct {
	buckets [bounds + 1]atomic.Uint64
	sum     atomic.Int64
}

func (h *histogram) observe(start time.Time) {
	took := max(time.Since(start), 1)
	h.buckets[min(bits.Len64(uint64((took-1)/firstBound)), bounds)].Add(1)
	h.sum.Add(int64(took))
}

func (h *histogram) snapshot() Histogram {
	s := Histogram{Sum: time.Duration(h.sum.Load()), AtMost: make(map[time.Duration]uint64, bounds)}
	for i := range h.buckets {
		if s.Count += h.buckets[i].Load(); i < bounds {
			s.AtMost[firstBound<<i] = s.Count
		}
	}
	return s
}
