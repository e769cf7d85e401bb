// Package marker defines what Fetch stores under a key in place of a value.
//
// A marker has the flags 0x5009 and this body, which most other memcached
// clients decode as their language's null:
//
//	10 bytes  a compressed, pickled None
//	 1 byte   format version, 1
//	 1 byte   kind: 'L' for a lease, 'N' for no row
//	 8 bytes  the lease's id, big-endian
package marker

import "encoding/binary"

// Flags are the flags of every marker.
const Flags = 0x5009

const (
	prefix  = "\x78\x9c\xf3\xd3\x03\x00\x00\xcc\x00\x7d"
	version = 1
	size    = len(prefix) + 10
)

// Kind says what an item stands for.
type Kind byte

// The kinds of item.
const (
	None  Kind = 0   // an ordinary value
	Lease Kind = 'L' // someone is loading the key
	NoRow Kind = 'N' // the origin has no such row
)

// New returns a marker's body.
func New(kind Kind, id uint64) []byte {
	return binary.BigEndian.AppendUint64(append([]byte(prefix), version, byte(kind)), id)
}

// Parse says whether an item is a marker, and whose. One from a later version
// reads as a lease, which is waited out and never served.
func Parse(flags uint32, value []byte) (kind Kind, id uint64) {
	if flags != Flags || len(value) < size || string(value[:len(prefix)]) != prefix {
		return None, 0
	}
	body := value[len(prefix):]
	kind = Lease
	if body[0] == version && Kind(body[1]) == NoRow {
		kind = NoRow
	}
	return kind, binary.BigEndian.Uint64(body[2:])
}
