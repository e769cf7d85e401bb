package failover

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/tier"
)

// These are in timeouts.
const (
	// surveyEvery leaves a survey's two round trips time to end before the last one is overdue.
	surveyEvery = 3
	// idleAfter is how long a process goes without a call before it saves on surveys.
	idleAfter = 25
	// repairedWithin is how long after a server's return its list is likely to be cleared. A
	// whole fleet that fetched the list meanwhile would cost Redis far more than the repair does.
	repairedWithin = 15
)

// idleBytes is the journal traffic that an idle process may have in each timeout, on average.
const idleBytes = 120

// A surveyor polls the shared journal, to learn which writes the replicas have missed.
type surveyor struct {
	*pool
	vetter *vetter
	// before comes first in each survey, if it is not nil.
	before     func(context.Context)
	wake       chan struct{}
	stopped    atomic.Bool
	latest     atomic.Pointer[time.Time] // when the last complete survey began, and so how old our knowledge is
	called     atomic.Bool               // this process has had work to do since the last tick
	requested  atomic.Bool
	wantsLists atomic.Bool // the next survey is to put off none

	// Surveys never overlap, so these need no lock.
	began      time.Time // when the last one did
	lastCall   time.Time
	affordable time.Time // when an idle process may make the next
	traffic    int64     // the journal's, when that was worked out
}

// surveying is a replica's part of a surveyor's state.
type surveying struct {
	neededFlush bool   // at the last survey
	announced   uint64 // the incarnation that we last put on record in Redis
}

func newSurveyor(p *pool) *surveyor {
	s := &surveyor{pool: p, wake: make(chan struct{}, 1)}
	s.vetter = newVetter(p, s.request)
	s.latest.Store(new(time.Now()))
	s.noteCall()
	return s
}

// begin learns all that the first answer depends on. That takes a second survey if a node has changed its process.
func (s *surveyor) begin(ctx context.Context) {
	s.vetter.announceIfDue(ctx)
	s.surveyAndVet(ctx)
	if s.vetter.pings.Wait(); s.requested.Swap(false) {
		s.surveyAndVet(ctx)
	}
}

// surveyAndVet is for a client that is starting or closing, whose goroutines are not running.
func (s *surveyor) surveyAndVet(ctx context.Context) {
	s.survey(ctx)
	s.vetter.vetIfDue(ctx)
}

// noteCall keeps this process from counting as idle.
func (s *surveyor) noteCall() {
	if !s.called.Load() { // a load costs far less than a store that all callers share
		s.called.Store(true)
	}
}

// request has a survey made now.
func (s *surveyor) request() {
	s.noteCall()
	s.requested.Store(true)
	tier.Signal(s.wake)
}

// awaitSurvey has one made, and waits for it.
func (s *surveyor) awaitSurvey(ctx context.Context) error {
	for asked := time.Now(); s.latest.Load().Before(asked) && s.journal.Shared(); {
		if s.request(); s.stopped.Load() || !tier.Sleep(ctx, s.cfg.Timeout/4) {
			return cmp.Or(ctx.Err(), batch.ErrClosed)
		}
	}
	return nil
}

// run makes a survey whenever it is woken and one is due. It then calls afterwards with the time of the last.
func (s *surveyor) run(ctx context.Context, afterwards func(lastSurvey time.Time)) {
	defer s.stopped.Store(true)
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		}
		if s.isDue() {
			s.survey(ctx)
		}
		tier.Signal(s.vetter.wake)
		afterwards(s.began)
	}
}

func (s *surveyor) isDue() bool {
	traffic, idle := s.journal.Traffic(), s.isIdle()
	if cost := time.Duration(traffic-s.traffic) * (s.cfg.Timeout / idleBytes); !idle {
		s.affordable = time.Time{}
	} else if s.affordable.After(s.began) {
		s.affordable = s.affordable.Add(cost)
	} else {
		s.affordable = s.began.Add(cost)
	}
	s.traffic = traffic
	every := surveyEvery * s.cfg.Timeout
	if s.journal.HasOwn() { // if Redis loses our entries, they must be back before others' surveys are overdue
		every = s.cfg.Timeout
	}
	onTime := tier.Since(s.began) > every-s.cfg.Timeout/2 // which is the nearest tick
	return s.requested.Swap(false) || !s.journal.Reachable() || onTime && time.Now().After(s.affordable) ||
		slices.ContainsFunc(s.replicas(), func(m *replica) bool {
			return !m.isDown() && (m.surveyed.Load() != m.Status() || m.judged.Load() != m.Identity())
		})
}

// isIdle reports whether this process is unlikely to need what a survey tells. It then
// learns less and later, and catches up before its next answer. An observer's job is to know.
func (s *surveyor) isIdle() bool {
	if s.called.Swap(false) {
		s.lastCall = time.Now()
	}
	return !s.cfg.Observer && time.Since(s.lastCall) > idleAfter*s.cfg.Timeout
}

