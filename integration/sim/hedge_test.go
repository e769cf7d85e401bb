package sim

import (
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
)

const hedgeAfter = timeout / 20

// hedging returns a client whose master has become slow since it wrote "v".
func hedging(p *pool) *process {
	a := p.client(func(cfg *client.Config) { cfg.Policies = []client.Policy{{Hedge: hedgeAfter}} })
	a.set("v")
	assert.Equal(p.t, "v from master", a.read())
	p.awaitCalm()
	assert.Zero(p.t, a.status(master).Hedges)
	a.link(master).SetDelay(timeout / 4)
	return a
}

func TestTheBackupAnswersForALateMaster(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, p *pool) {
		a := hedging(p)
		began := time.Now()
		assert.Equal(t, "v from backup", a.read())
		assert.InDelta(t, hedgeAfter, time.Since(began), float64(timeout/100))

		began = time.Now()
		found, err := a.Cache.GetMulti(t.Context(), []string{key, "filler:000"})
		require.NoError(t, err)
		assert.Equal(t, []client.Source{client.Backup, client.Backup}, []client.Source{found[key].Source, found["filler:000"].Source})
		assert.InDelta(t, hedgeAfter, time.Since(began), float64(timeout/100))
		assert.EqualValues(t, 2, a.status(master).Hedges)
	})
}

func TestOnlyAHitFromACleanBackupWinsAHedge(t *testing.T) {
	for name, spoil := range map[string]func(p *pool){
		"evicted": func(p *pool) { p.memcached[backup].Evict(key) },
		"dead":    func(p *pool) { p.hosts[backup].Kill() },
		"behind": func(p *pool) {
			z := p.client(leaveRepairsToOthers)
			z.lose(backup)
			z.set("v")
			_, _ = p.seats[0].client().hold(backup, "mg "+key) // the repair
			time.Sleep(surveyEvery)
		},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, shape{}, func(t *testing.T, p *pool) {
				a := hedging(p)
				spoil(p)
				assert.Equal(t, "v from master", a.read())
			})
		})
	}
}

func TestAHedgesTokenLosesOnTheMasterAndUpdateNeverHedges(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := hedging(p)
		r, err := a.Cache.Get(t.Context(), key)
		require.NoError(t, err)
		require.Equal(t, client.Backup, r.Source)
		require.ErrorIs(t, a.Cache.CompareAndSwap(t.Context(), &memcache.Item{Key: key, Value: []byte("swapped"), CasID: r.CasID}), memcache.ErrCASConflict)

		_, err = a.Cache.Update(t.Context(), key, 0, func(old []byte, _ bool) ([]byte, error) { return append(old, '!'), nil })
		require.NoError(t, err)
		p.assertEverywhere("v!")
		assert.EqualValues(t, 1, a.status(master).Hedges)
	})
}

func TestHedgesInFlightAreBounded(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := hedging(p)
		a.link(backup).SetDelay(timeout / 4)
		together(1000, func(int) { assert.Contains(t, a.read(), "v from ") })
		assert.EqualValues(t, 512, a.status(master).Hedges)
	})
}

// The race at mayShowCopy.
func TestAHedgeDoesNotServeACopyThatRacedADelete(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		z, a := p.client(), hedging(p)
		deleted := inBackground(a.remove)
		_, looked := z.hold(master, key+" f c u") // its second look
		go func() {
			_, _ = z.Cache.Admin().Sync(t.Context(), client.SyncOptions{From: client.Master, To: client.Backup})
		}()
		p.await(deleted)
		require.Equal(t, []string{"", "v", ""}, p.copies())
		assert.Equal(t, "miss", a.read())
		time.Sleep(bound)
		looked()
		p.awaitCalm()
	})
}
