package history

import (
	"fmt"
	"slices"
	"time"

	"github.com/twinring/twinring/client"
)

// An Op is what a call does.
type Op string

// The client's calls. One on several keys is recorded once for each, and a Flush with no key.
const (
	Set         Op = "set"
	Delete      Op = "delete"
	Flush       Op = "flush"
	Add         Op = "add"
	Replace     Op = "replace"
	Append      Op = "append"
	Prepend     Op = "prepend"
	CAS         Op = "cas"
	Update      Op = "update"
	Increment   Op = "incr"
	Decrement   Op = "decr"
	Touch       Op = "touch"
	Get         Op = "get"
	GetMulti    Op = "getmulti"
	GetAndTouch Op = "gat"
	Fetch       Op = "fetch"

	Load    Op = "load"    // one run of a Fetch's loader
	Inspect Op = "inspect" // the harness reads the tiers directly
)

// An Outcome is how a call ended.
type Outcome string

// The outcomes.
const (
	OK      Outcome = "ok"
	Miss    Outcome = "miss"
	Refused Outcome = "refused" // a conflict, or not stored
	Failed  Outcome = "failed"  // nothing was done
	Unknown Outcome = "unknown"
	Broken  Outcome = "broken" // an error that the client does not document
)

// Joint stands between a value and what was appended or prepended to it.
const Joint = "+"

// A Call is one operation on one key. No two writes have the same value.
type Call struct {
	ID      int // within its client
	Client  int
	Op      Op
	Key     string
	When    Span
	Outcome Outcome
	Err     string

	Value  string
	TTL    time.Duration
	Token  uint64
	Number uint64
	Source client.Source
	Stale  bool
	Asked  Moment    // when the Fetch behind a load began
	Held   [3]string // what an inspection found in each tier
	// Batched marks a write whose time is that of the slowest in its batch.
	Batched bool
	// Healed marks an inspection by when the pool must have healed itself.
	Healed bool
}

// IsRead reports whether the call returns a value.
func (c *Call) IsRead() bool {
	return c.Op == Get || c.Op == GetMulti || c.Op == GetAndTouch || c.Op == Fetch
}

// IsWrite reports whether the call can change a value.
func (c *Call) IsWrite() bool { return !c.IsRead() && c.Op != Touch && c.Op != Load && c.Op != Inspect }

// HasValue reports whether the call brings a value of its own.
func (c *Call) HasValue() bool {
	return slices.Contains([]Op{Set, Add, Replace, Append, Prepend, CAS, Update, Load}, c.Op)
}

// heedsRedis reports whether the call gives a ring the Redis copy, if that is the only one.
func (c *Call) heedsRedis() bool {
	return slices.Contains([]Op{Add, Replace, Append, Prepend, Touch, GetAndTouch}, c.Op)
}

// mayBeDecided is true of a conditional write.
func (c *Call) mayBeDecided() bool {
	return c.heedsRedis() || slices.Contains([]Op{CAS, Update, Increment, Decrement}, c.Op)
}

func (c *Call) removes() bool { return c.Op == Delete || c.Op == Flush }

// acknowledged includes a delete that found nothing.
func (c *Call) acknowledged() bool {
	return c.IsWrite() && (c.Outcome == OK || c.Op == Delete && c.Outcome == Miss)
}

func (c *Call) mayHaveWritten() bool { return c.acknowledged() || c.IsWrite() && c.Outcome == Unknown }

// mayBeMissed reports whether a tier that c did not reach may be journalled for it.
func (c *Call) mayBeMissed() bool {
	return c.mayHaveWritten() || c.Op == Load || c.Op == GetAndTouch || c.Op == Touch
}

// replaces reports whether c certainly came after the call that made a value.
func (c *Call) replaces(earlier *Call) bool {
	switch {
	case !c.acknowledged() || earlier.Outcome == Unknown:
		return false
	case earlier.Op == Load:
		return c.When.From > earlier.When.From
	}
	return c.When.From > earlier.When.To
}

func (c *Call) String() string {
	text := fmt.Sprintf("%v client %-2d %-8s %-7s %s", c.When, c.Client, c.Op, c.Outcome, c.Value)
	add := func(present bool, detail string) {
		if present {
			text += " " + detail
		}
	}
	add(c.Source != 0, "from "+c.Source.String())
	add(c.Stale, "stale")
	add(c.TTL != 0, "ttl "+c.TTL.String())
	add(c.Token != 0, fmt.Sprintf("token %x", c.Token))
	add(c.Number != 0, fmt.Sprint("= ", c.Number))
	add(c.Op == Inspect, fmt.Sprintf("%q", c.Held))
	add(c.Err != "", "("+c.Err+")")
	return text
}
