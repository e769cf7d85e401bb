package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"golang.org/x/sync/errgroup"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

const (
	resizeClients = 4
	// resizeCallers bounds the calls under way. Otherwise gomemcache would answer a stall of the machine with thousands of dials.
	resizeCallers = 64
	// Of a hundred calls, this many are each kind of write. The rest are reads.
	setsIn100, deletesIn100 = 9, 1

	// The first deploy begins after levelTicks. In a deploy, one client is replaced every replaceTicks.
	levelTicks, replaceTicks = 10, 3
	deployTicks              = (resizeClients - 1) * replaceTicks
	// changeTicks run from the start of one deploy to the next.
	changeTicks = 45
	resizeTicks = levelTicks + changes*changeTicks
	changes     = len(ringSizes) - 1
)

// ringSizes are those of the master ring, in turn. Each list is the first so many of the same nodes.
var ringSizes = [...]int{3, 5, 2}

// deployTick returns when a change begins or, for one past the last, when the run ends.
func deployTick(change int) int { return levelTicks + change*changeTicks }

// hitRate counts an old value as a hit, as a server's own figures would.
func (s span) hitRate() float64 { return s.percent(s.ok + s.old) }

// A resizeRun is one contestant's clients, and what they saw. Its ticks count reads, and writes that failed.
type resizeRun struct {
	timeline
	// moves are twinring's, each from the end of a deploy. One that outlasted its stage ends at infinity.
	moves []band
	// late is the furthest that a call ended behind its schedule.
	late time.Duration

	tick    time.Duration
	open    func(nodes int) (*cache, error)
	clients [resizeClients]instance
}

// An instance is one client of a service. Calls hold the lock for reading, so a deploy lets them end.
type instance struct {
	sync.RWMutex
	*cache
}

func (in *instance) replace(next *cache) error {
	in.Lock()
	last := in.cache
	in.cache = next
	in.Unlock()
	if last == nil {
		return nil
	}
	return last.close()
}

// A row is the data behind one key. Calls for it take turns, so an old value is never the callers' own race.
type row struct {
	sync.Mutex
	key     string
	version uint64
	// acknowledged is the last version whose write did not fail.
	acknowledged uint64
}

