package fake

import "strings"

// load compiles source into the server's script cache, or answers why it cannot.
func (s *redisSession) load(source string) *script {
	if s.scripts == nil {
		s.scripts = NewScripts()
	}
	sc, err := s.scripts.compile(source)
	if err != nil {
		s.fail("ERR Error compiling script (new function): " + err.Error())
		return nil
	}
	s.loaded[sc.sha] = sc
	return sc
}

func (s *redisSession) eval(args []string) {
	keys, ok := s.intArg(args[2])
	rest := args[3:]
	var sc *script
	switch {
	case !ok:
	case keys < 0:
		s.fail("ERR Number of keys can't be negative")
	case keys > int64(len(rest)):
		s.fail("ERR Number of keys can't be greater than number of args")
	case args[0] == "eval":
		sc = s.load(args[1])
	default:
		if sc = s.loaded[strings.ToLower(args[1])]; sc == nil {
			s.fail("NOSCRIPT No matching script. Please use EVAL.")
		}
	}
	if sc != nil {
		s.scripts.run(s, sc, rest[:keys], rest[keys:])
	}
}

func (s *redisSession) script(args []string) {
	switch sub := strings.ToLower(args[1]); {
	case sub == "load" && len(args) == 3:
		if sc := s.load(args[2]); sc != nil {
			s.bulk(sc.sha)
		}
	case sub == "exists" && len(args) > 2:
		s.array(len(args) - 2)
		for _, sha := range args[2:] {
			s.integer(oneIf(s.loaded[strings.ToLower(sha)] != nil))
		}
	case sub == "flush":
		clear(s.loaded)
		s.ok()
	case sub == "load", sub == "exists":
		s.failArity("script|" + sub)
	default:
		s.failSubcommand(args)
	}
}
