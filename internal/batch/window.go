package batch

import (
	"math"
	"time"
)

const (
	// minBatches keep a near server busy: one is filled while the other is answered.
	minBatches = 2
	// MaxBatches bounds what one queue has in flight, and so its connections.
	MaxBatches = 16
	// delayPerBatch is the part of a round trip that earns one more batch in flight.
	delayPerBatch = 4 * time.Millisecond
	// minBytes may always be in flight.
	minBytes = 128 << 10
)

// A load is what is in flight at one moment.
type load struct{ batches, bytes int }

// A window says how much a queue may have in flight. A far or slow server needs many batches,
// or each call would wait for an earlier one's round trip as well as its own. But on a narrow
// link they queue behind each other, and would time out. The two look alike, so the window
// opens only as far as would still be answered in time if the link were narrow.
type window struct {
	budget   time.Duration // for a round trip, with a margin below the timeout
	minBytes int

	inFlight, limit load
	gap             time.Duration // between departures, which spreads them evenly over a round trip
	departed        time.Time
}

func newWindow(timeout time.Duration, maxWeight int) window {
	return window{budget: timeout * 17 / 20, minBytes: max(minBytes, minBatches*maxWeight), limit: load{batches: minBatches}}
}

// room is how many bytes the next batch may have.
func (w *window) room() int {
	switch {
	case w.inFlight.batches < minBatches:
		return math.MaxInt
	case w.inFlight.batches >= w.limit.batches:
		return 0
	}
	return w.limit.bytes - w.inFlight.bytes
}

// pause is how long the next batch should wait for more items, unless it is full.
func (w *window) pause() time.Duration {
	if w.inFlight.batches < minBatches {
		return 0
	}
	return w.gap - time.Since(w.departed)
}

// depart returns the load that the batch travels in.
func (w *window) depart(bytes int) load {
	w.inFlight.batches++
	if w.inFlight.bytes += bytes; w.limit.batches > minBatches {
		w.departed = time.Now()
	}
	return w.inFlight
}

// arrive ends a batch. If the server answered, the time that took under that load sets the limit.
func (w *window) arrive(bytes int, under load, took time.Duration) {
	w.inFlight.batches--
	if w.inFlight.bytes -= bytes; took <= 0 {
		return
	}
	growth := min(float64(w.budget)/float64(took), MaxBatches)
	useful, safe := minBatches+int(took/delayPerBatch), int(math.Ceil(growth*float64(under.batches)))
	w.limit = load{max(min(useful, safe, MaxBatches), minBatches), max(int(growth*float64(under.bytes)), w.minBytes)}
	w.gap = took / time.Duration(min(useful, MaxBatches))
}
