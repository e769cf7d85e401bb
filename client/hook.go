package client

import (
	"context"
	"time"
)

// A Hook is told of each call on keys, as it begins. It returns the context that the call and its loader are to
// use, and a function that is then called once, with the outcome. Package clientotel has one for OpenTelemetry.
// Calls through [Client.Memcache] and [Client.Serve] have an empty context.
type Hook func(ctx context.Context, call Call) (context.Context, func(Outcome))

// A Call describes one to a [Hook].
type Call struct {
	// Operation is the method's name in lower case, with underscores: get, get_multi, compare_and_swap and so on.
	Operation string
	// Key is the first of the call's keys, and Keys is how many it has.
	Key  string
	Keys int
	// Policy names that of the first key.
	Policy string
}

// An Outcome is how a [Call] ended.
type Outcome struct {
	// Err is what the call returned, a miss included.
	Err error
	// Source gave the value, or decided a conditional write. For many keys it is the last in the
	// order of the sources. It is zero if there is none.
	Source Source
	// Hits counts the values that were returned, and Stale means that some of them were.
	Hits  int
	Stale bool
	// Loaded means that the call ran its own loader, and did not only wait for another's.
	Loaded bool
}

func (o *Outcome) addRead(r *Result) {
	if r.Source != 0 {
		o.Hits, o.Source, o.Stale = o.Hits+1, max(o.Source, r.Source), o.Stale || r.Stale
	}
}

// SetHook replaces the client's hook, for the calls that begin afterwards. Nil removes it.
func (c *Client) SetHook(h Hook) { c.hook.Store(&h) }

// A span is a call under way, which is timed for [Client.Stats] and reported to the hook.
type span struct {
	Outcome
	op     operation
	began  time.Time
	report func(Outcome) // nil without a hook
}

func (c *Client) begin(ctx context.Context, op operation, key string, keys int) (context.Context, span) {
	s := span{op: op}
	if h := c.hook.Load(); h != nil && *h != nil {
		ctx, s.report = (*h)(ctx, Call{Operation: op.String(), Key: key, Keys: keys, Policy: c.policies.of(key).name})
	}
	s.began = time.Now()
	return ctx, s
}

// end returns err, for the caller to return in turn.
func (c *Client) end(s *span, err error) error {
	if c.latencies[s.op.timedAs()].AddSince(s.began); s.report != nil {
		s.Err = err
		s.report(s.Outcome)
	}
	return err
}

func firstOf(keys []string) string {
	if len(keys) == 0 {
		return ""
	}
	return keys[0]
}
