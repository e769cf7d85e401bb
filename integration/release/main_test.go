// Package release tests today's code against the release: against the bytes that
// it stored and, on request, against a process built from it.
package release

import (
	"errors"
	"flag"
	"os"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/integration/internal/rig"
)

const releasedCommit = "44d84b4"

const (
	// timeout keeps a busy machine from passing for a dead server.
	timeout = time.Second
	// patience bounds the wait for something that must happen.
	patience = 30 * time.Second
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the tests mostly wait; the command line still overrides this
	os.Exit(rig.Main(m))
}

// awaitItem waits until a server holds value under key, or nothing if value is empty.
func awaitItem(t *testing.T, server *memcache.Client, key, value string) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		item, err := server.Get(key)
		if errors.Is(err, memcache.ErrCacheMiss) {
			item, err = &memcache.Item{}, nil
		}
		require.NoError(t, err)
		assert.Equal(t, value, string(item.Value))
	}, patience, 10*time.Millisecond, key)
}
