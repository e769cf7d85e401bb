package protocol

import "github.com/twinring/twinring/internal/tier"

// This file has a session's side of the budget: what it asks its account for, and when it gives that back.

const (
	// What a request costs besides its value, here and in the backend, while it is pending.
	sharedCallCost = 2 << 10
	ownCallCost    = 16 << 10  // it runs on a goroutine of its own
	amendCost      = 256 << 10 // its whole outcome is read, for the other tiers
	// slotCost is what a place in the pipeline's lists costs, which are kept while the client is busy.
	slotCost = 512
	// shortInput is the longest line or value that a connection may have without asking, if it needs that to go on.
	shortInput = allowance / 2
)

func (r *request) cost() int {
	if r.Verb == 0 || r.mayShareRead() || r.isPlainSet() {
		return sharedCallCost
	}
	if r.amends() {
		return amendCost
	}
	return ownCallCost
}

// flush sends the replies, and gives back their memory.
func (s *session) flush() {
	if s.peer.send(); !s.awaited {
		s.memory.releaseValue()
	}
	s.recount()
}

// reserveFor waits, if need be, for the memory that the first request in line needs.
func (s *session) reserveFor(r *request) {
	if r.needs > 0 && !r.reserved && !s.deaf {
		r.reserved = r.needs <= shortInput || s.memory.take(r.needs) || s.await(r.needs)
	}
}

// reserveBlock is reserveFor for a value that arrives in pieces.
func (s *session) reserveBlock(size int) bool {
	if size <= shortInput || s.memory.take(size) {
		return true
	}
	s.runPending()
	return s.await(size)
}

// await waits for the memory of one value, and fails only if the server is stopping. It
// first sends the replies, so that no connection waits while it holds what others wait for.
func (s *session) await(size int) bool {
	if s.flush(); s.memory.take(size) {
		return true
	}
	if s.awaited = s.memory.awaitValue(size); !s.awaited {
		s.ended, s.deaf = true, true
	}
	return s.awaited
}

// reserveLine is for the next piece of a long line, which counts twice since the line is copied. If it has to wait, it waits for the longest.
func (s *session) reserveLine(piece int) bool {
	if s.memory == nil || s.memory.line > 0 || s.memory.take(2*piece) {
		return true
	}
	s.runPending()
	s.flush()
	s.ended = s.ended || !s.memory.awaitLine(2*s.limits.line)
	return !s.ended
}

// recount tells the account what the session holds now.
func (s *session) recount() {
	if s.memory == nil {
		return
	}
	used := s.widest*slotCost + s.incoming.held + s.out.memory()
	if s.next == nil {
		used += cap(s.partial)
	}
	for i := s.answered; i < len(s.pending); i++ {
		r := &s.pending[i]
		if used += sharedCallCost + r.held; r.reserved {
			used += r.needs
		}
		if !r.done {
			used += r.cost() - sharedCallCost
		}
	}
	s.memory.set(used)
}

// hasSpare reports whether there are lists or buffers that only a busy client needs.
func (s *session) hasSpare() bool { return s.widest > 4 || s.out.memory() > 4*tier.SmallValue }

// letGo frees them. No request may be pending, nor any reply.
func (s *session) letGo() {
	s.pipeline, s.out = pipeline{window: s.window, awaited: s.awaited}, replies{}
	s.recount()
}
