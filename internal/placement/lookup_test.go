package placement

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDiscoveredEntries(t *testing.T) {
	for entry, want := range map[string]Server{
		"dns+cache.example:11212":        {Lookup: "dns", Addr: "cache.example:11212"},
		"DNS+Cache.example.":             {Lookup: "dns", Addr: "Cache.example.:11211"},
		"dnssrv+_memcache._tcp.example.": {Lookup: "dnssrv", Addr: "_memcache._tcp.example."},
		"dnsSrvNoA+_mc._tcp.example":     {Lookup: "dnssrvnoa", Addr: "_mc._tcp.example"},
		"dnssrv+_mc._tcp.example:11211":  {Lookup: "dnssrv", Addr: "_mc._tcp.example:11211"},
		"ElastiCache+a.cfg.example":      {Lookup: "elasticache", Addr: "a.cfg.example:11211"},
		"elasticache+[::1]:9":            {Lookup: "elasticache", Addr: "[::1]:9"},
		`["dns+a:1"]`:                    {Lookup: "dns", Addr: "a:1"},
	} {
		want.Network, want.Weight = "tcp", 1
		for _, text := range []string{entry, want.String()} {
			got, err := ParseServers(text)
			require.NoError(t, err, text)
			assert.Equal(t, []Server{want}, got, text)
		}
	}
}

func TestBadDiscoveredEntries(t *testing.T) {
	for entry, want := range map[string]string{
		"dnssrvnoaa+a":    `entry 1 ("dnssrvnoaa+a"): unknown prefix; use dns+, `,
		"+a":              "unknown prefix",
		"n=dns+a:1":       "takes no name",
		"dns+a:1:1":       "takes no weight",
		"dnssrv+a:1:2":    "takes no weight",
		"dns+":            "the host is missing",
		"dns+a:0":         "the port must be",
		"dnssrv+a:":       "the port must be",
		"dns+dns+a":       "not a valid host name",
		"n=dns+m=a":       "not a valid host name",
		"dnssrv+10.0.0.1": "has no SRV records",
	} {
		_, err := ParseServers(entry)
		assert.ErrorContains(t, err, want, entry)
	}
}

func TestPlainEntriesReadBack(t *testing.T) {
	for entry, want := range map[string]string{
		"a": "a:11211", "a:1:1": "a:1", "n=a:1:2": "n=a:1:2", "::1": "[::1]:11211", "n=/run/m.sock:3": "n=/run/m.sock:3",
		// A plus sign outside the host is not a prefix.
		"dns+n=a:1": "dns+n=a:1", "dns+dir/m.sock": "dns+dir/m.sock", "fe80::1%a+b": "[fe80::1%a+b]:11211", "a:1:+2": "a:1:2",
	} {
		got, err := ParseServers(entry + " " + want)
		require.NoError(t, err, entry)
		assert.Equal(t, want, got[0].String())
		assert.Equal(t, got[0], got[1], entry)
		assert.Empty(t, got[0].Lookup, entry)
	}
}
