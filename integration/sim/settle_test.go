package sim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/internal/simnet"
)

// cross leaves z's write on every tier but n, which a's reaches after it.
func cross(p *pool, a, z *process, n history.Node) {
	a.link(n).Trap(simnet.Trap{Text: key, Late: timeout / 4})
	written := inBackground(func() { a.set("a") })
	z.set("z")
	p.await(written)
}

func TestATierThatTookAWriteAnswersThoughASettlingWriterCannotReachIt(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client(leaveRepairsToOthers)
		a.set("a")
		z.set("z")
		a.link(backup).Cut()
		time.Sleep(bound)
		for _, c := range []*process{a, z} {
			c.lose(master, redis)
		}
		assert.Equal(t, "z from backup", z.read())
		a.link(backup).Heal()
		time.Sleep(bound)
		assert.Equal(t, "z from backup", a.read())
	})
}

func TestAMirrorThatSettlingCouldNotReachAgreesOnceItIsBack(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		cross(p, a, z, backup)
		p.hosts[backup].Freeze()
		time.Sleep(patience)
		assert.Equal(t, "a", p.copies()[1])
		p.hosts[backup].Thaw()
		p.awaitCalm()
		p.assertEverywhere("z")
	})
}

func TestAWriterThatClosesLeavesWhatItCannotSettleToOthers(t *testing.T) {
	for _, unreachable := range []history.Node{master, backup} {
		t.Run(unreachable.String(), func(t *testing.T) {
			scripted(t, shape{}, func(t *testing.T, p *pool) {
				a, z := p.client(), p.client()
				cross(p, a, z, backup)
				a.lose(unreachable)
				a.close()
				p.awaitCalm()
				p.assertEverywhere("z")
			})
		})
	}
}

func TestTheMirrorsAgreeThoughTheMasterRestartsBeforeARaceIsSettled(t *testing.T) {
	for n, want := range map[history.Node]string{backup: "a", redis: "z"} {
		t.Run(n.String(), func(t *testing.T) {
			scripted(t, shape{}, func(t *testing.T, p *pool) {
				a, z := p.client(), p.client()
				cross(p, a, z, n)
				p.hosts[master].Restart()
				p.awaitCalm()
				assert.Equal(t, want+" from backup", z.read())
				p.assertEverywhere(want)
			})
		})
	}
}

// The race on compareRedis.
func TestRedisFollowsAMasterThatIsRepairedAfterARaceWasSettled(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		z.lose(master)
		surveying, survey := a.hold(redis, aSurvey) // so that a settles against the master
		p.await(surveying)
		z.link(backup).Trap(simnet.Trap{Text: key, Late: timeout / 4})
		written := inBackground(func() { z.set("z") })
		a.set("a")
		p.await(written)
		time.Sleep(2 * timeout)
		survey()
		z.link(master).Heal()
		p.awaitCalm()
		p.assertEverywhere("z")
	})
}

func TestADeleteThatLostARaceWhileRedisWasDownIsReplacedOnceItIsBack(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		p.hosts[redis].Kill()
		a.link(backup).Trap(simnet.Trap{Text: key, Late: timeout / 4})
		deleted := inBackground(a.remove)
		z.set("z")
		p.await(deleted)
		time.Sleep(bound)
		assert.Equal(t, []string{"z", "", ""}, p.copies())
		p.hosts[redis].Restart()
		time.Sleep(bound)
		p.awaitCalm()
		p.assertEverywhere("z")
	})
}

func TestTheBackupFollowsAMasterThatARepairLeftAsItWas(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(leaveRepairsToOthers), p.client()
		z.lose(master)
		z.link(backup).Trap(simnet.Trap{Text: key, Late: timeout / 4})
		written := inBackground(func() { z.set("z") })
		a.set("a")
		a.crash() // or its settling would bring Redis into line with the backup
		p.await(written)
		time.Sleep(bound)
		z.lose(backup)
		z.link(master).Heal()
		time.Sleep(2 * bound)
		z.link(backup).Heal()
		a.close()
		p.awaitCalm()
		p.assertEverywhere("a")
	})
}

func TestTheTiersAgreeAfterAWriteOvertookTheMastersRepair(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(leaveRepairsToOthers), p.client()
		z.lose(master)
		a.link(master).Trap(simnet.Trap{Text: key, Late: timeout * 3 / 4})
		written := inBackground(func() { a.set("a") })
		z.set("z")
		z.link(master).Heal()
		p.await(written)
		p.awaitCalm()
		p.assertEverywhere("z")
	})
}

