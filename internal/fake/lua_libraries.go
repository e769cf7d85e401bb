package fake

import (
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// openLibraries gives scripts the base, string, table, math and struct libraries,
// and then closes the globals as Redis does. That also keeps one run from leaving
// anything to the next.
func openLibraries(l *lua.LState) {
	for _, open := range []lua.LGFunction{lua.OpenBase, lua.OpenString, lua.OpenTable, lua.OpenMath} {
		l.Push(l.NewFunction(open))
		l.Call(0, 0)
	}
	for _, name := range []string{"dofile", "loadfile", "module", "require", "print", "_printregs"} {
		l.SetGlobal(name, lua.LNil)
	}
	l.SetGlobal("struct", l.SetFuncs(l.NewTable(), map[string]lua.LGFunction{"pack": structPack, "unpack": structUnpack}))
	wrapGlobal(l, "tonumber", toNumber)
	wrapGlobal(l, "tostring", toString)
	rememberMatch(l)
	l.SetMetatable(l.G.Global, l.SetFuncs(l.NewTable(), map[string]lua.LGFunction{
		"__index": func(l *lua.LState) int {
			l.RaiseError("Script attempted to access nonexistent global variable '%s'", l.ToString(2))
			return 0
		},
		"__newindex": func(l *lua.LState) int {
			l.RaiseError("Attempt to modify a readonly table")
			return 0
		},
	}))
}

// wrapGlobal has fix answer first for a built-in function. It returns nil to decline.
func wrapGlobal(l *lua.LState, name string, fix func(*lua.LState) lua.LValue) {
	builtIn, ok := l.GetGlobal(name).(*lua.LFunction)
	if !ok {
		return
	}
	l.SetGlobal(name, l.NewFunction(func(l *lua.LState) int {
		if v := fix(l); v != nil {
			return push(l, v)
		}
		return builtIn.GFunction(l)
	}))
}

// toNumber reads "1e+17" and "inf", which gopher-lua's does not.
func toNumber(l *lua.LState) lua.LValue {
	if text, ok := l.Get(1).(lua.LString); ok && l.GetTop() == 1 {
		if f, ok := parseFloat(strings.TrimSpace(string(text))); ok {
			return lua.LNumber(f)
		}
	}
	return nil
}

// toString keeps 14 digits as Lua 5.1 does, where gopher-lua's keeps all and
// would hide a script that mangles a version.
func toString(l *lua.LState) lua.LValue {
	if n, ok := l.Get(1).(lua.LNumber); ok {
		return lua.LString(formatFloat(float64(n), 14))
	}
	return nil
}

// rememberMatch has string.match keep its last result. The journal's scripts
// search the same INFO reply again and again, and gopher-lua compiles the pattern
// each time.
func rememberMatch(l *lua.LState) {
	match, ok := l.GetField(l.GetGlobal("string"), "match").(*lua.LFunction)
	if !ok {
		return
	}
	var (
		builtIn = match.GFunction
		last    [3]lua.LValue
		results []lua.LValue
	)
	match.GFunction = func(l *lua.LState) int {
		args := [3]lua.LValue{l.Get(1), l.Get(2), l.Get(3)}
		if args == last {
			for _, v := range results {
				l.Push(v)
			}
			return len(results)
		}
		n := builtIn(l)
		last, results = args, results[:0]
		for i := range n {
			results = append(results, l.Get(i-n))
		}
		return n
	}
}
