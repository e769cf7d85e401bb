package history

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
)

// A Node is one of the pool's servers.
type Node int

// The nodes of the largest pool. A ring of one has only its first.
const (
	Master0 Node = iota
	Master1
	Backup0
	Backup1
	Redis
	NodeCount = int(Redis) + 1

	EveryNode Node = -1
)

func (n Node) String() string {
	return []string{"every node", "master-0", "master-1", "backup-0", "backup-1", "redis", "joiner"}[n+1]
}

// HomesOf returns key's master, its backup and Redis.
func HomesOf(key string, ringSize int) [3]Node {
	position := Node(crc32.ChecksumIEEE([]byte(key)) % uint32(ringSize))
	return [3]Node{Master0 + position, Backup0 + position, Redis}
}

// A Kind is a way for things to go wrong.
type Kind string

// The kinds of fault that keep a client from a node.
const (
	Kill    Kind = "kill" // and restart, empty, at the fault's end
	Freeze  Kind = "freeze"
	Cut     Kind = "cut"
	Mute    Kind = "mute"    // requests pass and replies do not
	Reset   Kind = "reset"   // a connection broke
	Late    Kind = "late"    // a request or its reply was held up on one connection
	Silence Kind = "timeout" // a socket timed out, planned or not
	Flap    Kind = "flap"    // a cut that comes and goes
	Backlog Kind = "backlog" // calls gave up waiting for a node that could not keep up
	Held    Kind = "held"    // a client held a flapping node out
	Stall   Kind = "stall"   // a busy machine held a process up
	Pause   Kind = "pause"   // a client process was stopped
	Absent  Kind = "absent"  // the pool has no such node
)

// The kinds that do not.
const (
	Slow  Kind = "slow" // a link adds delay; any timeout that it causes is noted too
	Evict Kind = "evict"
	Sync  Kind = "sync"  // an operator fills a tier
	Crash Kind = "crash" // a client dies, and another takes its seat
	Leave Kind = "leave" // a client closes, and another takes its seat
)

// EverySeat stands for all the sets of links that clients use.
const EverySeat = -1

// A Fault is a stretch in which something was wrong between a seat and a node.
type Fault struct {
	Kind Kind
	Node Node
	Seat int
	When Span
	// Sure is the part in which the node certainly did not answer. It is empty unless planned.
	Sure Span
	// Key is what was evicted.
	Key string
}

func (f *Fault) separates() bool { return f.Kind != Slow && f.Kind != Evict && f.Kind != Sync }

// A Life is where and when a client ran.
type Life struct {
	Seat int
	Span
	// Closing is when Close was called, and zero for a client that died.
	Closing Moment
}

// A Timeline is what went wrong in one run, and which clients were alive.
type Timeline struct {
	RingSize int
	Faults   []Fault
	Lives    map[int]Life
	// Placings is empty unless a ring moves.
	Placings []Placing
	// VirtualTime means that nothing but the faults takes any time.
	VirtualTime bool
}

const everyClient = -1

// any reports whether a fault between who and n passes test.
func (tl *Timeline) any(who int, n Node, test func(*Fault) bool) bool {
	seat := EverySeat
	if who != everyClient {
		seat = tl.Lives[who].Seat
	}
	for i := range tl.Faults {
		f := &tl.Faults[i]
		if (f.Node == n || f.Node == EveryNode) && (seat == EverySeat || f.Seat == EverySeat || f.Seat == seat) && test(f) {
			return true
		}
	}
	return false
}

// had reports whether a fault of one kind came between who and n at some time in s.
func (tl *Timeline) had(kind Kind, who int, n Node, s Span) bool {
	return tl.any(who, n, func(f *Fault) bool { return f.When.Overlaps(s) && f.Kind == kind })
}

// troubled reports whether who may have failed to reach n at some time in s.
func (tl *Timeline) troubled(who int, n Node, s Span) bool {
	return tl.any(who, n, func(f *Fault) bool { return f.When.Overlaps(s) && f.separates() })
}

// reaches reports whether n answered who throughout s, and long enough before for who to know.
func (tl *Timeline) reaches(who int, n Node, s Span) bool { return !tl.troubled(who, n, s.Lagged()) }

// out reports whether n certainly gave who no answer in s.
func (tl *Timeline) out(who int, n Node, s Span) bool {
	return tl.any(who, n, func(f *Fault) bool { return f.Sure.covers(s) && f.separates() })
}

// restarted reports whether n may have lost its contents in s.
func (tl *Timeline) restarted(n Node, s Span) bool { return tl.had(Kill, everyClient, n, s) }

// killedWithin reports whether n certainly lost its contents in s.
func (tl *Timeline) killedWithin(n Node, s Span) bool {
	return tl.any(everyClient, n, func(f *Fault) bool {
		return f.Kind == Kill && f.Sure != (Span{}) && s.covers(Span{f.When.From, f.Sure.From})
	})
}

// reachedFor reports whether s has a stretch of that length in which who was alive,
// and reached each of the nodes with no added delay.
func (tl *Timeline) reachedFor(length Moment, who int, s Span, nodes ...Node) bool {
	s.To = min(s.To, tl.Lives[who].To)
	clearFrom := func(start Moment) bool {
		stretch := Span{start, start + length}
		return s.covers(stretch) && !slices.ContainsFunc(nodes, func(n Node) bool {
			return tl.troubled(who, n, stretch) || tl.had(Slow, who, n, stretch)
		})
	}
	return clearFrom(s.From) || slices.ContainsFunc(tl.Faults, func(f Fault) bool { return clearFrom(f.When.To + 1) })
}

// closing reports whether c's client had been told to close before c ended.
func (tl *Timeline) closing(c *Call) bool {
	life := tl.Lives[c.Client]
	return life.Closing != 0 && life.Closing <= c.When.To
}

// working is the time in which a call may have been sending to the tiers.
func (tl *Timeline) working(c *Call) Span {
	if c.Op == Load {
		return Span{c.Asked, c.When.To + Bound} // its lease comes before, and its fill after
	}
	return Span{c.When.From, min(c.When.To, tl.Lives[c.Client].To)}
}

// mayHaveMissed reports whether n may lack the effect of a write or a load.
func (tl *Timeline) mayHaveMissed(n Node, w *Call) bool {
	return !tl.reaches(w.Client, n, tl.working(w))
}

// String leaves out the timeouts that a planned fault explains.
func (tl *Timeline) String() string {
	var lines []string
	for _, f := range tl.Faults {
		explained := f.Kind == Silence && slices.ContainsFunc(tl.Faults, func(p Fault) bool {
			return p.Sure != Span{} && p.Node == f.Node && (p.Seat == EverySeat || p.Seat == f.Seat) && p.When.Overlaps(f.When)
		})
		if seat := fmt.Sprint(" for seat ", f.Seat); !explained {
			lines = append(lines, fmt.Sprintf("%v %s %v%s %s", f.When, f.Kind, f.Node, strings.TrimSuffix(seat, " for seat -1"), f.Key))
		}
	}
	for _, p := range tl.Placings {
		lines = append(lines, fmt.Sprintf("%v clients read %v and write %v", Span{max(p.From, 0), Forever}, p.Read, p.Written))
	}
	for id, l := range tl.Lives {
		lines = append(lines, fmt.Sprintf("%v client %d lives in seat %d", l.Span, id, l.Seat))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}
