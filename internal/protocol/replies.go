package protocol

import (
	"io"
	"net"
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

// memory is what the replies keep from being collected.
func (r *replies) memory() int { return cap(r.text) + r.lent }

// line adds nothing for an empty line.
func (r *replies) line(line string) {
	if line != "" {
		r.text = append(append(r.text, line...), lineEnd...)
	}
}

func (r *replies) value(value []byte) {
	if len(value) <= maxCopiedValue {
		r.text = append(r.text, value...)
	} else {
		r.parts = append(r.parts, r.text[r.cut:], value)
		r.cut, r.lent = len(r.text), r.lent+len(value)
	}
}

// writeTo sends what has not been sent. After an error it may be called again, but nothing may be added.
func (r *replies) writeTo(plain, vectored io.Writer) (int, error) {
	if len(r.parts) == 0 {
		n, err := plain.Write(r.text[r.cut:])
		r.cut += n
		return n, err
	}
	r.seal()
	n, err := r.unsent.WriteTo(vectored)
	return int(n), err
}

// seal puts all the replies in unsent. Nothing may be added until reset.
func (r *replies) seal() {
	if r.unsent == nil {
		r.parts = append(r.parts, r.text[r.cut:])
		r.unsent = r.parts
	}
}

func (r *replies) reset() {
	clear(r.parts)
	if cap(r.text) > maxIdleText || cap(r.parts) > maxIdleParts {
		r.text, r.parts = nil, nil
	}
	*r = replies{text: r.text[:0], parts: r.parts[:0]}
}
