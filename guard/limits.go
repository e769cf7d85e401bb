package guard

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// Limits says what a [Gate] lets through. Every limit is per process: a fleet
// of 10 with a Rate of 100 sends the origin up to 1,000 loads a second. The
// zero value limits nothing.
type Limits struct {
	// Rate is the number of loads a second. Zero is no limit.
	Rate float64
	// Burst is how many loads may start together after a quiet spell, so any
	// one second sees up to Rate+Burst. A load over the limit is refused at
	// once. Zero is one second's worth of Rate.
	Burst int
	// Paced spaces loads evenly instead of letting them burst. A load waits for
	// its turn, or is refused at once if that is more than MaxWait away.
	Paced bool
	// MaxConcurrent caps the loads in flight. Zero is no cap.
	MaxConcurrent int
	// MaxWait is how long a load may wait for a slot and its turn, together.
	// Longer refuses fewer loads but holds their callers. Zero never waits.
	MaxWait time.Duration
	// BreakAfter is how many failures in a row open the circuit breaker. Zero
	// is no breaker.
	BreakAfter int
	// BreakFor is how long an open breaker refuses every load before it lets
	// one try. Zero is 5 seconds.
	BreakFor time.Duration
}

// Validate reports every field that is out of range, contradicts another or
// would have no effect.
func (l Limits) Validate() error {
	var errs []error
	reject := func(bad bool, why string) {
		if bad {
			errs = append(errs, fmt.Errorf("guard: %s", why))
		}
	}
	reject(l.Rate < 0 || math.IsNaN(l.Rate) || math.IsInf(l.Rate, 0), "Rate must be a finite number, 0 or more")
	reject(l.Burst < 0, "Burst is negative")
	reject(l.MaxConcurrent < 0, "MaxConcurrent is negative")
	reject(l.MaxWait < 0, "MaxWait is negative")
	reject(l.BreakAfter < 0, "BreakAfter is negative")
	reject(l.BreakFor < 0, "BreakFor is negative")

	reject(l.Burst > 0 && l.Rate == 0, "Burst needs a Rate")
	reject(l.Paced && l.Rate == 0, "Paced needs a Rate")
	reject(l.Paced && l.Burst > 0, "Paced and Burst exclude each other: paced loads never burst")
	reject(l.Paced && l.MaxWait == 0, "Paced needs a MaxWait, or no load could wait for its turn")
	reject(l.MaxWait > 0 && !l.Paced && l.MaxConcurrent == 0, "MaxWait needs Paced or MaxConcurrent: nothing else waits")
	reject(l.BreakFor > 0 && l.BreakAfter == 0, "BreakFor needs BreakAfter")
	return errors.Join(errs...)
}

func (l Limits) bucketSize() int {
	switch {
	case l.Paced:
		return 1
	case l.Burst > 0:
		return l.Burst
	default:
		return int(min(math.Ceil(l.Rate), math.MaxInt32))
	}
}
