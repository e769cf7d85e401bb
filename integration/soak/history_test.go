package soak

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/twinring/twinring/client"
)

const (
	timeout = 200 * time.Millisecond
	// bound is the "1 s" of the promises, and the longest gap between probes.
	bound = 5 * timeout
	// forever ends a call whose outcome is not known.
	forever = 10000 * time.Hour
)

// A moment is the time since the run began, on the clock that all its processes share.
type moment = time.Duration

type span struct{ From, To moment }

func (s span) overlaps(o span) bool { return s.From <= o.To && o.From <= s.To }
func (s span) covers(o span) bool   { return s.From <= o.From && o.To <= s.To }

// lagged starts early enough for a client to have noticed a return before s.
func (s span) lagged() span { return span{s.From - bound, s.To} }

func (s span) String() string {
	if s.To == forever {
		return fmt.Sprintf("%9.4f      open", s.From.Seconds())
	}
	return fmt.Sprintf("%9.4f %9.4f", s.From.Seconds(), s.To.Seconds())
}

type op string

const (
	opSet       op = "set"
	opDelete    op = "delete"
	opCAS       op = "cas"
	opAdd       op = "add"
	opIncrement op = "incr"
	opGet       op = "get"
	opGetMulti  op = "getmulti"
	opFetch     op = "fetch"
	opLoad      op = "load"    // one run of a Fetch's loader
	opInspect   op = "inspect" // the harness reads the tiers directly
)

type outcome string

const (
	ok      outcome = "ok"
	miss    outcome = "miss"
	refused outcome = "refused" // a conflict, or not stored
	failed  outcome = "failed"  // nothing was done
	unknown outcome = "unknown"
	broken  outcome = "broken" // an error that the client does not document
)

// A call is one operation on one key. No two writes have the same value.
type call struct {
	ID      int // within its client
	Client  int
	Op      op
	Key     string
	When    span
	Outcome outcome
	Err     string

	Value  string
	TTL    time.Duration
	Token  uint64
	Number uint64
	Source client.Source
	Stale  bool
	Asked  moment    // when the Fetch behind a load began
	Held   [3]string // what an inspection found in each tier
}

func (c *call) isRead() bool { return c.Op == opGet || c.Op == opGetMulti || c.Op == opFetch }

func (c *call) isWrite() bool { return !c.isRead() && c.Op != opLoad && c.Op != opInspect }

// acknowledged includes a delete that found nothing.
func (c *call) acknowledged() bool {
	return c.isWrite() && (c.Outcome == ok || c.Op == opDelete && c.Outcome == miss)
}

func (c *call) mayHaveWritten() bool { return c.acknowledged() || c.isWrite() && c.Outcome == unknown }

// replaces reports whether c certainly came after the call that made a value.
func (c *call) replaces(earlier *call) bool {
	switch {
	case !c.acknowledged() || earlier.Outcome == unknown:
		return false
	case earlier.Op == opLoad:
		return c.When.From > earlier.When.From
	}
	return c.When.From > earlier.When.To
}

func (c *call) String() string {
	text := fmt.Sprintf("%v client %-2d %-8s %-7s %s", c.When, c.Client, c.Op, c.Outcome, c.Value)
	add := func(present bool, format string, args ...any) {
		if present {
			text += " " + fmt.Sprintf(format, args...)
		}
	}
	add(c.Source != 0, "from %v", c.Source)
	add(c.Stale, "stale")
	add(c.TTL != 0, "ttl %v", c.TTL)
	add(c.Token != 0, "token %x", c.Token)
	add(c.Number != 0, "= %d", c.Number)
	add(c.Op == opInspect, "%q", c.Held)
	add(c.Err != "", "(%s)", c.Err)
	return text
}

// A node is a position in the cluster's list of servers.
type node int

const (
	ringSize       = 2
	redisNode node = 2 * ringSize
	nodeCount      = int(redisNode) + 1
	everyNode node = -1
)

func (n node) String() string {
	return []string{"every node", "master-0", "master-1", "backup-0", "backup-1", "redis"}[n+1]
}

// homesOf returns key's master, its backup and Redis.
func homesOf(key string) [3]node {
	position := node(crc32.ChecksumIEEE([]byte(key)) % ringSize)
	return [3]node{position, ringSize + position, redisNode}
}

type faultKind string

