// Package expiry converts between Go's times and memcached's Expiration, in
// which 0 is never, a negative is past, up to 30 days counts seconds from now,
// and anything more is a Unix time.
package expiry

import (
	"math"
	"time"
)

const (
	// MaxRelative is the longest TTL that is sent as a count of seconds.
	MaxRelative = 30 * 24 * time.Hour
	// Past is a Unix time in 1970. Unlike a negative, it passes through twemproxy.
	Past = int32(MaxRelative/time.Second) + 1
)

// After returns the Expiration that lies ttl after now, rounded up to a second.
// A ttl of zero is never.
func After(now time.Time, ttl time.Duration) int32 {
	seconds := int64(math.Ceil(ttl.Seconds()))
	switch {
	case ttl < 0:
		return Past
	case ttl <= MaxRelative:
		return int32(seconds)
	}
	return int32(min(now.Unix()+seconds, math.MaxInt32))
}

// Time returns when an item stored now expires, or the zero Time for never.
func Time(now time.Time, expiration int32) time.Time {
	switch {
	case expiration == 0:
		return time.Time{}
	case expiration < Past:
		return now.Add(time.Duration(expiration) * time.Second)
	}
	return time.Unix(int64(expiration), 0)
}

// IsPast reports whether an item stored now would already have expired.
func IsPast(now time.Time, expiration int32) bool {
	return expiration != 0 && !Time(now, expiration).After(now)
}
