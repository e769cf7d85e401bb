package failover

import (
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
)

// Clients of different releases must agree on these bytes.
func TestNoticeFormat1(t *testing.T) {
	digest := digestOf(&memcache.Item{Flags: 7, Value: []byte("value")})
	assert.Equal(t, uint64(0x107876e4e94ea9cf), digest)
	assert.Equal(t, memcache.Item{Key: "twinring:copied1:71f5", Expiration: 300}, *noticeOf("key", digest))
	assert.Equal(t, "twinring:copied1:5ecc", noticeOf("key", absent).Key)
}

func TestRefreshLeaseFormat1(t *testing.T) {
	assert.Equal(t, "twinring:refresh1:d22d61bf55dcbf2e", refreshKeyOf("key", 7))
}

func TestCutOffFlagFormat1(t *testing.T) {
	assert.Equal(t, memcache.Item{Key: "twinring:cutoff1", Expiration: 4}, *cutOffFlag(time.Second))
}
