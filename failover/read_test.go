package failover

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAReaderRefillsOnlyAWarmingMaster(t *testing.T) {
	onServers(t, func(t *testing.T, s *servers) {
		p := s.pool()
		rd, rt := &reader{pool: p, surveyor: newSurveyor(p), reconciler: newReconciler(p), keeper: newKeeper(p, nil)}, routeOf(t, p)
		read := func() Source {
			r := reading{route: *rt}
			require.NoError(t, rd.read(t.Context(), &r))
			return r.Source
		}
		give(t, rt, "", "v")
		assert.Zero(t, read(), "a healthy master's miss is final")

		s.master.Restart()
		assert.Equal(t, []Source{Backup, Master}, []Source{read(), read()})
	})
}

func TestTheLocalTierKeepsNothingThatWasReadBeforeAWrite(t *testing.T) {
	l, rt := newLocal(1<<20), route{key: "k", rule: &Rule{LocalTTL: time.Hour}}
	read := func(meanwhile func()) Source {
		r := reading{route: rt}
		if l.begin(&r); !r.done {
			r.Result = Result{Value: []byte("v"), Source: Master}
			meanwhile()
			l.keep(&r)
		}
		return r.Source
	}
	write, nothing := func() { l.forget(&rt) }, func() {}
	assert.Equal(t, []Source{Master, Master, Local}, []Source{read(write), read(nothing), read(nothing)})
}
