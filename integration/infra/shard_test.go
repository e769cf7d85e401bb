package infra

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

func TestAShardThatIsDownFailsOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	for name, withJournal := range map[string]bool{"the journal's": true, "another": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, rc := rings(t), testcluster.NewRedisCluster(t, 0, "--cluster-require-full-coverage", "no")
			c, rdb := r.Client(patient, redisAt(clusterURL(rc.Primaries))), clusterClient(t, rc.Primaries)
			awaitAllUp(t, c)
			addrOf := func(key string) string {
				primary, err := rdb.MasterForKey(t.Context(), key)
				require.NoError(t, err)
				return primary.Options().Addr
			}
			var down *testcluster.Server
			for _, s := range rc.Primaries {
				if (s.Addr() == addrOf("{twinring}")) == withJournal {
					down = s
				}
			}
			var keys, reachable []string
			for i := range 30 {
				key := fmt.Sprint("k", i)
				if keys = append(keys, key); addrOf("twinring:v:"+key) != down.Addr() {
					reachable = append(reachable, key)
				}
				set(t, c, key, "old")
			}

			require.NoError(t, down.Freeze())
			for _, key := range keys {
				set(t, c, key, "new")
			}
			status := node(c, "redis")
			assert.NotEqual(t, client.Down, status.State)
			assert.Contains(t, status.Degraded, down.Addr())
			assert.EqualValues(t, len(keys)-len(reachable), status.MissedWrites)

			require.NoError(t, r.Master[0].Freeze())
			require.NoError(t, r.Backup[0].Freeze())
			found, err := c.GetMulti(t.Context(), keys)
			require.ErrorIs(t, err, client.ErrUnavailable)
			assert.Len(t, found, len(reachable))
			for _, key := range reachable {
				requireValue(t, c, key, "new", client.Redis)
			}

			for _, s := range []*testcluster.Server{down, r.Master[0], r.Backup[0]} {
				require.NoError(t, s.Thaw())
			}
			awaitAllUp(t, c)
			kill(t, r.Master[0], r.Backup[0])
			for _, key := range keys {
				requireValue(t, c, key, "new", client.Redis)
			}
		})
	}
}
