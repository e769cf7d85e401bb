package textserver

import (
	"net"
	"strconv"

	"github.com/bradfitz/gomemcache/memcache"
)

const (
	maxCopiedValue = 1 << 10  // a longer value is sent from where it lies
	maxIdleText    = 32 << 10 // the most buffer that an idle connection keeps
	maxIdleParts   = 64
)

// replies holds what has been answered but not yet sent.
type replies struct {
	text   []byte      // everything but long values
	parts  net.Buffers // text[:cut], with the long values in their places
	cut    int
	lent   int         // bytes in the long values
	unsent net.Buffers // from seal until reset
}

func (r *replies) size() int { return len(r.text) + r.lent }

func (r *replies) line(line string) {
	r.text = append(append(r.text, line...), "\r\n"...)
}

func (r *replies) item(key string, item *memcache.Item, withCAS bool) {
	b := append(append(r.text, "VALUE "...), key...)
	b = strconv.AppendUint(append(b, ' '), uint64(item.Flags), 10)
	b = strconv.AppendInt(append(b, ' '), int64(len(item.Value)), 10)
	if withCAS {
		b = strconv.AppendUint(append(b, ' '), item.CasID, 10)
	}
	b = append(b, "\r\n"...)
	if len(item.Value) <= maxCopiedValue {
		b = append(b, item.Value...)
	} else {
		r.parts = append(r.parts, b[r.cut:], item.Value)
		r.cut, r.lent = len(b), r.lent+len(item.Value)
	}
	r.text = append(b, "\r\n"...)
}

// seal puts all the replies in unsent. Nothing may be added until reset.
func (r *replies) seal() {
	r.parts = append(r.parts, r.text[r.cut:])
	r.unsent = r.parts
}

func (r *replies) reset() {
	clear(r.parts)
	if cap(r.text) > maxIdleText || cap(r.parts) > maxIdleParts {
		r.text, r.parts = nil, nil
	}
	*r = replies{text: r.text[:0], parts: r.parts[:0]}
}
