package fake

import (
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"strings"
	"sync"

	lua "github.com/yuin/gopher-lua"
)

// Scripts is a Lua interpreter and the scripts that it has compiled, which cost
// more to make than a whole simulated run. It can serve one Redis after another,
// in any synctest bubble. Servers that use it at once take turns.
type Scripts struct {
	mu       sync.Mutex
	state    *lua.LState
	compiled map[string]*script // by source

	// The rest belongs to the script being run.
	keys, argv *lua.LTable
	caller     redisSession // runs redis.call
}

type script struct {
	sha string
	fn  *lua.LFunction
}

// NewScripts returns an interpreter with no scripts.
func NewScripts() *Scripts {
	l := lua.NewState(lua.Options{SkipOpenLibs: true, CallStackSize: 64, RegistrySize: 256, RegistryGrowStep: 1024, RegistryMaxSize: 1 << 16})
	p := &Scripts{state: l, compiled: make(map[string]*script), keys: l.NewTable(), argv: l.NewTable()}
	p.caller.inScript = true
	l.SetGlobal("KEYS", p.keys)
	l.SetGlobal("ARGV", p.argv)
	l.SetGlobal("redis", l.SetFuncs(l.NewTable(), map[string]lua.LGFunction{
		"call":         func(l *lua.LState) int { return p.call(l, true) },
		"pcall":        func(l *lua.LState) int { return p.call(l, false) },
		"error_reply":  func(l *lua.LState) int { return push(l, tagged(l, "err", l.CheckString(1))) },
		"status_reply": func(l *lua.LState) int { return push(l, tagged(l, "ok", l.CheckString(1))) },
		"sha1hex":      func(l *lua.LState) int { return push(l, lua.LString(sha1Hex(l.CheckString(1)))) },
	}))
	openLibraries(l)
	return p
}

func sha1Hex(text string) string {
	sum := sha1.Sum([]byte(text))
	return hex.EncodeToString(sum[:])
}

func (p *Scripts) compile(source string) (*script, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if sc := p.compiled[source]; sc != nil {
		return sc, nil
	}
	fn, err := p.state.Load(strings.NewReader(source), "user_script")
	if err != nil {
		return nil, err
	}
	// gopher-lua would otherwise build Lua 5.0's `arg` table on every call.
	fn.Proto.IsVarArg &^= lua.VarArgNeedsArg
	sc := &script{sha: sha1Hex(source), fn: fn}
	p.compiled[strings.Clone(source)] = sc
	return sc, nil
}

// run runs sc on s's server, and answers s.
func (p *Scripts) run(s *redisSession, sc *script, keys, argv []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	refill(p.keys, keys)
	refill(p.argv, argv)
	p.caller.Redis = s.Redis
	p.state.Push(sc.fn)
	err := p.state.PCall(0, 1, nil)
	p.caller.Redis = nil
	if err != nil {
		s.fail(errorText(err) + " script: " + sc.sha)
		return
	}
	s.writeLua(p.state.Get(-1), 0)
	p.state.Pop(1)
}

// refill reuses a table, which saves two allocations on each script.
func refill(t *lua.LTable, texts []string) {
	for n := t.Len(); n > 0; n-- {
		t.Remove(n)
	}
	for i, text := range texts {
		t.RawSetInt(i+1, lua.LString(text))
	}
}

func errorText(err error) string {
	raised, ok := errors.AsType[*lua.ApiError](err)
	if !ok {
		return "ERR " + err.Error()
	}
	if text, ok := tagOf(raised.Object, "err"); ok {
		return text
	}
	return "ERR " + raised.Object.String()
}

// call is redis.call, or redis.pcall unless raise is set. As in Redis, the command
// writes RESP2, and that is converted.
func (p *Scripts) call(l *lua.LState, raise bool) int {
	c := &p.caller
	c.args, c.out = c.args[:0], c.out[:0]
	for i := range l.GetTop() {
		switch arg := l.Get(i + 1).(type) {
		case lua.LString:
			c.args = append(c.args, string(arg))
		case lua.LNumber:
			c.args = append(c.args, formatFloat(float64(arg), 17))
		}
	}
	switch {
	case l.GetTop() == 0:
		c.fail("ERR Please specify at least one argument for this redis lib call")
	case len(c.args) < l.GetTop():
		c.fail("ERR Lua redis lib command arguments must be strings or integers")
	default:
		c.run(c.args)
	}
	reply, _ := readLua(l, c.out)
	if raise && c.out[0] == '-' {
		l.Error(reply, 0)
	}
	return push(l, reply)
}

// push returns one value from a Go function.
func push(l *lua.LState, v lua.LValue) int {
	l.Push(v)
	return 1
}
