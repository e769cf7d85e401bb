package redistier

import (
	"encoding/binary"
	"slices"
	"time"
)

// A record is stored as this header, big-endian, followed by the value:
//
//	offset size
//	     0    1  format version, 1
//	     1    1  bits: 1 has a value, 2 strict
//	     2    4  flags
//	     6    8  write time, Unix nanoseconds
//	    14    8  expiry, Unix milliseconds; 0 is never
//	    22    8  lease id; 0 is none
//	    30    8  lease deadline, Unix milliseconds by Redis's clock
//
// The scripts in this package depend on these offsets.
const (
	version    = 1
	headerSize = 38
	stampSize  = 14 // up to the expiry: a touch is not a write

	bitValue  = 1
	bitStrict = 2
)

// A Record is the Redis copy of an item.
type Record struct {
	Value   []byte
	Flags   uint32
	Written time.Time
	// Expires is the item's own expiry, zero for never. The record outlives it.
	Expires time.Time
	// Strict forbids serving the record once it has expired: it is a lock, a
	// counter or of unknown origin.
	Strict bool
}

// Expired reports whether the item's own time has run out.
func (r *Record) Expired(now time.Time) bool {
	return !r.Expires.IsZero() && !now.Before(r.Expires)
}

// WrittenOf returns the write time in a record's stamp, in Unix nanoseconds, or zero if it has none.
func WrittenOf(stamp string) uint64 {
	if len(stamp) != stampSize {
		return 0
	}
	return binary.BigEndian.Uint64([]byte(stamp[6:]))
}

// life is how long Redis keeps the record, in milliseconds: at least keep, unless
// it would be of no use that long.
func (r *Record) life(keep time.Duration) int64 {
	left := r.Expires.Sub(r.Written)
	if !r.Expires.IsZero() && (r.Strict || left > keep) {
		keep = left
	}
	return max(keep.Milliseconds(), 1)
}

func (r *Record) encode() []byte { return r.encodeIn(nil) }

// encodeIn uses room, if that is large enough.
func (r *Record) encodeIn(room []byte) []byte {
	b := slices.Grow(room[:0], headerSize+len(r.Value))[:headerSize]
	clear(b)
	b[0], b[1] = version, bitValue
	if r.Strict {
		b[1] |= bitStrict
	}
	binary.BigEndian.PutUint32(b[2:], r.Flags)
	binary.BigEndian.PutUint64(b[6:], uint64(r.Written.UnixNano()))
	if !r.Expires.IsZero() {
		binary.BigEndian.PutUint64(b[14:], uint64(r.Expires.UnixMilli()))
	}
	return append(b, r.Value...)
}

// decode returns nil for what holds no value: a bare lease, or another format.
func decode(b []byte) *Record {
	if len(b) < headerSize || b[0] != version || b[1]&bitValue == 0 {
		return nil
	}
	r := &Record{
		Value:   b[headerSize:],
		Flags:   binary.BigEndian.Uint32(b[2:]),
		Written: time.Unix(0, int64(binary.BigEndian.Uint64(b[6:]))),
		Strict:  b[1]&bitStrict != 0,
	}
	if millis := binary.BigEndian.Uint64(b[14:]); millis != 0 {
		r.Expires = time.UnixMilli(int64(millis))
	}
	return r
}
