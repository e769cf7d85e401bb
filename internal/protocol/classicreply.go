package protocol

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/bradfitz/gomemcache/memcache"
)

// answerClassic honours noreply for errors too: a client that expects no line would take one for the answer to its next command.
func (s *session) answerClassic(r *request) {
	line := r.text
	switch {
	case r.Err == nil && r.isCounter():
		line = strconv.FormatUint(r.Number, 10)
	case r.Err == nil:
	case errors.Is(r.Err, memcache.ErrCacheMiss):
		line = "NOT_FOUND"
	case errors.Is(r.Err, memcache.ErrNotStored):
		line = "NOT_STORED"
	case errors.Is(r.Err, memcache.ErrCASConflict):
		line = "EXISTS"
	default:
		line = s.errorLine(r.Err)
	}
	if !r.quiet {
		s.out.line(line)
	}
}

// answerRead puts an error in the place of END, after any items that were
// found, so that a key nobody could answer for is not taken for a miss.
func (s *session) answerRead(r *request) {
	if s.countRead(r) {
		b := append(append(s.out.text, "VALUE "...), r.Key...)
		b = strconv.AppendUint(append(b, ' '), uint64(r.Flags), 10)
		b = strconv.AppendInt(append(b, ' '), int64(len(r.Value)), 10)
		if r.wantsToken {
			b = strconv.AppendUint(append(b, ' '), r.CasID, 10)
		}
		s.out.text = append(b, lineEnd...)
		s.out.value(r.Value)
		s.out.text = append(s.out.text, lineEnd...)
	} else if !errors.Is(r.Err, memcache.ErrCacheMiss) {
		s.readErr = cmp.Or(s.readErr, r.Err)
	}
	switch {
	case !r.last:
	case s.readErr == nil:
		s.out.line("END")
	default:
		s.out.line(s.errorLine(s.readErr))
		s.readErr = nil
	}
}

func (s *session) answerVersion(*request) {
	if version, err := s.peer.version(); err != nil {
		s.out.line(s.errorLine(err))
	} else {
		s.out.line("VERSION " + version)
	}
}

func (s *session) answerStats(r *request) {
	for _, stat := range s.statsOf(r.text) {
		s.out.line("STAT " + stat.name + " " + stat.value)
	}
	s.out.line("END")
}
