package failover

import (
	"io"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"

	"github.com/twinring/twinring/internal/marker"
	"github.com/twinring/twinring/internal/tier"
)

func TestWhichAnswerCounts(t *testing.T) {
	type answer struct {
		held snapshot
		err  error
	}
	onServers(t, func(t *testing.T, s *servers) {
		var (
			miss, down = answer{}, answer{err: io.EOF}
			value      = answer{held: snapshotOfItem(itemOf("k", "v"))}
			lease      = answer{held: snapshot{found: true, kind: marker.Lease, lease: 7}}
			expired    = answer{held: snapshot{found: true, expired: true, expires: time.Now().Add(-time.Second)}}
			oldLock    = answer{held: snapshot{found: true, expired: true, expires: time.Now().Add(-time.Second), strict: true}}
			tooOld     = answer{held: snapshot{found: true, expired: true, expires: time.Now().Add(-time.Hour)}}
		)
		rt := routeOf(t, s.pool())
		rt.rule = &Rule{MaxStale: time.Minute}
		for name, tc := range map[string]struct {
			warming bool
			answers []answer
			source  Source
			err     error
		}{
			"a master's value":              {false, []answer{value, value, value}, Master, nil},
			"a master's miss is final":      {false, []answer{miss, value, value}, 0, memcache.ErrCacheMiss},
			"a marker is a miss":            {false, []answer{lease, value, value}, 0, memcache.ErrCacheMiss},
			"a warming master's is not":     {true, []answer{miss, value, value}, Backup, nil},
			"nor is a backup's":             {false, []answer{down, miss, value}, Redis, nil},
			"an expired copy in an outage":  {false, []answer{down, down, expired}, Redis, nil},
			"but not while a ring answers":  {false, []answer{down, miss, expired}, 0, memcache.ErrCacheMiss},
			"nor an expired lock":           {false, []answer{down, down, oldLock}, 0, memcache.ErrCacheMiss},
			"nor one past its rule's limit": {false, []answer{down, down, tooOld}, 0, memcache.ErrCacheMiss},
			"no answer":                     {false, []answer{down, down, down}, 0, tier.ErrUnavailable},
		} {
			if rt.master().flushedAt.Store(0); tc.warming {
				rt.master().flushedAt.Store(time.Now().UnixNano())
			}
			r := reading{route: *rt}
			for i, m := range rt.replicas() {
				if r.shouldAsk(i) {
					r.note(m, &tc.answers[i].held, tc.answers[i].err)
				}
			}
			assert.Equal(t, tc.source, r.Source, name)
			assert.ErrorIs(t, r.Err(), tc.err, name)
		}
	})
}

// The race on warming.
func TestAMissFromBeforeTheEndOfARefillIsNotFinal(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		rt := routeOf(t, s.pool())
		r, master := reading{route: *rt}, rt.master()
		master.flushedAt.Store(time.Now().UnixNano())
		assert.True(t, r.shouldAsk(0))
		master.flushedAt.Store(0)
		r.note(master, &snapshot{}, nil)
		assert.True(t, r.shouldAsk(1), "a read")

		master.flushedAt.Store(time.Now().UnixNano())
		give(t, rt, "", "v")
		master.store = refilledOnInspection{master.store, master}
		source := firstClean(rt.rings(), rt.key)
		assert.Equal(t, "v", string(source.Value), "a repair")
	})
}

type refilledOnInspection struct {
	store
	replica *replica
}

func (s refilledOnInspection) inspect(key string) (snapshot, error) {
	defer s.replica.flushedAt.Store(0)
	return s.store.inspect(key)
}
