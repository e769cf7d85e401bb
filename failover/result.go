package failover

import "time"

// A Source is where a value came from.
type Source uint8

// The sources. The zero Source goes with an error.
const (
	Master Source = iota + 1
	Backup
	Redis
	Local
	Origin
	Default
)

// String returns "master", "backup", "redis", "local", "origin" or "default".
func (s Source) String() string {
	if s > Default {
		s = 0
	}
	return [...]string{"none", "master", "backup", "redis", "local", "origin", "default"}[s]
}

// MarshalText returns the same word as String.
func (s Source) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// A Result is a value, with where it came from and how far to trust it.
type Result struct {
	// Value belongs to the caller.
	Value []byte
	Flags uint32
	// CasID is a token for CompareAndSwap. Only the rings give one, and a local copy keeps it.
	CasID  uint64
	Source Source
	// Stale means that the value stands in for a fresh one: it has expired, or is
	// an old copy or a fallback served instead of a load.
	Stale bool
	// Age is the time since a Redis or local copy was written, and otherwise zero.
	Age time.Duration
	// Cause says why a stale value was served.
	Cause error
}
