package expiry

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAfter(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	for ttl, want := range map[time.Duration]int32{
		0:                         0,
		-time.Second:              Past,
		time.Nanosecond:           1,
		1500 * time.Millisecond:   2,
		MaxRelative:               2_592_000,
		MaxRelative + time.Second: 1_802_592_001,
		math.MaxInt64:             math.MaxInt32,
	} {
		assert.Equal(t, want, After(now, ttl), ttl)
	}
}

func TestTheFourMeanings(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	assert.Zero(t, Time(now, 0))
	assert.Equal(t, now.Add(MaxRelative), Time(now, 2_592_000))
	assert.Equal(t, now.Add(time.Minute), Time(now, 1_800_000_060))
	for expiration, past := range map[int32]bool{0: false, 1: false, -1: true, Past: true, 1_800_000_000: true, 1_800_000_001: false} {
		assert.Equal(t, past, IsPast(now, expiration), expiration)
	}
}
