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

// A load is what an item or a batch puts on the link: see [Item].
type load struct{ weight, sent int }

func (l load) plus(item Item) load { return load{l.weight + item.Weight(), l.sent + item.Sent()} }

// A window says how much a queue may have in flight. A far or slow server needs many batches,
// or each call would wait for an earlier one's round trip as well as its own. But on a narrow
// link they queue behind each other, and would time out. The two look alike, so the window
// opens only as far as would still be answered in time if the link were narrow.
//
// Weights are partly guesses, so a link may seem to have carried far more than it has. What is
// known to be sent therefore has a limit of its own, or a burst of values after many small calls would time out.
type window struct {
	budget time.Duration // for a round trip, with a margin below the timeout

	batches, maxBatches int // in flight, and allowed
	weight, sent        byteLimit
	gap                 time.Duration // between departures, which spreads them evenly over a round trip
	took                time.Duration // the last round trip
	distance            time.Duration // the shortest, which creeps up so that a longer route is noticed
	departed            time.Time
}

func newWindow(timeout time.Duration, maxWeight int) window {
	bytes := byteLimit{least: max(minBytes, minBatches*maxWeight)}
	return window{budget: timeout * 17 / 20, maxBatches: minBatches, weight: bytes, sent: bytes}
}

// fits reports whether the next batch may be that large.
func (w *window) fits(next load) bool {
	return w.batches < minBatches || w.batches < w.maxBatches && w.weight.fits(max(next.weight, 1)) && w.sent.fits(next.sent)
}

// pause is how long the next batch should wait for more items, unless it is full.
func (w *window) pause() time.Duration {
	if w.batches < minBatches {
		return 0
	}
	return w.gap - time.Since(w.departed)
}

// A departure is the state of the window when a batch left.
type departure struct {
	among        int // it and the other batches that were in flight
	weight, sent passage
}

func (w *window) depart(l load) departure {
	if w.batches++; w.maxBatches > minBatches {
		w.departed = time.Now()
	}
	return departure{w.batches, w.weight.depart(l.weight), w.sent.depart(l.sent)}
}

// arrive ends a batch. If the server answered, what it got through in that time sets the limits.
func (w *window) arrive(d departure, took time.Duration) {
	w.batches--
	w.weight.inFlight -= d.weight.own
	if w.sent.inFlight -= d.sent.own; took <= 0 {
		return
	}
	// On a narrow link time grows with load, so the load may grow as much as the time may.
	growth := min(float64(w.budget)/float64(took), MaxBatches)
	noWorse := took < w.budget && took <= w.took*5/4 // then a lull says nothing against what the link has carried
	w.weight.learn(d.weight, growth, noWorse)
	w.sent.learn(d.sent, growth, noWorse)
	safe := int(math.Ceil(growth * float64(d.among)))
	if noWorse {
		safe = max(safe, w.maxBatches)
	}
	w.distance = min(took, cmp.Or(w.distance+w.distance/256, took))
	useful := minBatches + int(max(took/delayPerBatch, w.distance/distancePerBatch)) // more would save callers little, and cost connections
	w.maxBatches, w.took = max(min(useful, safe, MaxBatches), minBatches), took
	w.gap = took / time.Duration(min(useful, MaxBatches))
}

// A byteLimit bounds the bytes in flight by what the link has been seen to carry.
type byteLimit struct {
	inFlight, limit, least int
	// earned adds up each answered batch's bytes, times the growth that its own round trip allows. Another
	// batch's will not do: a quick one that arrives just after a slow one did not see that carried quickly.
	earned int
}

// A passage is the state of a byteLimit when a batch left.
type passage struct{ own, among, earned int }

func (b *byteLimit) fits(bytes int) bool { return b.inFlight+bytes <= b.limit }

func (b *byteLimit) depart(bytes int) passage {
	b.inFlight += bytes
	return passage{bytes, b.inFlight, b.earned}
}

func (b *byteLimit) learn(p passage, growth float64, noWorse bool) {
	b.earned += int(growth * float64(p.own))
	safe := min(int(growth*float64(p.among)), b.earned-p.earned) // a small batch can overtake large ones
	if noWorse {
		safe = max(safe, b.limit)
	}
	b.limit = max(safe, b.least)
}
