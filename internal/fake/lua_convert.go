package fake

import (
	"bytes"
	"strconv"

	lua "github.com/yuin/gopher-lua"
)

// maxNesting stops the conversion of a table that contains itself.
const maxNesting = 100

// tagged is how a script sees a status ("ok") or an error ("err").
func tagged(l *lua.LState, tag, text string) *lua.LTable {
	t := l.CreateTable(0, 1)
	t.RawSetString(tag, lua.LString(text))
	return t
}

func tagOf(v lua.LValue, tag string) (string, bool) {
	t, ok := v.(*lua.LTable)
	if !ok {
		return "", false
	}
	text, ok := t.RawGetString(tag).(lua.LString)
	return string(text), ok
}

// readLua converts the first reply in a buffer of the server's own RESP2.
func readLua(l *lua.LState, in []byte) (v lua.LValue, rest []byte) {
	end := bytes.IndexByte(in, '\r')
	line, rest := in[1:end], in[end+len(crlf):]
	switch in[0] {
	case '+':
		return tagged(l, "ok", string(line)), rest
	case '-':
		return tagged(l, "err", string(line)), rest
	}
	n, _ := strconv.ParseInt(string(line), 10, 64)
	switch {
	case in[0] == ':':
		return lua.LNumber(n), rest
	case n < 0:
		return lua.LFalse, rest
	case in[0] == '$':
		return lua.LString(rest[:n]), rest[int(n)+len(crlf):]
	}
	t := l.CreateTable(int(n), 0)
	for range n {
		v, rest = readLua(l, rest)
		t.Append(v)
	}
	return t, rest
}

// writeLua converts a script's result: a number loses its fraction, false is
// null, and an array ends at its first nil.
func (w *resp) writeLua(v lua.LValue, depth int) {
	switch v := v.(type) {
	case lua.LString:
		w.bulk(string(v))
	case lua.LNumber:
		w.integer(int64(v))
	case *lua.LTable:
		w.writeTable(v, depth)
	default:
		if v == lua.LTrue {
			w.integer(1)
		} else {
			w.null()
		}
	}
}

func (w *resp) writeTable(t *lua.LTable, depth int) {
	if text, ok := tagOf(t, "err"); ok {
		w.fail(text)
		return
	}
	if text, ok := tagOf(t, "ok"); ok {
		w.line('+', text)
		return
	}
	if depth > maxNesting {
		w.fail("ERR reached lua stack limit")
		return
	}
	n := 0
	for t.RawGetInt(n+1) != lua.LNil {
		n++
	}
	w.array(n)
	for i := range n {
		w.writeLua(t.RawGetInt(i+1), depth+1)
	}
}
