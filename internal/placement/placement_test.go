package placement

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func resolveToLoopback(string) (string, error) { return "127.0.0.1", nil }

func newPicker(t testing.TB, scheme, list string) Picker {
	t.Helper()
	servers, err := ParseServers(list)
	require.NoError(t, err)
	pick, err := New(scheme, servers, resolveToLoopback)
	require.NoError(t, err)
	return pick
}

func numberedList(n int) string {
	var list strings.Builder
	for i := range n {
		fmt.Fprintf(&list, "10.0.0.%d:11211,", i+1)
	}
	return list.String()
}

func TestMatchesRealClients(t *testing.T) {
	for _, scheme := range Schemes() {
		t.Run(scheme, func(t *testing.T) {
			data, err := os.ReadFile(filepath.Join("testdata", scheme+".json"))
			require.NoError(t, err)
			var vectors struct {
				Cases []struct {
					Servers   []Server
					Placement map[string]int
				}
			}
			require.NoError(t, json.Unmarshal(data, &vectors))
			require.NotEmpty(t, vectors.Cases)

			for _, c := range vectors.Cases {
				var list strings.Builder
				for _, s := range c.Servers {
					fmt.Fprintf(&list, "%s=%s:%d ", s.Name, s.Addr, s.Weight)
				}
				pick := newPicker(t, scheme, list.String())
				require.NotEmpty(t, c.Placement)
				for key, want := range c.Placement {
					require.Equal(t, want, pick(key), "key %q on %s", key, list.String())
				}
			}
		})
	}
}

func TestRepeatedAddressesMatchGomemcache(t *testing.T) {
	addrs := []string{"127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:1", "/run/memcached.sock"}
	var plain memcache.ServerList
	require.NoError(t, plain.SetServers(addrs...))
	pick := newPicker(t, "", strings.Join(addrs, ","))
	for i := range 1000 {
		key := fmt.Sprint("key:", i)
		want, err := plain.PickServer(key)
		require.NoError(t, err)
		require.Equal(t, want.String(), addrs[pick(key)])
	}
}

func TestLookupsAllocateNothing(t *testing.T) {
	key := strings.Repeat("k", 250)
	for _, scheme := range Schemes() {
		pick := newPicker(t, scheme, numberedList(3)+strings.Repeat("h", maxHostLen)+",[::1],/run/a.sock")
		assert.Zero(t, testing.AllocsPerRun(100, func() { pick(key) }), scheme)
	}
}

func TestSchemeNamesAsTyped(t *testing.T) {
	want := newPicker(t, "libmemcached-ketama", numberedList(5))
	for _, typed := range []string{"LibMemcached_Ketama", " libmemcached ketama\n", `"libmemcached-ketama"`} {
		pick := newPicker(t, typed, numberedList(5))
		for i := range 50 {
			require.Equal(t, want(fmt.Sprint(i)), pick(fmt.Sprint(i)), typed)
		}
	}
}

func TestNewRefuses(t *testing.T) {
	named := []Server{{Network: "tcp", Addr: "cache:11211"}}
	errLookup := errors.New("no such host")
	failing := func(string) (string, error) { return "", errLookup }

	_, err := New("ketama", named, nil)
	require.ErrorContains(t, err, `unknown placement "ketama"; choose one of gomemcache, `)
	_, err = New("", nil, nil)
	require.ErrorContains(t, err, "no servers")
	_, err = New("spymemcached", named, nil)
	require.ErrorContains(t, err, "no resolver")
	_, err = New("spymemcached", named, failing)
	require.ErrorIs(t, err, errLookup)
	_, err = New("dalli", named, failing)
	require.NoError(t, err, "only spymemcached resolves names")
}

// TestKeysMovedByOneMoreNode logs the figures in docs/placement.md.
func TestKeysMovedByOneMoreNode(t *testing.T) {
	const keys = 100_000
	for _, scheme := range Schemes() {
		for _, n := range []int{3, 10} {
			before, after := newPicker(t, scheme, numberedList(n)), newPicker(t, scheme, numberedList(n+1))
			moved := 0
			for i := range keys {
				if key := fmt.Sprint("user:", i); before(key) != after(key) {
					moved++
				}
			}
			share, want := float64(moved)/keys, 1/float64(n+1)
			if scheme == "gomemcache" || scheme == "libmemcached-modula" {
				want = 1 - want
			}
			t.Logf("%-20s %2d to %2d nodes: %4.1f%%", scheme, n, n+1, 100*share)
			assert.InDelta(t, want, share, 0.05, scheme)
		}
	}
}

func BenchmarkPick(b *testing.B) {
	for _, scheme := range Schemes() {
		pick := newPicker(b, scheme, numberedList(10))
		b.Run(scheme, func(b *testing.B) {
			for b.Loop() {
				pick("user:1234567:profile")
			}
		})
	}
}
