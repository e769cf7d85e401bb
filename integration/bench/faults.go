package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/testcluster"
)

const (
	faultCallers = 64
	// Time is counted in ticks, and a freeze lasts this many.
	freezeTicks = 10
)

// A stage begins with something that is done to one master node.
type stage struct {
	name  string
	ticks int
	begin func(*testcluster.Server) error
}

const healthy, frozen = 0, 1 // in stages

var stages = []stage{
	{"healthy", 5, func(*testcluster.Server) error { return nil }},
	{"frozen", freezeTicks, (*testcluster.Server).Freeze},
	{"thawed", 6, (*testcluster.Server).Thaw},
	{"killed", 5, (*testcluster.Server).Kill},
	{"back, empty", 6, (*testcluster.Server).Restart},
}

// firstTick returns when a stage begins or, for len(stages), when the last ends.
func firstTick(stage int) (tick int) {
	for _, s := range stages[:stage] {
		tick += s.ticks
	}
	return tick
}

// A span is the calls that ended in some stretch of time. Those that returned an
// old value are not among the successes.
type span struct {
	tally
	old     int
	seconds float64
	// oldByFailure counts those of the old values that no successful write had replaced, in a resize.
	oldByFailure int
}

func (s span) rate() float64 { return float64(s.ok) / s.seconds }

func (s span) percent(n int) float64 { return 100 * float64(n) / float64(max(1, s.calls()+s.old)) }

func (s *span) add(other span) {
	s.merge(other.tally)
	s.old, s.seconds = s.old+other.old, s.seconds+other.seconds
	s.oldByFailure += other.oldByFailure
}

type timeline struct {
	contestant string
	ticks      []span
}

func (t timeline) during(stage int) span { return sumOf(t.ticks[firstTick(stage):firstTick(stage+1)]) }

func sumOf(ticks []span) (sum span) {
	for _, tick := range ticks {
		sum.add(tick)
	}
	return sum
}

func (b *bench) faults(ctx context.Context) error {
	var timelines []timeline
	for _, c := range b.entrants([]string{twinring, plain, handRolled, twemproxy}) {
		fmt.Fprintln(b.progress, "faults,", c.name)
		t, err := b.endure(ctx, c)
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		timelines = append(timelines, t)
	}
	b.printFaults(timelines)
	if !b.draw {
		return nil
	}
	return os.WriteFile(b.svg, drawFaults(timelines, b.freeze/freezeTicks), 0o644)
}

// versionedData is few enough keys that each is read several times in a stage. A value starts with its version, at first 0.
func (b *bench) versionedData() dataSet {
	data := newDataSet(max(faultCallers, b.keys/5), small)
	binary.BigEndian.PutUint64(data.value, 0)
	return data
}

func versioned(version uint64) []byte {
	value := make([]byte, small)
	binary.BigEndian.PutUint64(value, version)
	return value
}

// endure takes one contestant through the stages, on servers of its own.
func (b *bench) endure(ctx context.Context, c contestant) (timeline, error) {
	cluster, err := startServers(testcluster.Standard())
	if err != nil {
		return timeline{}, err
	}
	defer cluster.Close()
	s := b.setupFor(cluster)
	s.callers, s.timeout = faultCallers, memcache.DefaultTimeout
	opened, err := c.open(ctx, s)
	if err != nil {
		return timeline{}, err
	}
	defer func() { _ = opened.close() }()
	data := b.versionedData()
	if err := data.store(ctx, opened.set); err != nil {
		return timeline{}, err
	}

	var (
		now     atomic.Int64 // the tick: negative in the lead-in, and past the last at the end
		running sync.WaitGroup
	)
	now.Store(-1)
	t := timeline{c.name, make([]span, firstTick(len(stages)))}
	byCaller := make([][]span, faultCallers)
	for i := range byCaller {
		byCaller[i] = make([]span, len(t.ticks))
		running.Go(func() { checkedCalls(opened, data.share(i, faultCallers), &now, byCaller[i]) })
	}
	err = b.runStages(ctx, cluster.Master[0], &now, t.ticks)
	now.Store(int64(len(t.ticks)))
	running.Wait()
	for _, ticks := range byCaller {
		for i, tick := range ticks {
			t.ticks[i].add(tick)
		}
	}
	return t, err
}

