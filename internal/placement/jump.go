package placement

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// jump is Lamping and Veach's jump consistent hash, over the addresses in natural order.
func jump(servers []Server) Picker {
	sorted := make([]int, len(servers))
	for i := range sorted {
		sorted[i] = i
	}
	slices.SortStableFunc(sorted, func(a, b int) int { return CompareNaturally(servers[a].Addr, servers[b].Addr) })
	return func(key string) int {
		h, place := xxhash.Sum64String(key), int64(0)
		for next := place; next < int64(len(sorted)); {
			place = next
			h = h*2862933555777941757 + 1
			next = int64(float64(place+1) * (1 << 31 / float64(h>>33+1)))
		}
		return sorted[place]
	}
}

// CompareNaturally orders strings with their numbers by value, so "cache-9" is before "cache-10".
// It returns 0 only for equal strings, so that a sorted list does not depend on the order it came in.
func CompareNaturally(a, b string) int {
	x, y := a, b
	for x != "" && y != "" {
		runX, runY := firstRun(x), firstRun(y)
		if order := compareRuns(runX, runY); order != 0 {
			return order
		}
		x, y = x[len(runX):], y[len(runY):]
	}
	return cmp.Or(cmp.Compare(len(x), len(y)), strings.Compare(a, b))
}

// firstRun returns the digits that s starts with, or else all that comes before its first digit.
func firstRun(s string) string {
	end := 1
	for end < len(s) && isDigit(s[end]) == isDigit(s[0]) {
		end++
	}
	return s[:end]
}

// compareRuns compares numbers as text, since one may be too long for an integer.
func compareRuns(a, b string) int {
	if !isDigit(a[0]) || !isDigit(b[0]) {
		return strings.Compare(a, b)
	}
	a, b = strings.TrimLeft(a, "0"), strings.TrimLeft(b, "0")
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }
