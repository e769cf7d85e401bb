package failover

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The race on putBack.
func TestAnEarlierWriteThatIsPutBackDoesNotSupersedeALaterOne(t *testing.T) {
	q, now := newSettleQueue(), time.Now()
	takeOne := func() *unsettled {
		taken, finished := q.take(now, func(*unsettled) bool { return true })
		defer finished()
		require.Len(t, taken[nil], 1)
		return taken[nil][0]
	}
	q.add(&unsettled{settleKey: settleKey{key: "k"}, began: now.Add(-time.Second), digest: 1})
	earlier := takeOne()
	q.add(&unsettled{settleKey: settleKey{key: "k"}, began: now, digest: 2})
	later := takeOne()

	q.putBack(earlier)
	assert.False(t, q.superseded(later))
	q.putBack(later)
	assert.True(t, q.superseded(earlier))
	q.putBack(earlier)
	assert.Equal(t, later.digest, takeOne().digest)
}
