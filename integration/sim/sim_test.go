// Package sim runs real clients against in-memory servers, on virtual time. A seed
// picks the calls and the faults, and the history is checked against the promises.
// Scripted tests keep each kind of failure that seeds have found.
//
// SIM_SEEDS says how many seeds to run, SIM_SEED the first, SIM_STRIDE the step between them, and SIM_REPORTS after how
// many failures to stop. Goroutines that are
// ready together run in any order, so a seed very likely repeats, but not surely.
package sim

import (
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"

	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/fake"
)

func TestMain(m *testing.M) {
	logging.Disable()
	// A run's heap is small and short-lived, so collecting it as often as usual would take most of the time.
	// The ballast, which is never touched, spaces the collections out. A memory limit would not do: Go keeps
	// about 5 KB of each seed's bubble outside the heap for good, so a long run would end up only collecting.
	ballast := make([]byte, 400<<20)
	defer runtime.KeepAlive(ballast)
	m.Run()
}

func TestSeeds(t *testing.T) {
	first, count := rig.Setting(t, "SIM_SEED", 1, strconv.Atoi), rig.Setting(t, "SIM_SEEDS", 100, strconv.Atoi)
	stride := rig.Setting(t, "SIM_STRIDE", 1, strconv.Atoi)
	reports := rig.Setting(t, "SIM_REPORTS", 3, strconv.Atoi)
	var (
		next    atomic.Int64
		mu      sync.Mutex
		verdict = history.NewVerdict(caps())
		done    int
		failed  []int
		broken  = make(map[history.Rule][]int)
	)
	together(runtime.GOMAXPROCS(0), func(int) {
		scripts := fake.NewScripts()
		for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
			var o outcome
			synctest.Test(t, func(t *testing.T) { o = simulate(t, uint64(first+i*stride), scripts) })
			mu.Lock()
			verdict.Merge(o.verdict)
			done++
			if o.report != "" {
				t.Error(o.report)
				if failed = append(failed, first+i*stride); len(failed) >= reports {
					next.Store(int64(count))
				}
			}
			for _, rule := range o.broken {
				broken[rule] = append(broken[rule], first+i*stride)
			}
			mu.Unlock()
		}
	})
	t.Logf("%d seeds from %d: %v", done, first, verdict)
	for rule, seeds := range broken {
		t.Errorf("%d seeds broke %q: %v", len(seeds), rule, seeds[:min(len(seeds), 20)])
	}
	assert.Empty(t, failed, "these seeds failed")
	assert.Empty(t, verdict.OverCap(), "these limits excused more calls than their caps allow")
	if done >= 1000 {
		assert.Empty(t, verdict.Unexercised(), "these rules were never put to the test")
	}
}

// caps are about twice what a long run counts, and more for the rare limits, whose counts vary most.
func caps() history.Caps {
	return history.Caps{
		history.AwaitingRepair: 400, history.NoCleanSource: 800, history.UnseenRestart: 50, history.SlowAndRaced: 50,
		history.OneSecond: 1200, history.WithoutRedis: 1200, history.ForgottenMiss: 50, history.UnknownMiss: 150,
		history.CopyRacesDelete: 50, history.Partition: 500, history.WriterDies: 50, history.UnconfirmedSwitch: 120,
	}
}