// survey brings each replica's lists up to date. If Redis cannot be reached, this
// process goes by its own entries.
func (s *surveyor) survey(ctx context.Context) {
	began, idle := time.Now(), s.isIdle()
	if s.began = began; s.overdue() && !idle {
		s.journal.Probe(ctx) // Redis may have come back while we were paused
	}
	if s.before != nil {
		s.before(ctx)
	}
	replicas := s.replicas()
	statuses, interests := make([]*tier.Status, len(replicas)), make(map[*journal.List]journal.Interest)
	mayDefer := !s.wantsLists.Swap(false)
	for i, m := range replicas {
		// No read depends on the checks, nor on a server that is down.
		if statuses[i] = m.Status(); statuses[i].Err == nil {
			interests[m.missed] = s.interestIn(statuses[i], idle, mayDefer)
		}
		if statuses[i].Err == nil && m.surveyed.Load() != statuses[i] {
			m.missed.Returned()
			m.checks.Returned()
		}
		if interests[m.refills] = journal.All; idle {
			interests[m.refills] = journal.Flushes
		}
	}
	err := s.journal.Survey(ctx, func(l *journal.List) journal.Interest { return interests[l] })
	s.journal.ForgetBacklogs()
	if err == nil { // a record must not be known before the entries that were made for it
		s.vetter.readRecords()
	}
	complete, incarnations := err == nil, make(map[*journal.List]uint64)
	for i, m := range replicas {
		if err == nil {
			s.noteRefilled(m)
			s.compareIncarnation(m, incarnations)
		}
		complete = complete && (interests[m.missed] != journal.Flushes || !m.missed.TooLong())
		// A pending flush leaves the journal only when the server is emptied. So if one
		// has gone, some client has emptied the server since the last survey.
		needsFlush := m.needsFlush()
		if m.surveying.neededFlush && !needsFlush {
			m.flushedAt.Store(time.Now().UnixNano())
		}
		m.surveying.neededFlush = needsFlush
		m.surveyed.Store(statuses[i])
	}
	if complete || !s.journal.Reachable() {
		s.latest.Store(&began)
	}
	s.journal.SetSeen(ctx, incarnations)
	for _, m := range replicas {
		s.vetter.judgeAlone(m)
	}
	s.vetter.due.Store(err == nil)
}

// noteRefilled ends m's warming early, if whatever emptied it has been noted and no refill is owed any more.
func (s *surveyor) noteRefilled(m *replica) {
	id := m.Identity()
	if m.refills.Depth() == 0 && !m.surveying.neededFlush && m.judged.Load() == id && m.isOnRecord(id) &&
		s.journal.Complete() && s.sweepsRun() && !s.hasOneTier() {
		m.refilled.Store(id)
		m.flushedAt.Store(0)
	}
}

// interestIn is for the list of a server that is up.
func (s *surveyor) interestIn(status *tier.Status, idle, mayDefer bool) journal.Interest {
	recently := repairedWithin * s.cfg.Timeout
	switch {
	case idle:
		return journal.Flushes
	case mayDefer && (status.Returned && time.Since(status.Since) < recently || s.journal.ReturnedWithin(recently)):
		return journal.Few
	}
	return journal.All
}

// compareIncarnation lets a client that starts after a restart know of it: Redis keeps
// the old incarnation on record until the new one has warmed up. If Redis loses the
// record meanwhile, whoever remembers it puts it back.
func (s *surveyor) compareIncarnation(m *replica, toRecord map[*journal.List]uint64) {
	onRecord, want := m.missed.Seen(), m.incarnation()
	if onRecord != 0 && (m.knownAs.Load() == 0 || !m.warming()) {
		m.knownAs.Store(onRecord)
	}
	if want == 0 || m.warming() {
		want = cmp.Or(m.knownAs.Load(), want)
	}
	if want != onRecord && want != 0 && (onRecord == 0 || onRecord == m.incarnation() || m.surveying.announced != want) && !s.cfg.Observer {
		toRecord[m.missed], m.surveying.announced = want, want
		m.knownAs.CompareAndSwap(0, want) // Redis may lose it before our next survey
	}
}

// overdue reports whether we may have missed journal entries that every client should know by now.
func (s *surveyor) overdue() bool {
	return s.journal.Shared() && tier.Since(*s.latest.Load()) > s.lateWrite
}

// catchUp comes before every answer. If the latest survey is overdue, it waits for a new one: for
// a timeout, or for as many as a survey may take if Redis is answering. Without it this would happen:
//
//  1. We are paused, as a serverless platform does between requests.
//  2. Z deletes the key, and journals that the master missed that.
//  3. We resume, and read the old value from the master before our next survey.
func (s *surveyor) catchUp(ctx context.Context) {
	if s.noteCall(); !s.overdue() || s.stopped.Load() {
		return
	}
	began, longest := time.Now(), surveyEvery*s.cfg.Timeout-s.cfg.Timeout/10 // P1's three timeouts include the read itself
	for s.request(); tier.Sleep(ctx, s.cfg.Timeout/200) && s.overdue(); s.request() {
		if waited := time.Since(began); waited > longest || waited > s.cfg.Timeout && !s.journal.Reachable() {
			// Count this as the attempt, so that later callers need not wait as well.
			// If we were paused again meanwhile, it is already overdue and they will.
			s.latest.Store(&began)
			return
		}
	}
}

// catchUpIfSlept is catchUp for a write that only needs to know where its key belongs.
func (s *surveyor) catchUpIfSlept() {
	if s.hasSlept() {
		s.catchUp(context.Background())
	}
}
