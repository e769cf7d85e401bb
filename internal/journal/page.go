package journal

import (
	"iter"
	"math"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/redistier"
)

// A pageRequest asks for a list's pending flushes, and for up to limit other entries from a version on.
type pageRequest struct {
	since int64
	limit int
}

type page struct {
	generation string
	size       int64
	horizon    int64 // entries recorded after the page was read have at least this version
	versions   map[string]int64
	entries    int   // how many of those are no pending flushes
	last       int64 // the highest of their versions
}

func (l *List) pageCommand(r pageRequest) *redis.Cmd {
	return redistier.Command(l.scriptArgs(pageScript, r.since, r.limit)...)
}

func parsePage(cmd *redis.Cmd, run string) (p page, ok bool) {
	reply, _ := cmd.Slice()
	if len(reply) != 5 {
		return p, false
	}
	born, _ := reply[0].(string)
	p.generation = generationOf(run, born)
	p.size, _ = reply[1].(int64)
	p.horizon, _ = reply[2].(int64)
	p.versions = make(map[string]int64)
	for _, part := range reply[3:] {
		for key, score := range scored(part) {
			if p.versions[key] = int64(math.Abs(score)); score > 0 {
				p.entries, p.last = p.entries+1, int64(score)
			}
		}
	}
	return p, true
}

// scored ranges over a sorted set's members and scores, as a script returns them.
func scored(reply any) iter.Seq2[string, float64] {
	return func(yield func(string, float64) bool) {
		pairs, _ := reply.([]any)
		for i := 0; i+1 < len(pairs); i += 2 {
			member, _ := pairs[i].(string)
			text, _ := pairs[i+1].(string)
			if score, _ := strconv.ParseFloat(text, 64); !yield(member, score) {
				return
			}
		}
	}
}
