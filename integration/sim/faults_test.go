package sim

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/internal/simnet"
)

// inflict keeps an event's fault in place for its time, and records it.
func (r *run) inflict(e event) {
	if e.phase != "" {
		if !r.awaitPhase(e.phase) {
			return
		}
		now := r.net.Now()
		e.When = history.Span{From: now + e.When.From, To: now + e.When.To}
	}
	r.sleepUntil(e.When.From)
	d, host, f := newDice(e.seed, 0), r.hosts[e.Node], e.Fault
	lasting := func(start, end func()) {
		if start(); d.oneIn(12) && f.Node != history.Redis {
			r.workers.Go(func() { r.lengthenList(d, f) })
		}
		r.sleepUntil(f.When.To)
		end()
		f.Sure = history.Span{From: f.When.From + 1, To: f.When.To}
		r.history.Note(f)
	}
	switch e.Kind {
	case history.Kill:
		lasting(host.Kill, host.Restart)
	case history.Freeze:
		lasting(host.Freeze, host.Thaw)
	case history.Evict:
		r.evict(d, e.Node)
	case history.Crash, history.Leave:
		r.replace(e)
	case history.Cut:
		link := r.seats[e.Seat].link(e.Node)
		lasting(link.Cut, link.Heal)
	case history.Mute:
		link := r.seats[e.Seat].link(e.Node)
		lasting(link.DropReplies, link.Heal)
	case history.Flap:
		r.flap(d, f)
	case history.Slow:
		r.slowDown(d, f, e.queued)
	case history.Reset, history.Late:
		r.disturb(d, f)
	case history.Pause:
		r.pause(d, f)
	default:
		r.sync(d, f)
	}
}

func (r *run) sync(d dice, f history.Fault) {
	opts := client.SyncOptions{From: client.Master, To: oneOf(d, client.Backup, client.Redis), Rate: oneOf(d, 0, 40)}
	if d.oneIn(2) {
		opts.From, opts.To = client.Backup, client.Master
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*bound)
	defer cancel()
	_, _ = r.seats[f.Seat].client().Cache.Admin().Sync(ctx, opts) // faults may stop it
	f.Node, f.When.To = history.EveryNode, r.net.Now()
	r.history.Note(f)
}

// lengthenList has a node miss more keys than other clients fetch just after its return.
func (r *run) lengthenList(d dice, f history.Fault) {
	c := r.seats[max(f.Seat, 0)].client()
	time.Sleep(d.between(0, timeout))
	together(300*r.ringSize, func(i int) { _ = c.Cache.Set(context.Background(), &memcache.Item{Key: name("to-backup:long", i)}) })
}

// flap cuts a link again and again. Each cut is a fault of its own, so the promises hold in between.
func (r *run) flap(d dice, f history.Fault) {
	link, down, up := r.seats[f.Seat].link(f.Node), d.between(timeout, 2*timeout), d.between(timeout, 4*timeout)
	for end := f.When.To; r.net.Now()+down < end; time.Sleep(up) {
		f.When = history.Span{From: r.net.Now(), To: r.net.Now() + down}
		f.Sure = history.Span{From: f.When.From + 1, To: f.When.To}
		link.Cut()
		time.Sleep(down)
		link.Heal()
		r.history.Note(f)
	}
}

// slowDown delays a link, within the timeout, and at times fills its queue.
func (r *run) slowDown(d dice, f history.Fault, queued bool) {
	c := r.seats[f.Seat].client()
	link := c.link(f.Node)
	c.warmUp()
	if d.oneIn(4) {
		link.SetBandwidth(4 << 20)
	}
	if queued {
		// The link cannot keep up at first, so writes go on without it.
		link.SetDelay(d.between(timeout*3/20, timeout/5))
		together(40+d.IntN(30), func(i int) {
			for r.net.Now() < min(f.When.To, f.When.From+bound) && !c.leaving.Load() {
				_ = c.Cache.Set(context.Background(), &memcache.Item{Key: fillerFor(f.Node, i), Value: r.filler})
				time.Sleep(timeout / 4)
			}
		})
	} else {
		link.SetDelay(d.between(timeout/10, timeout*9/20))
		r.sleepUntil(d.between(f.When.From, f.When.To))
		c.queueSets(d.IntN(16), r.filler)
	}
	r.sleepUntil(f.When.To)
	link.SetDelay(0)
	link.SetBandwidth(0)
	f.When.To = r.net.Now() + timeout // what is on its way is still slow
	r.history.Note(f)
}

