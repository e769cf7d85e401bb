package journal

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/internal/tier"
)

// An emptyLease lets a process take the journal for empty without asking. Redis grants one only while that is so, and tells
// whoever then records an entry how long the leases still last. That writer waits them out before it acknowledges.
// The holder counts from before its request and the writer from after its reply, so their clocks need not agree.
type emptyLease struct {
	// granted and asked are when the last request that succeeded, and the last of all, was made.
	granted, asked tier.LastTime
	wanted         tier.LastTime
	renewing       atomic.Bool
	renewer        batch.Workers
}

// LeaseLife is how long a lease lasts, and so the longest that it can delay another's write.
func LeaseLife(timeout time.Duration) time.Duration { return timeout / 4 }

// emptyLeaseScript's KEYS are the summary, the lease and the announcements of the first release, whose clients wait for no lease.
// It takes the mark of a summary that had no entries, and a life. It returns 1 if it grants that.
const emptyLeaseScript = `
local mark = redis.call('hget', KEYS[1], 'rev') or tostring(redis.call('exists', KEYS[1]))
if mark ~= ARGV[1] or redis.call('exists', KEYS[3]) == 1 then return 0 end
if redis.call('pttl', KEYS[2]) < tonumber(ARGV[2]) then
  redis.call('pexpire', KEYS[2], ARGV[2]) -- a full Redis allows this, and then lets the script go on writing
  redis.call('set', KEYS[2], '', 'px', ARGV[2])
end
return 1`

// HoldsLease reports whether this process may take the journal for empty, apart from writes that have yet to be acknowledged.
// While it is asked often, it keeps a lease in the background. It needs a Redis, and must not be called after Close.
func (j *Journal) HoldsLease() bool {
	l, life := &j.lease, LeaseLife(j.store.Timeout())
	if l.asked.Within(life/4) || !j.summary.Load().empty {
		return l.granted.Within(life)
	}
	if l.wanted.Within(life) && j.Reachable() && !l.renewing.Swap(true) {
		l.renewer.Run(j.renewLease)
	}
	l.wanted.Note()
	return l.granted.Within(life)
}

func (j *Journal) renewLease() {
	defer j.lease.renewing.Store(false)
	s, began := j.summary.Load(), time.Now()
	if j.lease.asked.NoteAt(began); !s.empty {
		return
	}
	const rounding = 2 // Redis counts whole milliseconds
	cmd := redistier.Command("eval", emptyLeaseScript, 3, j.summaryKey, j.leaseKey(), j.prefix+"layouts", s.mark, LeaseLife(j.store.Timeout()).Milliseconds()+rounding)
	if _, err := j.store.DoNow(context.Background(), j.summaryKey, nil, cmd); err != nil || cmd.Val() != int64(1) {
		began = time.Time{} // what is left of the last lease is of little use
	}
	j.lease.granted.NoteAt(began)
}

func (j *Journal) leaseKey() string { return j.prefix + "empty1" }

// AwaitLeases returns once no process can take key for clean because of a lease, if this one has recorded it.
func (l *List) AwaitLeases(key string) {
	if until := l.leasedUntil.Load(); until != nil && l.Has(key) {
		time.Sleep(time.Until(*until))
	}
}

// noteLeases takes in how long the leases still lasted when we recorded some entries. It needs l.mu.
func (l *List) noteLeases(milliseconds int64) {
	until := time.Now().Add(min(time.Duration(milliseconds)*time.Millisecond, l.journal.lag))
	if last := l.leasedUntil.Load(); milliseconds > 0 && (last == nil || until.After(*last)) {
		l.leasedUntil.Store(&until)
	}
}
