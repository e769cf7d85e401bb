package integration

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
)

// Neither a repair nor settling may take a write away from the tiers that are left.

// The races on delivery.askForEarlier and Chain.redisVouches.
func TestARepairWithNoCleanSourceLeavesANewerWrite(t *testing.T) {
	t.Parallel()
	for name, diesFirst := range map[string]bool{"the backup dies before it": true, "the backup dies after it": false} {
		t.Run(name, func(t *testing.T) {
			p, tapA := single(t), newTap(t)
			a, z := p.client(tapA.install), p.linked()
			z.lose(p.M, "master-0")

			// A writer that knows of z's entry clears it, so both writes come between two of a's surveys.
			survey := tapA.gate(t, p.Redis, journalPrefix)
			survey.await()
			survey.open()
			time.Sleep(timeout / 20)
			z.set("k", "z")
			if diesFirst {
				p.kill(p.B)
				a.set("k", "a")
			} else {
				a.set("k", "a")
				p.kill(p.B)
			}

			z.heal(p.M)
			z.await("master-0", client.Up)
			throughout(bound, func() {
				require.Equal(t, "a", a.value("k"))
				require.Equal(t, "a", z.value("k"))
			})
			assert.Equal(t, "a", p.holds(p.M, "k"))
			assert.Equal(t, "a", p.holds(p.Redis, "k"))
		})
	}
}

func TestATierThatTookAWriteAnswersThoughASettlingWriterCannotReachIt(t *testing.T) {
	p, tapA := single(t), newTap(t)
	a, z, peer := p.linked(tapA.install), p.client(), p.client()
	readBack, lookAtBackup := tapA.gate(t, a.links[p.M], "mg k f c u"), tapA.gate(t, a.links[p.B], "mg k")
	a.set("k", "a")
	readBack.await()
	z.set("k", "z")
	readBack.open()

	// a has found that it lost the race. With the master dead, nobody can check the backup for it.
	lookAtBackup.await()
	a.cut(p.B)
	p.kill(p.M)
	lookAtBackup.open()
	a.await("backup-0", client.Down)
	time.Sleep(bound) // the others learn whatever a has told Redis

	p.kill(p.Redis)
	throughout(bound, func() {
		require.Equal(t, "z from backup", z.read("k"))
		require.Equal(t, "z from backup", peer.read("k"))
	})
}