func (b *bench) resize(ctx context.Context) error {
	var runs []*resizeRun
	group, ctx := errgroup.WithContext(ctx)
	for _, c := range b.entrants([]string{twinring, plain, twemproxy}) {
		if c.name == twinring {
			c.open = b.openMoving
		}
		r := &resizeRun{timeline: timeline{c.name, make([]span, resizeTicks)}, tick: b.tick}
		runs = append(runs, r)
		group.Go(func() error {
			if err := b.runResizes(ctx, c, r); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	b.printResizes(runs)
	if !b.draw {
		return nil
	}
	return os.WriteFile(b.resizeSVG, drawResizes(runs, b.tick), 0o644)
}

// movingTimeout is twinring's default at the default tick. A new pool does not move for 50
// timeouts, so that wait is over by the first deploy, unless ticks are short: a busy machine cannot keep less than 100 ms.
func (b *bench) movingTimeout() time.Duration { return max(b.tick/5, 100*time.Millisecond) }

func (b *bench) openMoving(_ context.Context, s setup) (*cache, error) {
	c, err := s.client(shareLists, func(cfg *client.Config) { cfg.Timeout, cfg.MoveAfter = b.movingTimeout(), b.tick })
	if err != nil {
		return nil, err
	}
	return viaContextAPI(c, background), nil
}

// runResizes takes one contestant through the changes, on servers of its own.
func (b *bench) runResizes(ctx context.Context, c contestant, r *resizeRun) error {
	opts := testcluster.Standard()
	opts.Masters = slices.Max(ringSizes[:])
	cluster, err := startServers(opts)
	if err != nil {
		return err
	}
	defer cluster.Close()
	r.open = func(nodes int) (*cache, error) {
		s := b.setupFor(cluster)
		s.master, s.callers, s.ketama = s.master[:nodes], resizeCallers, true
		return c.open(ctx, s)
	}
	defer func() {
		for i := range r.clients {
			_ = r.clients[i].replace(nil)
		}
	}()
	for i := range r.clients {
		if r.clients[i].cache, err = r.open(ringSizes[0]); err != nil {
			return err
		}
	}
	data := b.versionedData()
	rows := make([]row, len(data.keys))
	for i, key := range data.keys {
		rows[i].key = key
	}
	// As many keys start absent as the deletes will keep so, which makes the hit rate level from the first tick.
	data.keys = data.keys[len(data.keys)*deletesIn100/100:]
	if err := data.store(ctx, r.clients[0].set); err != nil {
		return err
	}

	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return r.deploy(running) })
	r.serve(running, rows)
	return errors.Join(group.Wait(), ctx.Err())
}

// deploy rolls out each list on schedule, and times twinring's moves.
func (r *resizeRun) deploy(ctx context.Context) error {
	start := time.Now()
	now := func() float64 { return float64(time.Since(start)) / float64(r.tick) }
	until := func(tick int) time.Duration { return time.Duration(tick)*r.tick - time.Since(start) }
	for change, nodes := range ringSizes[1:] {
		for i := range r.clients {
			if err := sleep(ctx, until(deployTick(change)+i*replaceTicks)); err != nil {
				return err
			}
			next, err := r.open(nodes)
			if err != nil {
				return err
			}
			if err := r.clients[i].replace(next); err != nil {
				return err
			}
		}
		if r.contestant != twinring {
			continue
		}
		move := band{"twinring moves", now(), math.Inf(1)}
		if await(ctx, "the move", until(deployTick(change+1)), func() bool { return r.hasMovedTo(nodes) }) == nil {
			move.to = now()
		}
		r.moves = append(r.moves, move)
	}
	return nil
}

func (r *resizeRun) hasMovedTo(nodes int) bool {
	for i := range r.clients {
		stats := r.clients[i].stats()
		masters := slices.DeleteFunc(stats.Nodes, func(n client.NodeStatus) bool { return n.Tier != client.Master })
		if stats.Move.Phase != "stable" || len(masters) != nodes {
			return false
		}
	}
	return true
}

// serve makes the same calls for every contestant. Each counts in the tick for which it was scheduled.
func (r *resizeRun) serve(ctx context.Context, rows []row) {
	var mu sync.Mutex
	callers, start := make(chan struct{}, resizeCallers), time.Now()
	pace(ctx, callsPerSecond, time.Duration(resizeTicks)*r.tick, func(n int) error {
		callers <- struct{}{}
		defer func() { <-callers }()
		random := rand.New(rand.NewPCG(1, uint64(n)))
		row, in := &rows[random.IntN(len(rows))], &r.clients[random.IntN(resizeClients)]
		row.Lock()
		in.RLock()
		outcome := row.call(in.cache, n%100)
		in.RUnlock()
		row.Unlock()
		mu.Lock()
		defer mu.Unlock()
		due := time.Duration(n) * time.Second / callsPerSecond
		r.ticks[due/r.tick].add(outcome)
		r.late = max(r.late, time.Since(start)-due)
		return nil
	})
}

// call is the nth of a hundred cache-aside calls.
func (r *row) call(on *cache, n int) (outcome span) {
	ctx := context.Background()
	set := func() error { return on.set(ctx, &memcache.Item{Key: r.key, Value: versioned(r.version)}) }
	var writeErr error
	switch {
	case n < setsIn100:
		r.version++
		writeErr = set()
	case n < setsIn100+deletesIn100:
		r.version++
		if err := on.remove(ctx, r.key); !errors.Is(err, memcache.ErrCacheMiss) {
			writeErr = err
		}
	default:
		value, err := on.get(ctx, r.key)
		if err == nil && len(value) != small {
			err = errWrongValue
		}
		if err == nil && binary.BigEndian.Uint64(value) != r.version {
			if outcome.old = 1; binary.BigEndian.Uint64(value) >= r.acknowledged {
				outcome.oldByFailure = 1
			}
			return outcome
		}
		if outcome.count(err); outcome.missed > 0 {
			writeErr = set()
		}
	}
	if writeErr != nil {
		outcome.failed, outcome.lastFailure = 1, writeErr
	} else if n < setsIn100+deletesIn100 {
		r.acknowledged = r.version
	}
	return outcome
}
