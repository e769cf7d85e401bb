package batch

import (
	"cmp"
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
	// distancePerBatch does the same for the shortest round trip, which is the network's and not a busy processor's.
	distancePerBatch = 500 * time.Microsecond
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
	delivered       int           // bytes, in all
	gap             time.Duration // between departures, which spreads them evenly over a round trip
	took            time.Duration // the last round trip
	distance        time.Duration // the shortest, which creeps up so that a longer route is noticed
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

// A departure is the state of the window when a batch left.
type departure struct {
	bytes     int  // its own
	among     load // it and the others that were in flight
	delivered int
}

func (w *window) depart(bytes int) departure {
	w.inFlight.batches++
	if w.inFlight.bytes += bytes; w.limit.batches > minBatches {
		w.departed = time.Now()
	}
	return departure{bytes, w.inFlight, w.delivered}
}

// arrive ends a batch. If the server answered, what it got through in that time sets the limit.
func (w *window) arrive(d departure, took time.Duration) {
	w.inFlight.batches--
	if w.inFlight.bytes -= d.bytes; took <= 0 {
		return
	}
	w.delivered += d.bytes
	// On a narrow link time grows with load, so the load may grow as much as the time may.
	growth := min(float64(w.budget)/float64(took), MaxBatches)
	carried := min(d.among.bytes, w.delivered-d.delivered) // a small batch can overtake large ones
	safe := load{int(math.Ceil(growth * float64(d.among.batches))), int(growth * float64(carried))}
	if took < w.budget && took <= w.took*5/4 { // the link is no worse, and a lull says nothing against what it has carried
		safe = load{max(safe.batches, w.limit.batches), max(safe.bytes, w.limit.bytes)}
	}
	w.distance = min(took, cmp.Or(w.distance+w.distance/256, took))
	useful := minBatches + int(max(took/delayPerBatch, w.distance/distancePerBatch)) // more would save callers little, and cost connections
	w.limit, w.took = load{max(min(useful, safe.batches, MaxBatches), minBatches), max(safe.bytes, w.minBytes)}, took
	w.gap = took / time.Duration(min(useful, MaxBatches))
}
