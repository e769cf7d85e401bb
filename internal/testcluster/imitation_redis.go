package testcluster

import (
	"bufio"
	"fmt"
	"strconv"
	"strings"
	"testing"
)

// refuseInfoAndTime goes in front of a script, and fails those commands even under pcall.
const refuseInfoAndTime = `
local real = redis
local function guard(call)
  return function(name, ...)
    assert(name:lower() ~= 'info' and name:lower() ~= 'time', 'This Redis command is not allowed from script')
    return call(name, ...)
  end
end
local redis = {call = guard(real.call), pcall = guard(real.pcall), sha1hex = real.sha1hex}
`

// ImitateHostedRedis returns the address of a relay to s that refuses two commands inside
// scripts: INFO, as Redis Cloud does, and TIME, as ElastiCache Serverless is reported to.
func ImitateHostedRedis(t testing.TB, s *Server) (addr string) {
	t.Helper()
	return imitateRedis(t, s, func(argument string) string {
		if strings.Contains(argument, "redis.call(") {
			return refuseInfoAndTime + argument
		}
		return argument
	}, strings.Clone)
}

// ImitateValkey returns the address of a relay to s whose INFO is worded as Valkey 8's.
func ImitateValkey(t testing.TB, s *Server) (addr string) {
	t.Helper()
	return imitateRedis(t, s, strings.Clone, strings.NewReplacer("\nredis_mode:", "\nserver_name:valkey\r\nserver_mode:").Replace)
}

func imitateRedis(t testing.TB, s *Server, inRequests, inReplies func(string) string) (addr string) {
	t.Helper()
	return imitate(t, s, func(client, server *bufio.ReadWriter) {
		go rewriteStrings(server, client, inReplies) // it ends when imitate closes the connections
		rewriteStrings(client, server, inRequests)
	})
}

// rewriteStrings copies a stream in Redis's protocol, and changes its bulk and verbatim strings.
func rewriteStrings(from, to *bufio.ReadWriter, rewrite func(string) string) {
	for {
		line, err := from.ReadString('\n')
		if err != nil {
			return
		}
		if size, _ := strconv.Atoi(strings.TrimSpace(line[1:])); strings.ContainsAny(line[:1], "$=") && size >= 0 {
			block, err := readBlock(from, size)
			if err != nil {
				return
			}
			text := rewrite(block[:size])
			line = fmt.Sprintf("%s%d\r\n%s\r\n", line[:1], len(text), text)
		}
		if _, _ = to.WriteString(line); from.Reader.Buffered() == 0 && to.Flush() != nil {
			return
		}
	}
}
