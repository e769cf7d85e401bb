package fake

import (
	"math"
	"strconv"
	"strings"
)

const (
	syntaxError = "ERR syntax error"
	wrongType   = "WRONGTYPE Operation against a key holding the wrong kind of value"
)

// resp writes Redis replies, in RESP2 unless resp3 is set.
type resp struct {
	out   []byte
	resp3 bool
}

func (w *resp) header(marker byte, n int64) {
	w.out = append(strconv.AppendInt(append(w.out, marker), n, 10), crlf...)
}

func (w *resp) line(marker byte, text string) {
	if strings.ContainsAny(text, crlf) {
		text = strings.NewReplacer("\r", " ", "\n", " ").Replace(text)
	}
	w.out = append(append(append(w.out, marker), text...), crlf...)
}

func (w *resp) ok()              { w.out = append(w.out, "+OK\r\n"...) }
func (w *resp) fail(text string) { w.line('-', text) }
func (w *resp) integer(n int64)  { w.header(':', n) }
func (w *resp) count(n int)      { w.header(':', int64(n)) }
func (w *resp) array(n int)      { w.header('*', int64(n)) }

func (w *resp) bulk(text string) {
	w.header('$', int64(len(text)))
	w.out = append(append(w.out, text...), crlf...)
}

func (w *resp) bulks(texts []string) {
	w.array(len(texts))
	for _, text := range texts {
		w.bulk(text)
	}
}

func (w *resp) null() {
	if w.resp3 {
		w.out = append(w.out, "_\r\n"...)
	} else {
		w.out = append(w.out, "$-1\r\n"...)
	}
}

func (w *resp) pairs(n int) {
	if w.resp3 {
		w.header('%', int64(n))
	} else {
		w.array(2 * n)
	}
}

// pushed starts a message of n parts that is no reply.
func (w *resp) pushed(n int) {
	if w.resp3 {
		w.header('>', int64(n))
	} else {
		w.array(n)
	}
}

func (w *resp) double(f float64) {
	if w.resp3 {
		w.line(',', formatFloat(f, 17))
	} else {
		w.bulk(formatFloat(f, 17))
	}
}

func (w *resp) verbatim(text string) {
	if !w.resp3 {
		w.bulk(text)
		return
	}
	w.header('=', int64(len("txt:")+len(text)))
	w.out = append(append(append(w.out, "txt:"...), text...), crlf...)
}

// formatFloat is C's %.*g.
func formatFloat(f float64, digits int) string {
	switch {
	case math.Abs(f) < math.Pow10(digits) && f == math.Trunc(f) && (f != 0 || !math.Signbit(f)):
		return strconv.FormatInt(int64(f), 10)
	case math.IsInf(f, 1):
		return "inf"
	case math.IsInf(f, -1):
		return "-inf"
	}
	return strconv.FormatFloat(f, 'g', digits, 64)
}

func parseFloat(text string) (float64, bool) {
	// Nearly all are integers, which parse faster as such.
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return float64(n), true
	}
	f, err := strconv.ParseFloat(text, 64)
	return f, err == nil && !math.IsNaN(f)
}
