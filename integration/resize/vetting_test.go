package resize

import (
	"strings"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

// This runs on virtual time, since the dead node is given 150 timeouts to come back.
func TestADeadNodeIsReplacedFromTheOtherTiers(t *testing.T) {
	t.Parallel()
	rig.Simulate(t, testcluster.Options{Masters: 3, Backups: 1, Redis: true}, func(t *testing.T, r *rig.Rig) {
		p := newPool(t, r, lists{master: r.Master[:2], backup: r.Backup}.install)
		require.NoError(t, p.clients[0].Add(t.Context(), item("lock:1", "held")))
		require.NoError(t, p.clients[0].Add(t.Context(), item("lock:4", "held")))
		kill(t, r.Master[1])
		p.write(0, 50, "")
		p.write(50, 100, "second")

		mended := lists{master: nodes{r.Master[0], r.Master[2]}, backup: r.Backup}
		p.moveTo(mended)
		p.assertServes(client.Master)
		p.assertPlaced(mended.master)
		for _, lock := range []string{"lock:1", "lock:4"} { // one on each node
			assert.Equal(t, memcache.ErrNotStored, p.clients[1].Add(t.Context(), item(lock, "again")), lock)
		}
	})
}

func TestAPresentNodeCannotJoinUnderAnotherAddress(t *testing.T) {
	t.Parallel()
	r := rig.New(t, testcluster.Options{Masters: 2, Backups: 1, Redis: true})
	p := newPool(t, r)
	alias, err := r.Master[1].Link()
	require.NoError(t, err)

	p.deploy(func(cfg *client.Config) { cfg.Master = append(cfg.Master, alias.Addr()) })
	want := alias.Addr() + " is master-1 (" + r.Master[1].Addr() + ") under another address"
	await(t, "the refusal", func() bool {
		now, err := p.clients[0].Admin().SharedLists(t.Context())
		require.NoError(t, err)
		require.Equal(t, client.Move{Phase: "stable", Epoch: 1}, now.Move)
		return strings.Contains(strings.Join(now.WaitingFor, "\n"), want)
	})
	p.assertServes(client.Master)

	p.moveTo(lists{master: r.Master, backup: r.Backup})
	assert.EqualValues(t, 1, p.clients[0].Stats().Move.Epoch, "going back to the old settings needs no move")
}
