package fake

import (
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// An intFormat is one field of a `struct` format. Only integers are supported.
type intFormat struct {
	size              int
	signed, bigEndian bool
}

// shift is the place in the number of the field's i-th byte.
func (f intFormat) shift(i int) int {
	if f.bigEndian {
		i = f.size - 1 - i
	}
	return 8 * i
}

// parseFormat appends the fields of the format in the first argument.
func parseFormat(l *lua.LState, fields []intFormat) []intFormat {
	format, bigEndian := l.CheckString(1), false
	for i := 0; i < len(format); i++ {
		c := format[i]
		switch letter := strings.IndexByte("bBhHiIlL", c); {
		case c == '<' || c == '>':
			bigEndian = c == '>'
		case letter >= 0:
			f := intFormat{size: 1 << (letter / 2), signed: letter%2 == 0, bigEndian: bigEndian}
			if f.size == 4 && i+1 < len(format) && '1' <= format[i+1] && format[i+1] <= '8' {
				i++
				f.size = int(format[i] - '0')
			}
			fields = append(fields, f)
		case c != ' ':
			l.ArgError(1, "invalid format option '"+string(rune(c))+"'")
		}
	}
	return fields
}

func structPack(l *lua.LState) int {
	packed := make([]byte, 0, 32)
	for i, f := range parseFormat(l, make([]intFormat, 0, 4)) {
		n := l.CheckNumber(i + 2)
		bits := uint64(n)
		if n < 0 {
			bits = uint64(int64(n))
		}
		for b := range f.size {
			packed = append(packed, byte(bits>>f.shift(b)))
		}
	}
	return push(l, lua.LString(packed))
}

// structUnpack returns the fields, and then the position after them.
func structUnpack(l *lua.LState) int {
	fields := parseFormat(l, make([]intFormat, 0, 4))
	data, at := l.CheckString(2), l.OptInt(3, 1)-1
	if at < 0 {
		l.ArgError(3, "offset must be 1 or greater")
	}
	for _, f := range fields {
		if at > len(data)-f.size {
			l.ArgError(2, "data string too short")
		}
		var bits uint64
		for b := range f.size {
			bits |= uint64(data[at+b]) << f.shift(b)
		}
		if spare := 64 - 8*f.size; f.signed {
			l.Push(lua.LNumber(int64(bits<<spare) >> spare))
		} else {
			l.Push(lua.LNumber(bits))
		}
		at += f.size
	}
	l.Push(lua.LNumber(at + 1))
	return len(fields) + 1
}
