package resize

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

func kill(t *testing.T, servers ...*testcluster.Server) {
	t.Helper()
	for _, s := range servers {
		require.NoError(t, s.Kill())
	}
}

func TestNothingComesBackWhenARingGrowsAndShrinks(t *testing.T) {
	t.Parallel()
	r := rig.New(t, testcluster.Options{Masters: 4, Backups: 1, Redis: true})
	small := lists{master: nodes{r.Master[0], r.Master[1]}, backup: r.Backup}
	large := lists{master: nodes{r.Master[0], r.Master[2], r.Master[3]}, backup: r.Backup}
	p := newPool(t, r, small.install)
	age(t, r)

	p.moveTo(large) // the second node leaves with its keys, and returns with them
	p.write(0, 100, "")
	p.write(100, 200, "second")
	p.moveTo(small)
	p.assertServes(client.Master)
	p.assertPlaced(small.master)
	assert.Equal(t, "master-0", nameOf(p.clients[0], r.Master[0]))
	assert.Equal(t, "master-4", nameOf(p.clients[0], r.Master[1]), "no name is used twice")
}

func TestAJoiningNodeLosesItsOldValues(t *testing.T) {
	t.Parallel()
	r := rig.New(t, testcluster.Options{Masters: 3, Backups: 1, Redis: true})
	p := newPool(t, r, lists{master: r.Master[:2], backup: r.Backup}.install)
	p.write(0, 100, "")
	for i := 300; i < 400; i++ { // the pool has never had these
		p.values[keyN(i)] = ""
	}
	joining := r.Plain(r.Master[2])
	for key := range p.values {
		require.NoError(t, joining.Set(item(key, "from its last life")))
	}

	p.moveTo(lists{master: r.Master, backup: r.Backup})
	p.assertServes(client.Master)
	p.assertPlaced(r.Master)
}

func TestAMovedBackupRingCanStandInForTheMasters(t *testing.T) {
	t.Parallel()
	r := rig.New(t, testcluster.Options{Masters: 1, Backups: 4, Redis: true})
	p := newPool(t, r, lists{master: r.Master, backup: r.Backup[:2]}.install)

	p.deploy(lists{master: r.Master, backup: r.Backup[1:]}.install)
	p.write(0, 50, "")
	p.write(50, 100, "second")
	p.wait()
	p.assertPlaced(r.Backup[1:])
	kill(t, r.Backup[0], r.Master[0])
	p.assertServes(client.Backup)
}

func TestAChangeOfPlacementMovesBothRings(t *testing.T) {
	t.Parallel()
	r := rig.New(t, testcluster.Options{Masters: 3, Backups: 2, Redis: true})
	p := newPool(t, r)
	age(t, r)
	jump := lists{master: r.Master, backup: r.Backup, placement: "jump"}

	p.moveTo(jump)
	p.assertServes(client.Master)
	alwaysJump := r.Client(quick, jump.install, func(cfg *client.Config) { cfg.RedisURL, cfg.Observer = "", true })
	assertPlaced(t, r, alwaysJump, slices.Concat(r.Master, r.Backup), p.values)
}

func TestTheBackupRingCanBeAddedAndRemoved(t *testing.T) {
	t.Parallel()
	rig.Simulate(t, testcluster.Standard(), func(t *testing.T, r *rig.Rig) {
		without, with := lists{master: r.Master}, lists{master: r.Master, backup: r.Backup}
		p := newPool(t, r, without.install)
		p.moveTo(with)
		p.assertPlaced(r.Backup)

		p.moveTo(without)
		p.write(0, 100, "")
		p.write(100, 200, "second")
		p.assertServes(client.Master)

		p.moveTo(with) // its nodes still hold the first values
		kill(t, r.Master...)
		p.assertServes(client.Backup)
	})
}

func TestANodeCanChangeRings(t *testing.T) {
	t.Parallel()
	rig.Simulate(t, testcluster.Standard(), func(t *testing.T, r *rig.Rig) {
		p := newPool(t, r)
		changed := lists{master: append(slices.Clone(r.Master), r.Backup[1]), backup: r.Backup[:1]}
		p.moveTo(changed)
		p.assertServes(client.Master)
		p.assertPlaced(slices.Concat(changed.master, changed.backup))
	})
}
