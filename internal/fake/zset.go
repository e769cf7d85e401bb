package fake

import (
	"cmp"
	"slices"
	"sort"
	"strings"
)

type member struct {
	name  string
	score float64
}

// A zset is a sorted set. A nil one can be read, and is empty.
type zset struct {
	scores map[string]float64
	sorted []member
}

func (z *zset) members() []member {
	if z == nil {
		return nil
	}
	return z.sorted
}

func (z *zset) score(name string) (score float64, ok bool) {
	if z != nil {
		score, ok = z.scores[name]
	}
	return score, ok
}

func (z *zset) rank(m member) int {
	i, _ := slices.BinarySearchFunc(z.sorted, m, func(a, b member) int {
		return cmp.Or(cmp.Compare(a.score, b.score), strings.Compare(a.name, b.name))
	})
	return i
}

func (z *zset) put(m member) {
	z.remove(m.name)
	z.scores[m.name] = m.score
	z.sorted = slices.Insert(z.sorted, z.rank(m), m)
}

func (z *zset) remove(name string) bool {
	score, ok := z.score(name)
	if ok {
		i := z.rank(member{name, score})
		z.removeRanks(i, i+1)
	}
	return ok
}

func (z *zset) removeRanks(from, to int) {
	for _, m := range z.sorted[from:to] {
		delete(z.scores, m.name)
	}
	z.sorted = slices.Delete(z.sorted, from, to)
}

// A bound is one end of a range of scores.
type bound struct {
	score float64
	open  bool
}

func parseBound(text string) (b bound, ok bool) {
	text, b.open = strings.CutPrefix(text, "(")
	b.score, ok = parseFloat(text)
	return b, ok
}

// between returns the half-open range of the ranks with these scores.
func (z *zset) between(low, high bound) (from, to int) {
	all := z.members()
	from = sort.Search(len(all), func(i int) bool { return all[i].score > low.score || !low.open && all[i].score == low.score })
	to = sort.Search(len(all), func(i int) bool { return all[i].score > high.score || high.open && all[i].score == high.score })
	return from, max(from, to)
}

// ranks converts Redis's inclusive ranks, negative from the end, to a half-open range.
func (z *zset) ranks(first, last int64) (from, to int) {
	size := int64(len(z.members()))
	if first < 0 {
		first = max(first+size, 0)
	}
	if last < 0 {
		last += size
	}
	if last = min(last, size-1); first > last {
		return 0, 0
	}
	return int(first), int(last + 1)
}