func TestRedisFollowsAnUnansweredWriteThatReachedBothRings(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		z.set("z")
		p.awaitCalm()
		a.lose(backup, redis)
		a.link(master).Trap(simnet.Trap{Text: key, LateReply: bound, Before: func() { time.AfterFunc(time.Millisecond, a.link(master).Cut) }})
		assert.ErrorIs(t, a.trySet("a"), client.ErrOutcomeUnknown)
		p.memcached[backup].Evict(key)
		_, err := z.Cache.Admin().Sync(t.Context(), client.SyncOptions{From: client.Master, To: client.Backup})
		assert.NoError(t, err)
		time.Sleep(3 * time.Minute) // the backup's item no longer counts as a copy
		for _, n := range p.nodes() {
			a.link(n).Heal()
		}
		p.awaitCalm()
		p.assertEverywhere("a")
	})
}

// While the master is warming and lacks the key, the backup's item is the one that counts.
func TestACheckOfRedisWaitsForTheBackupWhileTheMasterIsWarming(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client(leaveRepairsToOthers)
		cross(p, a, z, redis)
		a.lose(redis)
		time.Sleep(bound)
		p.hosts[master].Restart()
		a.lose(backup)
		a.link(redis).Heal()
		time.Sleep(3 * bound)
		assert.Equal(t, []string{"", "z", "a"}, p.copies())
		a.link(backup).Heal()
		p.awaitCalm()
		p.assertEverywhere("z")
	})
}

func TestRedisFollowsALostWriteThatARefillBringsBack(t *testing.T) {
	for name, reachesBackup := range map[string]bool{"its writer reaches the backup": true, "it does not": false} {
		t.Run(name, func(t *testing.T) {
			scripted(t, shape{}, func(t *testing.T, p *pool) {
				a, z := p.client(), p.client()
				cross(p, a, z, backup)
				a.lose(master)
				time.Sleep(bound) // z settles, and a cannot
				p.hosts[master].Restart()
				time.Sleep(bound)
				assert.Equal(t, "a from backup", z.read())
				if !reachesBackup {
					a.lose(backup)
				}
				a.link(master).Heal()
				time.Sleep(bound)
				a.link(backup).Heal()
				p.awaitCalm()
				p.assertEverywhere("a")
			})
		})
	}
}

func TestSettlingWithoutRedisLeavesAWriteThatOnlyTheBackupTook(t *testing.T) {
	scripted(t, shape{noRedis: true}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		a.set("a")
		a.lose(backup)
		z.set("z")
		z.lose(master)
		time.Sleep(bound)
		z.set("only in the backup")
		a.link(backup).Heal()
		time.Sleep(patience)
		z.link(master).Heal()
		p.awaitCalm()
		p.assertEverywhere("only in the backup")
	})
}

// The race at reconciler.check.
func TestACheckWaitsUntilRedisCanSayWhatTheMasterMissed(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a, z := p.client(), p.client()
		a.set("a")
		a.lose(backup, redis)
		z.set("z")
		z.lose(master)
		time.Sleep(bound) // a cannot settle, and queues checks
		z.set("newer")
		a.link(backup).Heal()
		time.Sleep(2 * bound)
		a.link(redis).Heal()
		z.link(master).Heal()
		p.awaitCalm()
		p.assertEverywhere("newer")
	})
}

// The race on crossesCopy.
func TestSettlingAndARepairThatCrossLeaveAValue(t *testing.T) {
	scripted(t, shape{noRedis: true}, func(t *testing.T, p *pool) {
		a, z, repairer := p.client(), p.client(), p.client()
		repairer.lose(master)
		repairer.set("missed")
		settling, settle := a.hold(backup, "cas "+key)
		cross(p, a, z, backup)
		repairing, repair := repairer.hold(master, "cas "+key)
		repairer.link(master).Heal()
		p.await(settling)
		p.await(repairing)

		aLooking, aLook := a.hold(master, "mg "+key)
		settle()
		p.await(aLooking)
		repairer.link(backup).Trap(simnet.Trap{Text: "mg " + key}) // its first look goes through
		following, follow := repairer.hold(backup, "mg "+key)
		repair()
		p.await(following)
		require.Equal(t, []string{"a", "z"}, p.copies())
		aLook()
		time.Sleep(timeout / 10)
		follow()
		p.awaitCalm()
		p.assertEverywhere("z")
	})
}
