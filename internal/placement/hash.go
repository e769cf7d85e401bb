package placement

import (
	"crypto/md5"
	"encoding/binary"
	"hash/crc32"
	"unsafe"
)

// readOnlyBytes spares a lookup the copy that []byte(s) would allocate.
func readOnlyBytes(s string) []byte {
	return unsafe.Slice(unsafe.StringData(s), len(s))
}

func crc(key string) uint32 {
	return crc32.ChecksumIEEE(readOnlyBytes(key))
}

func md5Prefix(key string) uint32 {
	sum := md5.Sum(readOnlyBytes(key))
	return binary.LittleEndian.Uint32(sum[:])
}

// signed widens a byte the way C's char does on x86-64.
func signed(b byte) uint32 { return uint32(int8(b)) }

// oneAtATime is Bob Jenkins's hash.
func oneAtATime(key string) uint32 {
	var h uint32
	for i := range len(key) {
		h += signed(key[i])
		h += h << 10
		h ^= h >> 6
	}
	h += h << 3
	h ^= h >> 11
	return h + h<<15
}

// truncatedFNV is what twemproxy calls fnv1a_64: its constants cut to 32 bits.
func truncatedFNV(key string) uint32 {
	h := uint32(0x84222325)
	for i := range len(key) {
		h = (h ^ signed(key[i])) * 0x1b3
	}
	return h
}

// appendLowBytes appends one byte for each code point, which is all that
// pymemcache's hash sees of a string.
func appendLowBytes(dst []byte, s string) []byte {
	for _, r := range s {
		dst = append(dst, byte(r))
	}
	return dst
}
