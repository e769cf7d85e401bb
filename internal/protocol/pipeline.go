package protocol

import (
	"errors"

	"github.com/bradfitz/gomemcache/memcache"
)

const (
	// maxUnsent is the size past which replies are sent before the next is worded.
	maxUnsent = 64 << 10
	// firstWindow is how many keys a connection reads at once before it has seen the size of any.
	firstWindow = 2
)

// A pipeline holds the requests that arrived together. They run side by side, except that those of one
// key run in their order, and are answered in order. The next are read only then, which slows a client that does not read.
type pipeline struct {
	pending  []request
	answered int // how many of them
	round    round
	widest   int // the most that have been pending since the lists were last let go
	// window is how many values of unknown size may be read at once. Those that find no room are read in vain.
	window int
	// awaited means that the first request to be answered next has memory that we waited for.
	awaited bool
}

// add queues a copy of r. It first runs what is pending if there is no room for more, or if r concerns every key.
func (s *session) add(r *request) {
	if s.arrived++; s.arrived == 2 {
		s.memory.setRank(s.proven, false)
	}
	if len(s.pending) > 0 && (len(s.pending) >= s.limits.batch || r.Verb == FlushAll || !s.memory.take(r.cost())) {
		s.runPending()
	}
	r.done = r.Verb == 0
	if s.pending = append(s.pending, *r); r.Verb == FlushAll {
		s.runPending()
	}
}

// runPending runs and answers all that is pending.
func (s *session) runPending() {
	s.widest = max(s.widest, len(s.pending))
	for s.answered < len(s.pending) {
		if first := &s.pending[s.answered]; !first.done {
			s.reserveFor(first)
			s.runRound(s.pending[s.answered:])
			s.recount()
		}
		for s.answered < len(s.pending) && s.pending[s.answered].done {
			r := &s.pending[s.answered]
			if !s.deaf {
				r.answer(s, r)
			}
			*r, s.answered, s.awaited = request{}, s.answered+1, false
			if s.out.size() > maxUnsent {
				s.flush()
			}
		}
	}
	s.pending, s.answered = s.pending[:0], 0
}

// countRead reports whether a read found its item.
func (s *session) countRead(r *request) (hit bool) {
	if r.Err == nil {
		s.hits++
	} else if errors.Is(r.Err, memcache.ErrCacheMiss) {
		s.misses++
	}
	return r.Err == nil
}
