package protocol

import (
	"errors"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

// setsPerCall splits a long run of Sets, so that the servers work on one part while the next is made ready.
const setsPerCall = 250

// A round is the pending requests that can run at the same time: of each key, the first that has not run.
// A key's first may also be several plain Gets, or several plain Sets, of which only the last is sent.
type round struct {
	gets, sets []*request
	others     []*request
	// overwritten are the Sets that share the outcome of a later one.
	overwritten []overwritten
	// turns has the keys that have a request before the one being looked at.
	turns map[string]turn
	calls []*Call
}

type overwritten struct {
	*request
	by int // a place in round.sets
}

// A turn says what may still join a key's requests in a round.
type turn struct {
	gets, sets bool
	set        int // the place of its Set in round.sets
}

// runRound runs at least the first of the requests, which has not run.
func (s *session) runRound(pending []request) {
	room := s.memory.room()
	if len(pending) == 1 {
		if r := &pending[0]; !s.isPointless(r) {
			s.runAlone(r, room)
			s.finish(r)
		}
		return
	}
	rd := &s.round
	s.choose(pending)
	for _, list := range [][]*request{rd.gets, rd.sets} {
		for _, r := range list {
			rd.calls = append(rd.calls, &r.Call)
		}
	}
	gets, sets := rd.calls[:len(rd.gets)], rd.calls[len(rd.gets):]
	getCalls, setCalls := min(len(gets), 1), (len(sets)+setsPerCall-1)/setsPerCall
	batch.Each(getCalls+setCalls+len(rd.others), func(i int) {
		switch i -= getCalls; {
		case i < 0:
			s.backend.GetAll(gets, room)
		case i < setCalls:
			s.backend.SetAll(sets[i*setsPerCall : min((i+1)*setsPerCall, len(sets))])
		default:
			s.runAlone(rd.others[i-setCalls], room)
		}
	})
	s.endRound()
}

// isPointless ends a read whose client has gone, and leaves of one that touches only the touch.
func (s *session) isPointless(r *request) bool {
	switch {
	case !s.deaf || r.Verb != Get:
	case r.touches:
		*r = request{Call: Call{Verb: Touch, Item: memcache.Item{Key: r.Key, Expiration: r.touchFor}}}
	default:
		r.done = true
	}
	return r.done
}

func (s *session) runAlone(r *request, room tier.Room) {
	if r.reserved {
		room = nil
	}
	r.run(s.backend, room)
}

// choose fills the round.
func (s *session) choose(pending []request) {
	rd, window := &s.round, s.limits.batch
	if s.memory != nil {
		window = max(s.window, firstWindow)
	}
	mayConflict := false
	for i := range pending {
		mayConflict = mayConflict || !pending[i].done && !pending[i].isPlainGet()
	}
	if mayConflict && rd.turns == nil {
		rd.turns = make(map[string]turn, len(pending))
	}
	for i := range pending {
		r := &pending[i]
		if r.done || s.isPointless(r) {
			continue
		}
		before, taken := rd.turns[r.Key]
		var now turn
		switch {
		case r.isPlainSet() && before.sets:
			rd.overwritten = append(rd.overwritten, overwritten{rd.sets[before.set], before.set})
			now, rd.sets[before.set] = before, r
		case taken && (!before.gets || !r.isPlainGet()):
		case r.isPlainSet():
			now, rd.sets = turn{sets: true, set: len(rd.sets)}, append(rd.sets, r)
		case r.noValue:
			rd.others = append(rd.others, r)
		case r.Verb == Get && r.needs == 0 && window == 0:
		case r.isPlainGet():
			now, rd.gets, window = turn{gets: true}, append(rd.gets, r), window-1
		case r.Verb == Get && r.needs == 0:
			rd.others, window = append(rd.others, r), window-1
		case r.needs > 0 && !r.reserved && !s.memory.take(r.needs):
			window = 0 // since more values would find no room either
		default:
			rd.others, r.reserved = append(rd.others, r), r.needs > 0
		}
		if mayConflict {
			rd.turns[r.Key] = now
		}
	}
}

// endRound takes in the outcomes, and sizes the window by the values that were found.
func (s *session) endRound() {
	rd, reads, found := &s.round, 0, 0
	rd.withholdRepeats()
	for _, list := range [][]*request{rd.gets, rd.sets, rd.others} {
		for _, r := range list {
			if r.Verb == Get && !r.noValue {
				reads, found = reads+1, found+r.Call.size()
			}
			s.finish(r)
		}
	}
	if reads > 0 {
		s.window = maxAhead / max(found/reads, tier.SmallValue)
	}
	for _, r := range rd.overwritten {
		// A refusal is about the later value. Ours counts as stored, and removed by that.
		err := rd.sets[r.by].Err
		if _, refused := errors.AsType[ReplyError](err); !refused {
			r.Err = err
		}
		s.finish(r.request)
	}
	clear(rd.turns)
	rd.gets, rd.sets, rd.others, rd.overwritten, rd.calls = rd.gets[:0], rd.sets[:0], rd.others[:0], rd.overwritten[:0], rd.calls[:0]
}

// withholdRepeats has a Get run again if an earlier one of its key has to. Otherwise:
//
//  1. The first finds no room for v1, and the second does.
//  2. Z writes v2, which the first then finds. The client sees v2, and then v1.
func (rd *round) withholdRepeats() {
	var withheld map[string]int
	for _, r := range rd.gets {
		if size := withheld[r.Key]; size > 0 {
			r.Value, r.Withheld = nil, size
		} else if r.Withheld > 0 {
			if withheld == nil {
				withheld = make(map[string]int)
			}
			withheld[r.Key] = r.Withheld
		}
	}
}

// finish ends a request that has run, unless it has to run again with memory for its value.
func (s *session) finish(r *request) {
	if r.Verb != Get && r.Verb != GetAndTouch {
		r.Value = nil
	}
	r.done, r.needs, r.reserved, r.held, r.Withheld = r.Withheld == 0, r.Withheld, false, len(r.Value), 0
}