func (b *bench) runStages(ctx context.Context, node *testcluster.Server, now *atomic.Int64, ticks []span) error {
	if err := sleep(ctx, b.leadIn); err != nil {
		return err
	}
	for i, s := range stages {
		for tick := firstTick(i); tick < firstTick(i+1); tick++ {
			start := time.Now()
			now.Store(int64(tick))
			var err error
			if tick == firstTick(i) {
				err = s.begin(node)
			}
			if err := errors.Join(err, sleep(ctx, b.freeze/freezeTicks-time.Since(start))); err != nil {
				return err
			}
			ticks[tick].seconds = time.Since(start).Seconds()
		}
	}
	return nil
}

// checkedCalls is one caller's 90/10 mix. Only it writes its keys, so it knows
// which version each should have.
func checkedCalls(on *cache, keys []string, now *atomic.Int64, ticks []span) {
	versions := make([]uint64, len(keys))
	for n := 0; ; n++ {
		var (
			i     = rand.IntN(len(keys))
			value []byte
			err   error
		)
		if n%10 == 0 {
			versions[i]++
			value = versioned(versions[i])
			err = on.set(context.Background(), &memcache.Item{Key: keys[i], Value: value})
		} else if value, err = on.get(context.Background(), keys[i]); err == nil && len(value) != small {
			err = errWrongValue
		}
		switch tick := int(now.Load()); {
		case tick < 0:
		case tick == len(ticks):
			return
		case err == nil && binary.BigEndian.Uint64(value) != versions[i]:
			ticks[tick].old++
		default:
			ticks[tick].count(err)
		}
	}
}

var faultPanels = []panel{
	{"Good calls a second", 170, func(tick, _ span) float64 { return tick.rate() }},
	{"Calls that failed, %", 70, func(tick, _ span) float64 { return tick.percent(tick.failed) }},
	{"Calls that missed, %", 70, func(tick, _ span) float64 { return tick.percent(tick.missed) }},
	oldValues,
}

func drawFaults(timelines []timeline, tick time.Duration) []byte {
	c := chart{
		title:  fmt.Sprintf("One of two master nodes fails under %d callers", faultCallers),
		panels: faultPanels, timelines: timelines, tick: tick, labelEvery: 4,
	}
	for i, s := range stages {
		c.stages = append(c.stages, band{s.name, float64(firstTick(i)), float64(firstTick(i + 1))})
	}
	return c.draw()
}

func (b *bench) printFaults(timelines []timeline) {
	fmt.Fprintf(b.out, `
## Faults

%d callers run the 90/10 mix over %s keys while one of two master nodes is frozen for %s, thawed, killed
and restarted. Clients keep their default timeouts. Nothing reloads a missed key. A value is old if its
key has been set since, whether or not that Set failed: the data behind it has changed all the same.
`, faultCallers, whole(len(b.versionedData().keys)), b.freeze)
	b.printHeader("Contestant", "Node is", "Good calls/s", "Share of healthy", "Failed", "Missed", "Old values")
	for _, t := range timelines {
		var total span
		share := func(stage int) float64 { return t.during(stage).rate() / t.during(healthy).rate() }
		for i, s := range stages {
			sum := t.during(i)
			total.add(sum)
			b.printRow(t.contestant, s.name, whole(sum.rate()), decimals(share(i), 3), whole(sum.failed), whole(sum.missed), whole(sum.old))
		}
		if t.contestant == twinring {
			b.verdicts = append(b.verdicts,
				atLeast(fmt.Sprintf("Share of healthy throughput over the %s after a freeze", b.freeze), 0.7, share(frozen)),
				none("Calls failed through the faults", total.failed),
				none("Misses through the faults", total.missed),
				none("Old values served through the faults", total.old))
		}
	}
}
