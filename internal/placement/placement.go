// Package placement maps keys to servers exactly as other memcached clients do.
package placement

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/murmur3"
)

// Picker gives the index of a key's server. It allocates nothing and is safe
// for concurrent use.
type Picker func(key string) int

// Schemes lists the names that New accepts, the default first.
func Schemes() []string {
	return []string{"gomemcache", "libmemcached-modula", "libmemcached-ketama", "twemproxy", "spymemcached", "dalli", "pymemcache", "jump"}
}

// New returns the named scheme's Picker; an empty name means gomemcache. Only
// spymemcached calls resolve, once for each entry that has a host name. No entry
// may have a Lookup.
func New(scheme string, servers []Server, resolve func(host string) (ip string, err error)) (Picker, error) {
	if len(servers) == 0 {
		return nil, errors.New("no servers")
	}
	words := strings.FieldsFunc(strings.ToLower(scheme), func(r rune) bool {
		return isSeparator(r) || r == '_' || r == '-'
	})
	switch strings.Join(words, "-") {
	case "", "gomemcache":
		return gomemcache(servers), nil
	case "libmemcached-modula":
		return libmemcachedModula(servers), nil
	case "libmemcached-ketama":
		return libmemcachedKetama(servers), nil
	case "twemproxy":
		return twemproxy(servers), nil
	case "spymemcached":
		return spymemcached(servers, resolve)
	case "dalli":
		return dalli(servers), nil
	case "pymemcache":
		return pymemcache(servers), nil
	case "jump":
		return jump(servers), nil
	}
	return nil, fmt.Errorf("unknown placement %.40q; choose one of %s", scheme, strings.Join(Schemes(), ", "))
}

// gomemcache acts as if each server were listed as many times as its weight.
func gomemcache(servers []Server) Picker {
	ends := make([]int, len(servers))
	total := 0
	for i, s := range servers {
		total += s.weight()
		ends[i] = total
	}
	return func(key string) int {
		i, _ := slices.BinarySearch(ends, int(crc(key)%uint32(total))+1)
		return i
	}
}

func libmemcachedModula(servers []Server) Picker {
	n := uint32(len(servers))
	return func(key string) int { return int(oneAtATime(key) % n) }
}

// pymemcache scores every server against the key and takes the highest.
func pymemcache(servers []Server) Picker {
	labels := make([]string, len(servers))
	for i, s := range servers {
		labels[i] = s.label()
	}
	return func(key string) int {
		var buf [512]byte // room for the longest host, port and key
		best, bestScore := 0, uint32(0)
		for i, label := range labels {
			score := murmur3.Sum32(appendLowBytes(append(appendLowBytes(buf[:0], label), '-'), key))
			if cmp.Or(cmp.Compare(score, bestScore), strings.Compare(label, labels[best])) > 0 {
				best, bestScore = i, score
			}
		}
		return best
	}
}
