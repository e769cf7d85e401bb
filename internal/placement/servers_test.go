package placement

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseEntry(t *testing.T) {
	for entry, want := range map[string]Server{
		"Cache-1.example":                  {"", "tcp", "Cache-1.example:11211", 1, ""},
		"my_cache:11212":                   {"", "tcp", "my_cache:11212", 1, ""},
		"a=10.0.0.1:11212:5":               {"a", "tcp", "10.0.0.1:11212", 5, ""},
		"10.0.0.1:11212:0":                 {"", "tcp", "10.0.0.1:11212", 1, ""},
		"[::1]":                            {"", "tcp", "[::1]:11211", 1, ""},
		"[::1]:9:2":                        {"", "tcp", "[::1]:9", 2, ""},
		"::1":                              {"", "tcp", "[::1]:11211", 1, ""},
		"::1:11212":                        {"", "tcp", "[::1]:11212", 1, ""},
		"2001:db8::7:11212:3":              {"", "tcp", "[2001:db8::7]:11212", 3, ""},
		"2001:db8::7:80":                   {"", "tcp", "[2001:db8::7:80]:11211", 1, ""},
		"fe80::1%eth0:11212":               {"", "tcp", "[fe80::1%eth0]:11212", 1, ""},
		"/run/memcached@a=b":               {"", "unix", "/run/memcached@a=b", 1, ""},
		"memcached://a:1":                  {"", "tcp", "a:1", 1, ""},
		"Memcache://a/":                    {"", "tcp", "a:11211", 1, ""},
		"x=tcp://[::1]?weight=3":           {"x", "tcp", "[::1]:11211", 3, ""},
		"inet:a:1":                         {"", "tcp", "a:1", 1, ""},
		"unix:/run/m@1.sock":               {"", "unix", "/run/m@1.sock", 1, ""},
		"unix:///run/m.sock":               {"", "unix", "/run/m.sock", 1, ""},
		"memcached:///run/m.sock?weight=2": {"", "unix", "/run/m.sock", 2, ""},
		"unix:11212":                       {"", "tcp", "unix:11212", 1, ""},
		"inet:11212:2":                     {"", "tcp", "inet:11212", 2, ""},
		"./mc.sock":                        {"", "unix", "./mc.sock", 1, ""},
		"a=/run/mc@first.sock:4":           {"a", "unix", "/run/mc@first.sock", 4, ""},
	} {
		got, err := ParseServers(entry)
		require.NoError(t, err, entry)
		assert.Equal(t, []Server{want}, got, entry)
	}
}

func TestParseListsAsTyped(t *testing.T) {
	a, b := Server{"", "tcp", "a:1", 1, ""}, Server{"", "tcp", "b:11211", 1, ""}
	for _, list := range []string{
		"a:1,b,a:1", " a:1 , b ;a:1; ", "a:1\r\n\tb\na:1\n", `"a:1,,b a:1"`, `'a:1', 'b', “a:1”`, "a:1\u00a0b,a:1",
		`["a:1", "b", "a:1"]`, "- a:1\n- b\n- a:1", "memcached://a:1,b;memcached://a:1",
	} {
		got, err := ParseServers(list)
		require.NoError(t, err, list)
		assert.Equal(t, []Server{a, b, a}, got, list)
	}
	got, err := ParseServers(` "" , `)
	require.NoError(t, err)
	assert.Empty(t, got)
}

func TestParseErrorsNameEntryAndCause(t *testing.T) {
	for list, want := range map[string]string{
		"a,b:http":                 `entry 2 ("b..."): the port must be`,
		"a:0":                      "the port must be",
		"a:65536":                  "the port must be",
		"a: 11211":                 "the port must be",
		"a:11211/0":                "the port must be",
		"a 11211":                  `entry 2 ("11211"): a number is not a host`,
		":11211":                   "the host is missing",
		"name=":                    "the host is missing",
		"a:1:-1":                   "the weight must be",
		"a:1:1000001":              "the weight must be",
		"a:1:2:3":                  "too many colons",
		"[::1:11211":               "brackets must hold",
		"[::1]11211":               "brackets must hold",
		"[a:1, b:1]":               "brackets must hold",
		"10.0.0.256":               "not a valid IP address",
		"-a":                       "not a valid host name",
		"${CACHE}":                 "not a valid host name",
		"a\x1b[2J":                 `("a\x1b[2J"): not a valid host name`,
		"a redis://b":              `entry 2 ("redis..."): a URL must start with memcached://`,
		"memcached://u:p@a":        "TWINRING_USERNAME",
		"memcached://a/0":          "a host takes no path",
		"unix://run/m.sock":        "three slashes",
		"memcached://a?hash=md5":   "only weight",
		strings.Repeat("a,", 1025): "the limit is 1024",
	} {
		_, err := ParseServers(list)
		assert.ErrorContains(t, err, want, list)
	}
}

func TestParseErrorsHidePasswords(t *testing.T) {
	for _, list := range []string{
		"user:hunter2@cache:11211", "hunter2@cache", "redis://:hunter2@cache", "user:hunter2,x@cache",
		"user:x/hunter2@cache", "user:a,hunter2!,b@cache", "cache:11211:hunter2", "cache:11211:user:hunter2",
		"cache?password=hunter2", "cache:11211?password=hunter2", "user:hunter2",
		"memcached://user:hunter2@cache", "memcached://cache?password=hunter2", "memcached://cache?hunter2", "memcached://user:hunter2",
	} {
		_, err := ParseServers(list)
		require.Error(t, err, list)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestTwemproxysListsAreReadAsItReadsThem(t *testing.T) {
	want := []Server{{"a", "tcp", "10.0.0.1:11211", 1, ""}, {"cache-2.eu", "tcp", "10.0.0.2:11211", 2, ""}}
	for _, list := range []string{
		"10.0.0.1:11211:1 a, 10.0.0.2:11211:2 cache-2.eu",
		"servers:\r\n  - 10.0.0.1:11211:1 a\r\n  - \"10.0.0.2:11211:2  cache-2.eu\"\r\n",
	} {
		got, notes, err := ReadServers(list)
		require.NoError(t, err, list)
		assert.Equal(t, want, got, list)
		assert.Len(t, notes, 1)
	}
}

func TestElsewhereASpaceSeparatesServers(t *testing.T) {
	for list, count := range map[string]int{
		"h:1:1 a, g:1:1": 3, "h:1:1 g:1:1": 2, "h:1 a, g:1 b": 4, "h:1:1 10.0.0.2": 2, "h:1:1 a g:1:1 b": 4,
		"h:1:1 a; g:1:1 b": 4, "n=h:1:1 a": 2, "h:1:1 /run/m.sock": 2, "::1:11211 a": 2, "/run/m.sock:2 a": 2,
	} {
		got, notes, err := ReadServers(list)
		require.NoError(t, err, list)
		assert.Len(t, got, count, list)
		assert.Empty(t, notes, list)
	}
}
