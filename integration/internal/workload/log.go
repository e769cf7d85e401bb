package workload

import (
	"context"
	"log/slog"
	"strings"
	"sync"

	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/internal/tier"
)

// NewLogger returns a client's logger, which notes the two faults that only the client can see:
// a node that cannot keep up with it, and one that it holds out for flapping. It tells nodes by their names, except those in byAddr.
func NewLogger(seat int, byAddr map[string]history.Node, now func() history.Moment, note func(history.Fault)) *slog.Logger {
	return slog.New(&faultLog{seat: seat, byAddr: byAddr, now: now, note: note, heldSince: make(map[history.Node]history.Moment)})
}

type faultLog struct {
	seat   int
	byAddr map[string]history.Node
	now    func() history.Moment
	note   func(history.Fault)

	mu        sync.Mutex
	heldSince map[history.Node]history.Moment
}

func (*faultLog) Enabled(context.Context, slog.Level) bool { return true }
func (l *faultLog) WithAttrs([]slog.Attr) slog.Handler     { return l }
func (l *faultLog) WithGroup(string) slog.Handler          { return l }

// AttrsOf returns a log record's attributes by name.
func AttrsOf(r slog.Record) map[string]string {
	attrs := make(map[string]string)
	r.Attrs(func(a slog.Attr) bool {
		attrs[a.Key] = a.Value.String()
		return true
	})
	return attrs
}

func (l *faultLog) Handle(_ context.Context, r slog.Record) error {
	attrs, now := AttrsOf(r), l.now()
	if n, ok := l.byAddr[attrs["addr"]]; ok {
		attrs["node"] = n.String()
	}
	for n := range history.Joiner + 1 {
		if n.String() != attrs["node"] {
			continue
		}
		// The client logs up to a timeout late, and a call gives up after half of one.
		f := history.Fault{Node: n, Seat: l.seat, When: history.Span{From: now - history.Timeout*3/2, To: now}}
		l.mu.Lock()
		since, held := l.heldSince[n]
		switch {
		case r.Level == slog.LevelDebug && attrs["calls"] != "":
			f.Kind = history.Backlog
		case attrs["cause"] == tier.ErrFlapping.Error() && !held:
			l.heldSince[n], f.Kind, f.When.To = f.When.From, history.Held, history.Forever
		case held && strings.HasPrefix(r.Message, "twinring: node is ") && r.Message != "twinring: node is down":
			delete(l.heldSince, n)
			f.Kind, f.When.From = history.Held, since
		}
		l.mu.Unlock()
		if f.Kind != "" {
			l.note(f)
		}
	}
	return nil
}
