package sim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// deleteDuringPause leaves z stopped, and the key deleted everywhere but on the master.
func deleteDuringPause(p *pool, z *process) {
	a := p.client()
	a.set("old")
	time.Sleep(bound)
	z.Pause()
	a.lose(master)
	a.remove()
	time.Sleep(2 * bound)
}

// The race on catchUp.
func TestAClientThatResumesSurveysBeforeItAnswers(t *testing.T) {
	for name, answers := range map[string]func(t *testing.T, z *process){
		"Get": func(t *testing.T, z *process) { assert.Equal(t, "miss", z.read()) },
		"GetMulti": func(t *testing.T, z *process) {
			results, err := z.Cache.GetMulti(t.Context(), []string{key})
			assert.NoError(t, err)
			assert.Empty(t, results)
		},
		"Delete": func(t *testing.T, z *process) { assert.Error(t, z.Cache.Delete(t.Context(), key)) },
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, shape{}, func(t *testing.T, p *pool) {
				z := p.client()
				deleteDuringPause(p, z)
				z.Resume()
				answers(t, z)
			})
		})
	}
}

func TestAClientThatResumesWaitsForASilentRedisOnlyOnce(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		z := p.client()
		deleteDuringPause(p, z)
		p.hosts[redis].Freeze()
		z.Resume()
		began := time.Now()
		for range 10 {
			assert.Equal(t, "old from master", z.read())
		}
		assert.InDelta(t, timeout, time.Since(began), float64(timeout/10))
	})
}

func TestAClientWhoseWritesQueueForRedisIsNotTakenForPaused(t *testing.T) {
	scripted(t, shape{}, func(t *testing.T, p *pool) {
		a := p.client()
		a.set("v")
		a.link(redis).SetDelay(timeout * 3 / 20)
		drained := inBackground(func() { a.queueSets(600, make([]byte, 30<<10)) })
		for range 100 {
			time.Sleep(timeout / 10)
			began := time.Now()
			assert.Equal(t, "v from master", a.read())
			assert.Less(t, time.Since(began), timeout/10)
		}
		p.await(drained)
	})
}
