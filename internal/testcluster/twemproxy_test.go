//go:build extras

package testcluster

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTwemproxySpreadsKeysOverItsBackends(t *testing.T) {
	t.Parallel()
	backends := New(t, Options{Masters: 2}).Master
	proxy := NewTwemproxy(t, backends, "distribution: modula", "hash: md5")
	for i := range 20 {
		require.NoError(t, proxy.expect(fmt.Sprintf("set k%d 0 0 1\r\nv", i), "STORED"))
	}
	for _, s := range backends {
		assert.NoError(t, s.expect("get k0 k1 k2 k3 k4 k5 k6 k7 k8 k9", "VALUE"))
	}
	require.NoError(t, proxy.Restart())
	assert.NoError(t, proxy.expect("get k7", "VALUE"))
}
