package fake

import (
	"strconv"
	"strings"
	"time"
)

const redisVersion = "7.0.15"

// hello ignores AUTH and SETNAME: the server has no users.
func (s *redisSession) hello(args []string) {
	if len(args) > 1 {
		if args[1] != "2" && args[1] != "3" {
			s.fail("NOPROTO unsupported protocol version")
			return
		}
		s.resp3 = args[1] == "3"
	}
	s.pairs(7)
	for _, text := range [...]string{"server", "redis", "version", redisVersion, "proto"} {
		s.bulk(text)
	}
	s.integer(2 + oneIf(s.resp3))
	s.bulk("id")
	s.integer(s.id)
	for _, text := range [...]string{"mode", "standalone", "role", "master", "modules"} {
		s.bulk(text)
	}
	s.array(0)
}

// client refuses SETINFO, which came with Redis 7.2.
func (s *redisSession) client(args []string) {
	switch strings.ToLower(args[1]) {
	case "setname":
		s.ok()
	case "id":
		s.integer(s.id)
	default:
		s.failSubcommand(args)
	}
}

func (s *redisSession) failSubcommand(args []string) {
	s.fail("ERR unknown subcommand '" + args[1] + "'. Try " + strings.ToUpper(args[0]) + " HELP.")
}

func (s *redisSession) quit([]string) {
	s.hangUp = true
	s.ok()
}

func (s *redisSession) selectDB(args []string) {
	if args[1] != "0" {
		s.fail("ERR DB index is out of range")
		return
	}
	s.ok()
}

func (s *redisSession) ping(args []string) {
	switch {
	case len(args) > 2:
		s.failArity(args[0])
	case s.channels > 0 && !s.resp3:
		s.bulks([]string{"pong", strings.Join(args[1:], "")})
	case len(args) == 2:
		s.bulk(args[1])
	default:
		s.line('+', "PONG")
	}
}

func (s *redisSession) echo(args []string) { s.bulk(args[1]) }

func (s *redisSession) clock([]string) {
	s.array(2)
	s.bulk(strconv.FormatInt(s.now.Unix(), 10))
	s.bulk(strconv.Itoa(s.now.Nanosecond() / 1000))
}

// info has only the server section and, if that alone is asked for, the replication id. run_id comes first because scripts search
// for it, and gopher-lua's patterns are slow.
func (s *redisSession) info(args []string) {
	if len(args) == 2 && strings.EqualFold(args[1], "replication") {
		s.verbatim("# Replication\r\nrole:master\r\nmaster_replid:" + s.runID + crlf)
		return
	}
	wanted := len(args) == 1
	for _, section := range args[1:] {
		switch strings.ToLower(section) {
		case "server", "default", "all", "everything":
			wanted = true
		}
	}
	if !wanted {
		s.verbatim("")
		return
	}
	uptime := strconv.Itoa(int(s.now.Sub(s.started) / time.Second))
	s.verbatim("# Server\r\nrun_id:" + s.runID + "\r\nredis_version:" + redisVersion +
		"\r\nredis_mode:standalone\r\nuptime_in_seconds:" + uptime + crlf)
}
