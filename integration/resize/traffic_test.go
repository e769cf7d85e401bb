package resize

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

// The keys below deletedKeys are written and deleted, the next up to writtenKeys are
// only written, and the rest only read. Nothing refills a miss, so a lost key stays lost.
const (
	deletedKeys = 100
	writtenKeys = 300
	allKeys     = 1500
	// With so many of each, every move takes some locks and counters to other nodes.
	locks    = 6
	counters = 12
	// readsInAWindow is how many reads each hit rate is taken from.
	readsInAWindow = 500
)

// traffic makes calls through a fleet, and judges each reply.
type traffic struct {
	t     *testing.T
	fleet *fleet

	// oldest is the lowest version of each key that a read which starts now may return.
	oldest     [allKeys]atomic.Int64
	isDeleted  [allKeys]bool // each key has one writer
	holders    [locks]atomic.Int64
	increments [counters]atomic.Int64

	calls, grants, refusals atomic.Int64

	mu      sync.Mutex
	window  window
	windows []window
}

type window struct{ reads, hits, masterHits int }

func lockN(i int) string    { return "lock:" + strconv.Itoa(i) }
func counterN(i int) string { return "counter:" + strconv.Itoa(i) }

func (tr *traffic) do(verb, key, value string) (reply Reply, ok bool) {
	tr.calls.Add(1)
	reply, err := tr.fleet.do(Call{verb, key, value})
	return reply, assert.NoError(tr.t, err, "%s %s", verb, key)
}

func (tr *traffic) read() {
	i := rand.N(allKeys)
	if rand.N(2) == 0 {
		i = rand.N(writtenKeys)
	}
	oldest := tr.oldest[i].Load()
	got, ok := tr.do("get", keyN(i), "")
	if ok && !got.Refused {
		version, _ := strconv.ParseInt(got.Value, 10, 64)
		assert.GreaterOrEqual(tr.t, version, oldest, "%s gave an old or deleted value of %s", got.Source, keyN(i))
	}
	if !ok || i < deletedKeys {
		return
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if tr.window.reads++; !got.Refused {
		if tr.window.hits++; got.Source == client.Master {
			tr.window.masterHits++
		}
	}
	if tr.window.reads == readsInAWindow {
		tr.windows, tr.window = append(tr.windows, tr.window), window{}
	}
}

// write takes the even keys or the odd ones.
func (tr *traffic) write(parity int) {
	i := rand.N(writtenKeys/2)*2 + parity
	version, verb := tr.oldest[i].Load()+1, "set"
	if i < deletedKeys && !tr.isDeleted[i] {
		verb = "delete"
	}
	if reply, ok := tr.do(verb, keyN(i), strconv.FormatInt(version, 10)); ok {
		assert.False(tr.t, reply.Refused, "%s was gone before its delete", keyN(i))
		tr.isDeleted[i] = verb == "delete"
		tr.oldest[i].Store(version)
	}
}

func (tr *traffic) lock() {
	i := rand.N(locks)
	reply, ok := tr.do("add", lockN(i), "held")
	if !ok || reply.Refused {
		tr.refusals.Add(1)
		return
	}
	tr.grants.Add(1)
	assert.EqualValues(tr.t, 1, tr.holders[i].Add(1), "holders of %s", lockN(i))
	time.Sleep(20 * time.Millisecond) // the work that it guards
	tr.holders[i].Add(-1)
	reply, _ = tr.do("delete", lockN(i), "")
	assert.False(tr.t, reply.Refused, "%s was lost while it was held", lockN(i))
}

func (tr *traffic) count() {
	i := rand.N(counters)
	before := tr.increments[i].Load()
	if reply, ok := tr.do("increment", counterN(i), ""); ok {
		n, _ := strconv.ParseInt(reply.Value, 10, 64)
		assert.Greater(tr.t, n, before, "%s has lost increments", counterN(i))
		tr.increments[i].Add(1)
	}
}

func (tr *traffic) start() (stop func()) {
	for key, value := range tr.values() {
		if value != "" {
			tr.do("set", key, value)
		}
	}
	var (
		stopped atomic.Bool
		running sync.WaitGroup
	)
	for _, step := range []func(){
		tr.read, tr.read, tr.read, tr.read, func() { tr.write(0) }, func() { tr.write(1) },
		tr.lock, tr.lock, tr.lock, tr.lock, tr.count, tr.count,
	} {
		running.Go(func() {
			for !stopped.Load() && !tr.t.Failed() {
				step()
				time.Sleep(8 * time.Millisecond) // other tests need the machine too
			}
		})
	}
	return func() { stopped.Store(true); running.Wait() }
}

// values returns what each key holds while no call is running.
func (tr *traffic) values() map[string]string {
	values := make(map[string]string)
	for i := range allKeys {
		if values[keyN(i)] = ""; !tr.isDeleted[i] {
			values[keyN(i)] = strconv.FormatInt(tr.oldest[i].Load(), 10)
		}
	}
	for i := range counters {
		values[counterN(i)] = strconv.FormatInt(tr.increments[i].Load(), 10)
	}
	for i := range locks {
		values[lockN(i)] = ""
	}
	return values
}

// awaitWindow lets one more whole window pass, and returns its number.
func (tr *traffic) awaitWindow() int {
	ended := func() int {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		return len(tr.windows)
	}
	next := ended() + 1
	await(tr.t, "a window of reads", func() bool { return ended() > next || tr.t.Failed() })
	if tr.t.Failed() {
		tr.t.FailNow()
	}
	return next
}

func TestProcessesTakeARingFromThreeNodesToFiveToTwoUnderTraffic(t *testing.T) {
	t.Parallel()
	r := rig.New(t, testcluster.Options{Masters: 5, Backups: 2, Redis: true})
	three := lists{master: r.Master[:3], backup: r.Backup}
	five := lists{master: r.Master, backup: r.Backup}
	two := lists{master: nodes{r.Master[1], r.Master[4]}, backup: r.Backup}
	tr := &traffic{t: t, fleet: new(fleet)}
	tr.fleet.deploy(t, r, three)
	operator := r.Client(quick, shared, three.install, func(cfg *client.Config) { cfg.Operator = true })
	awaitWhole(t, operator)
	age(t, r)
	stop := tr.start()
	defer stop()
	first := tr.awaitWindow()

	for _, l := range []lists{five, two} {
		tr.fleet.deploy(t, r, l)
		awaitWhole(t, operator)
		assertUses(t, operator, l)
		for _, node := range r.Master {
			if !slices.Contains(l.master, node) {
				require.NoError(t, node.Kill())
			}
		}
		tr.awaitWindow()
	}
	stop()

	before, worst := tr.windows[first], tr.windows[first]
	for _, w := range tr.windows[first:] {
		worst.hits, worst.masterHits = min(worst.hits, w.hits), min(worst.masterHits, w.masterHits)
	}
	var increments int64
	for i := range counters {
		increments += tr.increments[i].Load()
	}
	t.Logf("%d calls, %d locks granted and %d refused, %d increments; %d windows, with %+v before and %+v at worst",
		tr.calls.Load(), tr.grants.Load(), tr.refusals.Load(), increments, len(tr.windows)-first, before, worst)
	assert.Equal(t, readsInAWindow, before.hits)
	assert.Greater(t, float64(worst.hits), 0.99*float64(before.hits), "hits in the worst window")
	assert.Positive(t, min(tr.grants.Load(), tr.refusals.Load(), increments), "locks were contended, and counters used")
	awaitWhole(t, operator)
	assertPlaced(t, r, operator, slices.Concat(two.master, two.backup), tr.values())
}
