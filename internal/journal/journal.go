// Package journal remembers which servers missed a write to which keys: in this
// process, and in Redis for every other process. An entry is lost only if both
// lose it.
//
// docs/formats.md describes format 1, which it keeps under the prefix "NAMESPACE:j1:{NAMESPACE}:".
// A version is twice Redis's time in microseconds, plus one if the write was
// unanswered, and always grows.
package journal

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/internal/tier"
)

var errBlocked = errors.New("the journal is out of reach")

// A Journal holds the lists of one pool.
type Journal struct {
	store      *redistier.Store // nil without Redis
	prefix     string
	summaryKey string
	healingKey string
	id         string
	limits     Limits
	lag        time.Duration
	queue      *batch.Queue[*Request]
	lease      emptyLease

	summary atomic.Pointer[summary]
	memory  atomic.Pointer[redisMemory]
	bytes   atomic.Int64 // of the entries here
	own     atomic.Int64 // how many of them this process recorded
	traffic atomic.Int64
	sharing atomic.Int32 // counts the calls of Share that are at work, each of which may send any list's entries
	// edited means that we have dealt with Redis about some entry since the last survey began.
	edited atomic.Bool
	// blocked is when the journal last could not be used though Redis was up, as while a Cluster moves its keys.
	blocked tier.LastTime

	// Only surveys use these. runInDoubt means that the summary has changed since we last asked for Redis's run_id.
	runInDoubt bool
	runAsked   time.Time
	// membersRun is the run of Redis that answered the last check-in, if that asked. Only check-ins and changes use it.
	membersRun string

	mu    sync.Mutex
	lists []*List
}

// New returns a journal. store may be nil. lag is how long writers may take to share
// their entries once Redis is back.
func New(store *redistier.Store, limits Limits, lag time.Duration) *Journal {
	j := &Journal{store: store, id: rand.Text(), limits: limits, lag: lag}
	j.summary.Store(&summary{})
	j.memory.Store(&redisMemory{})
	if store != nil {
		j.prefix = store.Namespace() + ":j1:{" + store.Namespace() + "}:"
		j.summaryKey, j.healingKey = j.prefix+"summary", j.prefix+"healing1"
		j.queue = batch.New(store.Timeout(), 64<<10, j.run)
	}
	return j
}

// Open adds the list of the server with this name.
func (j *Journal) Open(name string, incarnation func() uint64) *List {
	l := &List{journal: j, name: name, incarnation: incarnation}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lists = append(j.lists, l)
	return l
}

func (j *Journal) allLists() []*List {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.lists
}

// Close finishes the requests in flight.
func (j *Journal) Close() {
	if j.queue != nil {
		j.queue.Close()
		j.lease.renewer.Close()
	}
}

// ForgetBacklogs forgets the size of the backlogs, once Redis has been out of reach for
// longer than the lag. A server whose list is too long would otherwise stay out for as long as Redis does.
func (j *Journal) ForgetBacklogs() {
	if j.store == nil {
		return
	}
	if status := j.status(); status.Err != nil && time.Since(status.Since) > j.lag {
		for _, l := range j.allLists() {
			l.backlog.Store(0)
			l.tooLong.Store(false)
		}
	}
}

// HasOwn reports whether any missed write that this process recorded is still here.
func (j *Journal) HasOwn() bool { return j.own.Load() > 0 }

// Shared reports whether there is a Redis to share entries through.
func (j *Journal) Shared() bool { return j.store != nil }

// Reachable reports whether there is a Redis, and the journal in it can be used.
func (j *Journal) Reachable() bool {
	return j.Shared() && j.status().Err == nil && !j.blocked.Within(j.lag)
}

// Complete is false from when Redis goes down until writers have had time to tell it what was missed meanwhile.
func (j *Journal) Complete() bool {
	return !j.Shared() || j.status().Err == nil && !j.ReturnedWithin(j.lag) && !j.blocked.Within(2*j.lag)
}

// ReturnedWithin reports whether Redis has come back that lately.
func (j *Journal) ReturnedWithin(d time.Duration) bool {
	if !j.Shared() {
		return false
	}
	status := j.status()
	return status.Returned && time.Since(status.Since) <= d
}

// status is that of the server that holds the journal.
func (j *Journal) status() *tier.Status { return j.store.StatusAt(j.summaryKey) }

// runSection is the part of INFO that tells which run of Redis answered.
func runSection() []string { return []string{"server"} }

// do runs commands on the journal's keys, and asks the same server for sections of INFO.
// A script with several keys cannot run while a Cluster moves their slot. If that lasts, or Redis
// refuses for another reason, the journal counts as out of reach for a while, though Redis does not.
func (j *Journal) do(ctx context.Context, sections []string, commands ...*redis.Cmd) (redistier.Info, error) {
	info, err := j.store.DoNow(ctx, j.summaryKey, sections, commands...)
	if errors.Is(err, redistier.ErrMoving) || errors.Is(err, redistier.ErrRefused) && j.status().Err == nil {
		j.blocked.Note()
	}
	return info, err
}

// generationOf names a generation of the shared journal. It changes whenever entries may
// have been lost: the run with a restart or a failover, and born with an eviction.
func generationOf(run, born string) string { return run + " " + born }
