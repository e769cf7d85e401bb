package placement

import (
	"cmp"
	"crypto/md5"
	"crypto/sha1"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// A circle is the sorted points of a consistent hash, each owned by a server.
type circle []point

type point struct {
	hash   uint32
	server int
}

// addKetama adds four points for each digest of the label.
func (c *circle) addKetama(server int, label string, digests int) {
	for i := range digests {
		sum := md5.Sum(fmt.Appendf(nil, "%s-%d", label, i))
		for word := range slices.Chunk(sum[:], 4) {
			*c = append(*c, point{binary.LittleEndian.Uint32(word), server})
		}
	}
}

// picker sends a key to the first point at or after its hash. Among equal
// points, the server that tie sorts first wins.
func (c *circle) picker(hash func(string) uint32, tie func(a, b int) int) Picker {
	points := *c
	slices.SortFunc(points, func(a, b point) int {
		return cmp.Or(cmp.Compare(a.hash, b.hash), tie(a.server, b.server))
	})
	return func(key string) int {
		i, _ := slices.BinarySearchFunc(points, hash(key), func(p point, h uint32) int { return cmp.Compare(p.hash, h) })
		return points[i%len(points)].server
	}
}

func firstListed(a, b int) int { return a - b }
func lastListed(a, b int) int  { return b - a }

func totalWeight(servers []Server) (total int) {
	for _, s := range servers {
		total += s.weight()
	}
	return total
}

// weightedKetama counts digests in float32, as the C clients do. The rounding
// matters: 25 equal servers get 39 each, not 40.
func weightedKetama(servers []Server, label func(Server) string) *circle {
	c := new(circle)
	total, n := float32(totalWeight(servers)), float32(len(servers))
	for i, s := range servers {
		c.addKetama(i, label(s), int(float32(s.weight())/total*160/4*n))
	}
	return c
}

func libmemcachedKetama(servers []Server) Picker {
	return weightedKetama(servers, Server.shortLabel).picker(md5Prefix, firstListed)
}

func twemproxy(servers []Server) Picker {
	label := func(s Server) string { return cmp.Or(s.Name, s.shortLabel()) }
	return weightedKetama(servers, label).picker(truncatedFNV, func(a, b int) int {
		x, y := label(servers[a]), label(servers[b])
		return cmp.Or(len(x)-len(y), strings.Compare(x, y), firstListed(a, b))
	})
}

func spymemcached(servers []Server, resolve func(string) (string, error)) (Picker, error) {
	c := new(circle)
	for i, s := range servers {
		label := s.label()
		if host, port := s.hostPort(); port != "" && !isIP(host) {
			if resolve == nil {
				return nil, fmt.Errorf("spymemcached placement hashes the address of %q, and there is no resolver", host)
			}
			ip, err := resolve(host)
			if err != nil {
				return nil, fmt.Errorf("spymemcached placement hashes the address of %q: %w", host, err)
			}
			label = host + "/" + ip + ":" + port
		}
		c.addKetama(i, label, 40)
	}
	return c.picker(md5Prefix, lastListed), nil
}

// dalli searches the other way round. Inverting every hash mirrors the circle,
// so the same search serves.
func dalli(servers []Server) Picker {
	c := new(circle)
	total := int64(totalWeight(servers))
	for i, s := range servers {
		for p := range int64(len(servers)) * 160 * int64(s.weight()) / total {
			sum := sha1.Sum(fmt.Appendf(nil, "%s:%d", s.label(), p))
			*c = append(*c, point{^binary.BigEndian.Uint32(sum[:]), i})
		}
	}
	return c.picker(func(key string) uint32 { return ^crc(key) }, lastListed)
}
