package protocol

import (
	"encoding/base64"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/expiry"
)

func (s *session) answerMetaGet(r *request) {
	if r.Verb == Get {
		r.size = len(r.Value)
	}
	switch hit := s.countRead(r); {
	case hit && r.hasFlag('v'):
		s.metaValue(r, "cfst", r.Value)
	case hit:
		s.metaLine(r, "HD", "cfst")
	case !errors.Is(r.Err, memcache.ErrCacheMiss):
		s.out.line(s.errorLine(r.Err))
	case !r.quiet:
		s.metaLine(r, "EN", "")
	}
}

// answerMeta is for ms and ma.
func (s *session) answerMeta(r *request) {
	switch {
	case r.Err != nil && r.isCounter():
		s.metaFailure(r, "")
	case r.Err != nil:
		s.metaFailure(r, "c")
	case r.quiet:
	case !r.isCounter():
		s.metaLine(r, "HD", "cs")
	case r.hasFlag('v'):
		s.metaValue(r, "ct", strconv.AppendUint(nil, r.Number, 10))
	default:
		s.metaLine(r, "HD", "ct")
	}
}

func (s *session) answerMetaDelete(r *request) {
	if r.Err != nil {
		s.metaFailure(r, "")
	} else if !r.quiet {
		s.metaLine(r, "HD", "")
	}
}

func (s *session) metaFailure(r *request, returned string) {
	switch {
	case errors.Is(r.Err, memcache.ErrCacheMiss):
		s.metaLine(r, "NF", returned)
	case errors.Is(r.Err, memcache.ErrNotStored):
		s.metaLine(r, "NS", returned)
	case errors.Is(r.Err, memcache.ErrCASConflict):
		s.metaLine(r, "EX", returned)
	default:
		s.out.line(s.errorLine(r.Err))
	}
}

func (s *session) metaValue(r *request, returned string, value []byte) {
	s.out.text = strconv.AppendInt(append(s.out.text, "VA "...), int64(len(value)), 10)
	s.metaLine(r, "", returned)
	s.out.value(value)
	s.out.text = append(s.out.text, lineEnd...)
}

// metaLine gives a status and, in the order that they were asked for, the opaque, the key, and those flags that are in returned.
func (s *session) metaLine(r *request, status, returned string) {
	b := append(s.out.text, status...)
	for word, rest := cutWord(r.text); word != ""; word, rest = cutWord(rest) {
		switch letter := word[0]; {
		case letter == 'O':
			b = append(append(b, ' '), word...)
		case letter == 'k' && r.hasFlag('b'):
			b = append(base64.StdEncoding.AppendEncode(append(b, " k"...), []byte(r.Key)), " b"...)
		case letter == 'k':
			b = append(append(b, " k"...), r.Key...)
		case strings.IndexByte(returned, letter) >= 0:
			b = r.appendFlag(append(b, ' ', letter), letter)
		}
	}
	s.out.text = append(b, lineEnd...)
}

func (r *request) appendFlag(b []byte, letter byte) []byte {
	switch {
	case r.Err != nil:
		return append(b, '0')
	case letter == 'c':
		return strconv.AppendUint(b, r.token(), 10)
	case letter == 'f':
		return strconv.AppendUint(b, uint64(r.Flags), 10)
	case letter == 's':
		return strconv.AppendInt(b, int64(r.size), 10)
	case r.Expiration == 0:
		return append(b, "-1"...)
	}
	now := time.Now()
	return strconv.AppendInt(b, max(expiry.Time(now, r.Expiration).Unix()-now.Unix(), 0), 10)
}

func (r *request) hasFlag(letter byte) bool {
	for word, rest := cutWord(r.text); word != ""; word, rest = cutWord(rest) {
		if word[0] == letter {
			return true
		}
	}
	return false
}
