package testcluster

import (
	"bufio"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Quirks say how an imitation treats a command, given as its words. With an empty
// reply and no hang-up, the real server gets it.
type Quirks func(words []string) (reply string, hangUp bool)

// Mcrouter follows mcrouter's source, for a start without --enable-flush-cmd.
func Mcrouter(words []string) (reply string, hangUp bool) {
	switch {
	case len(words) == 1 && words[0] == "stats":
		return "STAT version mcrouter 41.0.0\r\nSTAT commandargs --port=5000\r\nSTAT pid 7\r\nSTAT time 1700000000\r\nSTAT uptime 60\r\nEND", false
	case words[0] == "stats":
		return "CLIENT_ERROR bad stats command", false
	case words[0] == "version":
		return "VERSION mcrouter 41.0.0", false
	case words[0] == "flush_all":
		return "SERVER_ERROR Command disabled", false
	case isStore(words) || slices.Contains([]string{"get", "gets", "gat", "gats", "delete", "touch", "incr", "decr"}, words[0]):
		return "", false
	}
	return "CLIENT_ERROR malformed request", true
}

// ElastiCacheServerless follows AWS's list of commands and limits, which does not give the words of each refusal.
func ElastiCacheServerless(words []string) (reply string, hangUp bool) {
	switch {
	case strings.HasPrefix(words[0], "get") && len(strings.Join(words, " ")) > 16_000:
		return "CLIENT_ERROR command too long", true
	case words[0] == "lru_crawler", len(words) > 1 && (words[0] == "stats" || words[0] == "flush_all"):
		return "ERROR", false
	}
	return "", false
}

// builtInProxy is what memcached 1.6.45 was seen to do as a proxy.
func builtInProxy(words []string) (reply string, hangUp bool) {
	if len(words) == 1 && words[0] == "stats" {
		return "STAT pid 7\r\nSTAT uptime 60\r\nSTAT time 1700000000\r\nSTAT proxy_conn_requests 1\r\nSTAT curr_items 0\r\nEND", false
	}
	return "", words[0] == "flush_all" || words[0] == "lru_crawler"
}

// ImitateMemcached returns the address of a relay to s that has the quirks.
func ImitateMemcached(t testing.TB, s *Server, quirks Quirks) (addr string) {
	t.Helper()
	return imitate(t, s, func(client, server *bufio.ReadWriter) {
		for {
			request, words, err := readRequest(client)
			if err != nil {
				return
			}
			reply, hangUp := quirks(words)
			switch {
			case reply != "":
				err = send(client, reply+"\r\n")
			case !hangUp:
				err = passOn(request, client, server)
			}
			if err != nil || hangUp {
				return
			}
		}
	})
}

func isStore(words []string) bool {
	return len(words) > 4 && slices.Contains([]string{"set", "add", "replace", "append", "prepend", "cas"}, words[0])
}

func readRequest(client *bufio.ReadWriter) (request string, words []string, err error) {
	request, err = client.ReadString('\n')
	var size int
	switch words = strings.Split(strings.TrimSpace(request), " "); {
	case err == nil && isStore(words):
		size, _ = strconv.Atoi(words[4])
	case err == nil && words[0] == "ms" && len(words) > 2:
		size, _ = strconv.Atoi(words[2])
	default:
		return request, words, err
	}
	value, err := readBlock(client, size)
	return request + value, words, err
}

// passOn sends one request to the server, and all of its reply to the client.
func passOn(request string, client, server *bufio.ReadWriter) error {
	if err := send(server, request); err != nil {
		return err
	}
	for {
		line, err := server.ReadString('\n')
		words := strings.Split(strings.TrimSpace(line), " ")
		if at := map[string]int{"VALUE": 3, "VA": 1}[words[0]]; at > 0 && err == nil {
			size, _ := strconv.Atoi(words[at])
			var value string
			value, err = readBlock(server, size)
			line += value
		}
		if err != nil {
			return err
		}
		listing := strings.HasPrefix(request, "lru_crawler") && (words[0] == "OK" || strings.HasPrefix(line, "key="))
		if !listing && words[0] != "VALUE" && words[0] != "STAT" {
			return send(client, line)
		}
		_, _ = client.WriteString(line)
	}
}