const (
	kill    faultKind = "kill" // and restart, empty, at the fault's end
	freeze  faultKind = "freeze"
	cut     faultKind = "cut"
	mute    faultKind = "mute" // requests pass and replies do not
	crash   faultKind = "crash"
	silence faultKind = "timeout" // a socket timed out, planned or not
	stall   faultKind = "stall"   // a busy machine held a process up
)

// everySeat stands for all the sets of links that client processes use.
const everySeat = -1

// An outage is a stretch in which a seat may not have reached a node.
type outage struct {
	Kind faultKind
	Node node
	Seat int
	When span
	// Sure is the part in which it certainly did not. It is empty unless planned.
	Sure span
}

type life struct {
	seat int
	span
}

// A timeline is what went wrong in one epoch, and which clients were alive.
type timeline struct {
	outages []outage
	lives   map[int]life
}

const everyClient = -1

// hits reports whether o comes between who and n.
func (tl *timeline) hits(o *outage, who int, n node) bool {
	return (o.Node == n || o.Node == everyNode) && (who == everyClient || o.Seat == everySeat || o.Seat == tl.lives[who].seat)
}

func (tl *timeline) any(who int, n node, test func(*outage) bool) bool {
	for i := range tl.outages {
		if o := &tl.outages[i]; tl.hits(o, who, n) && test(o) {
			return true
		}
	}
	return false
}

// troubled reports whether who may have failed to reach n at some time in s.
func (tl *timeline) troubled(who int, n node, s span) bool {
	return tl.any(who, n, func(o *outage) bool { return o.When.overlaps(s) })
}

// reaches reports whether n answered who throughout s, and long enough before for who to know.
func (tl *timeline) reaches(who int, n node, s span) bool { return !tl.troubled(who, n, s.lagged()) }

// out reports whether n certainly gave who no answer in s.
func (tl *timeline) out(who int, n node, s span) bool {
	return tl.any(who, n, func(o *outage) bool { return o.Sure.covers(s) })
}

// emptied reports whether n may have lost its contents in s.
func (tl *timeline) emptied(n node, s span) bool {
	return tl.any(everyClient, n, func(o *outage) bool { return o.Kind == kill && o.When.overlaps(s) })
}

// killedWithin reports whether n certainly lost its contents in s.
func (tl *timeline) killedWithin(n node, s span) bool {
	return tl.any(everyClient, n, func(o *outage) bool { return o.Kind == kill && s.covers(span{o.When.From, o.Sure.From}) })
}

// reachedFor reports whether s has a stretch of that length in which who was alive and reached n.
func (tl *timeline) reachedFor(length time.Duration, who int, n node, s span) bool {
	s.To = min(s.To, tl.lives[who].To)
	clearFrom := func(start moment) bool {
		stretch := span{start, start + length}
		return s.covers(stretch) && !tl.troubled(who, n, stretch)
	}
	return clearFrom(s.From) || tl.any(who, n, func(o *outage) bool { return clearFrom(o.When.To + 1) })
}

// mayHaveMissed reports whether n may lack the effect of a write or a load.
func (tl *timeline) mayHaveMissed(n node, w *call) bool {
	s := span{w.When.From, min(w.When.To, tl.lives[w.Client].To)}
	if w.Op == opLoad {
		s = span{w.Asked, s.To + bound} // its lease comes before, and its fill after
	}
	return !tl.reaches(w.Client, n, s)
}

// String leaves out the timeouts that a planned fault explains.
func (tl *timeline) String() string {
	var lines []string
	for _, o := range tl.outages {
		explained := o.Kind == silence && slices.ContainsFunc(tl.outages, func(p outage) bool {
			return p.Sure != span{} && p.Node == o.Node && (p.Seat == everySeat || p.Seat == o.Seat) && p.When.overlaps(o.When)
		})
		if seat := fmt.Sprint(" for seat ", o.Seat); !explained {
			lines = append(lines, fmt.Sprintf("%v %s %v%s", o.When, o.Kind, o.Node, strings.TrimSuffix(seat, " for seat -1")))
		}
	}
	for id, l := range tl.lives {
		lines = append(lines, fmt.Sprintf("%v client %d lives in seat %d", l.span, id, l.seat))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// A key is its family, its epoch and a name, as in "value:3:17".
type family string

const (
	values   family = "value"
	rows     family = "row"
	locks    family = "lock"
	counters family = "counter"
)

func (f family) key(epoch int, name string) string { return fmt.Sprintf("%s:%d:%s", f, epoch, name) }