// fillerFor returns a key that goes to n's tier, and to as few others as it can.
func fillerFor(n history.Node, i int) string {
	return name([...]string{"to-master:", "to-master:", "to-backup:", "to-backup:", "to-redis:", "to-backup:"}[n], i)
}

// warmUp opens the connections that a busy client has. Opening one takes several
// round trips, which a slow link would not have time for.
func (c *process) warmUp() {
	together(6, func(i int) {
		time.Sleep(time.Duration(i) * 10 * time.Microsecond)
		_ = c.Cache.Set(context.Background(), &memcache.Item{Key: name("filler:", i)})
	})
}

// queueSets writes keys that the checker does not know of, all at once.
func (c *process) queueSets(n int, value []byte) {
	together(n, func(i int) {
		_ = c.Cache.Set(context.Background(), &memcache.Item{Key: name("filler:", i), Value: value})
	})
}

// someRequest returns a text that picks a step of a write, a copy or a repair.
func someRequest(d dice, n history.Node) string {
	if n == history.Redis {
		return oneOf(d, recordPrefix+"value:", recordPrefix, ":keys:", "")
	}
	return oneOf(d, "set value:", "set ", "delete ", "cas ", "add ", "mg ", "gets ", "incr ")
}

// disturb breaks or holds up the connection of one request. The request lands
// within a second, as a later one is outside the promises.
func (r *run) disturb(d dice, f history.Fault) {
	link, held := r.seats[f.Seat].client().link(f.Node), d.between(0, bound*3/4)
	trap := simnet.Trap{Text: someRequest(d, f.Node), Reset: f.Kind == history.Reset, Late: held}
	switch {
	case trap.Reset && d.oneIn(4) && r.mover == nil:
		link.Reset()
		// An idle connection is found dead only when it is next used.
		f.When.To = trafficFor + bound
		r.history.Note(f)
		return
	case !trap.Reset && d.oneIn(2):
		trap.Late, trap.LateReply = 0, held
	}
	trap.Before = func() {
		now := r.net.Now()
		f.When = history.Span{From: now, To: now + held}
		r.history.Note(f)
	}
	link.Trap(trap)
}

// pause stops a client, either now or just before it sends a certain request. At times it stops only that request.
func (r *run) pause(d dice, f history.Fault) {
	c, length := r.seats[f.Seat].client(), f.When.To-f.When.From
	note := func() {
		now := r.net.Now()
		f.When = history.Span{From: now, To: now + length}
		c.resumes.Store(max(c.resumes.Load(), int64(f.When.To)))
		r.history.Note(f)
	}
	stop := func() {
		c.Pause()
		note()
		time.AfterFunc(length, c.Resume)
	}
	switch n := oneOf(d, slices.Sorted(maps.Keys(r.hosts))...); d.IntN(4) {
	case 0:
		stop()
	case 1:
		c.link(n).Trap(simnet.Trap{Text: "ms value:", Before: func() { note(); time.Sleep(length) }})
	default:
		c.link(n).Trap(simnet.Trap{Text: someRequest(d, n), Before: stop})
	}
}

func (r *run) evict(d dice, n history.Node) {
	for range 1 + d.IntN(4) {
		key := oneOf(d, r.keys.Value(d.Rand, true), r.keys.Value(d.Rand, false), r.keys.Row(d.Rand))
		if n == history.Redis {
			r.redis.Evict(recordPrefix + key)
		} else {
			r.memcached[n].Evict(key)
		}
		now := r.net.Now()
		r.history.Note(history.Fault{Kind: history.Evict, Node: n, Seat: history.EverySeat, When: history.Span{From: now, To: now}, Key: key})
	}
}
