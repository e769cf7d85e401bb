package journal

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/redistier"
)

const (
	// maxListed is the most entries of one server that every process keeps a copy of.
	maxListed = 4096
	// fewEntries is as many as any number of processes may fetch at once.
	fewEntries = 256
	// staleFor, in timeouts, is how long we may go on bypassing keys that have left a longer list.
	// Only fetching all of it tells which they are, and it is usually empty by then.
	staleFor = 15
	// askRunEvery, in timeouts, spaces out INFO, whose reply is long, while the summary keeps changing. Its
	// run_id is needed at once only if Redis has been away, or has lost the summary.
	askRunEvery = 2
	// flushListsAtOnce is how many lists one survey looks into for the interest Flushes.
	flushListsAtOnce = 2
)

// An Interest is how much a survey should learn of a list.
type Interest uint8

// The interests. A list whose entries are left out counts as [List.TooLong].
const (
	// Size is only the number of entries, for a list that no read depends on.
	Size Interest = iota
	// Flushes is also the pending flushes, of a few lists in turn, but no keys.
	Flushes
	// Few is also the keys, unless many are new. It is for a list that a replay may be about to clear.
	Few
	// All is also the keys, unless they are too many to keep.
	All
)

// A cursor says how much of the list in Redis has been copied.
type cursor struct {
	sizes string // the fingerprint of the summary that the list was last fetched for
	since int64  // we know every entry with a lower version
	// stale is since when some that we know have gone from Redis, without our knowing which.
	stale time.Time
}

// Probe finds out now whether a Redis that was down has come back. There must be a Redis.
func (j *Journal) Probe(ctx context.Context) { j.store.ProbeAt(ctx, j.summaryKey) }

// Survey learns what others have recorded, and forgets what they have repaired. It
// fetches only what has changed, in one more round trip. Surveys must not overlap.
func (j *Journal) Survey(ctx context.Context, interest func(*List) Interest) error {
	if j.store == nil {
		return nil
	}
	// After an edit of ours, an unchanged summary may mean that Redis has lost the edit.
	edited, before := j.edited.Swap(false), j.summary.Load()
	s, err := j.poll(ctx)
	if err == nil {
		j.runInDoubt = j.runInDoubt || edited || s.sizes.fingerprint != before.sizes.fingerprint
		reborn := s.sizes.values["born"] != before.sizes.values["born"] || j.status().Since.After(j.runAsked)
		askRun := j.runInDoubt && j.bytes.Load() > 0 && (reborn || time.Since(j.runAsked) > askRunEvery*j.store.Timeout())
		var again bool
		if again, err = j.refresh(ctx, s, interest, edited, askRun); again && err == nil {
			_, err = j.refresh(ctx, s, interest, false, false)
		}
	}
	if err != nil {
		j.edited.Store(true) // so that the next survey does all that this one left undone
	}
	return err
}

// refresh says to refresh again if it finds a new generation, in which its cursors mean nothing.
func (j *Journal) refresh(ctx context.Context, s *summary, interest func(*List) Interest, edited, wantGeneration bool) (again bool, err error) {
	var (
		lists    []*List
		requests []pageRequest
		commands []*redis.Cmd
	)
	forFlushes := 0
	for _, l := range slices.SortedStableFunc(slices.Values(j.allLists()), func(a, b *List) int { return a.surveyed.Compare(b.surveyed) }) {
		r, due := l.plan(s, interest(l), edited)
		if due && interest(l) == Flushes && r.limit == 0 {
			if forFlushes++; forFlushes > flushListsAtOnce {
				l.leaveUnread(s)
				continue
			}
		}
		if due {
			lists, requests, commands = append(lists, l), append(requests, r), append(commands, l.pageCommand(r))
			l.surveyed = time.Now()
		}
	}
	if len(lists) == 0 && !wantGeneration {
		return false, nil
	}
	born, run := redistier.Command("hget", j.summaryKey, "born"), ""
	if err = errBlocked; !j.blocked.Within(j.lag) {
		run, err = j.read(ctx, runSection(), append(commands, born)...)
	}
	if err != nil {
		for _, l := range lists {
			if j.blocked.Within(j.lag) {
				l.leaveUnread(s)
			}
		}
		return false, err
	}
	j.runInDoubt, j.runAsked = false, time.Now()
	for i, l := range lists {
		if p, ok := parsePage(commands[i], run); ok && !l.takeIn(s, requests[i], p) {
			again = true
		}
	}
	text, _ := born.Text()
	for _, l := range j.allLists() {
		if l.size.Load() > 0 && !slices.Contains(lists, l) {
			l.mu.Lock()
			l.follow(generationOf(run, text))
			l.mu.Unlock()
		}
	}
	return again, nil
}

// plan returns the page that would bring l up to date, if it needs one.
func (l *List) plan(s *summary, interest Interest, edited bool) (r pageRequest, due bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	count, size, c := s.sizeOf(l), l.size.Load(), l.copied
	nothingToForget := count > maxListed || count > 0 && size <= maxListed
	if count == 0 && size == 0 || interest == Size && nothingToForget {
		l.backlog.Store(count)
		l.tooLong.Store(count > maxListed)
		l.copied.sizes = ""
		return r, false
	}
	upToDate := c.sizes == s.sizes.fingerprint && !edited
	if count > maxListed || interest == Flushes && count > 0 || interest == Few && count-size > fewEntries {
		return r, !upToDate
	}
	r = pageRequest{since: c.since, limit: maxListed + 1}
	stale := !c.stale.IsZero()
	refetch := stale && (count <= fewEntries || time.Since(c.stale) > staleFor*l.journal.store.Timeout())
	if refetch || count < size && count <= fewEntries {
		r.since = 0
	}
	return r, !upToDate || l.TooLong() || refetch
}

// leaveUnread bypasses the server if it has entries that we do not read for now, though Redis is up.
func (l *List) leaveUnread(s *summary) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if count := s.sizeOf(l); count > 0 && l.copied.sizes != s.sizes.fingerprint {
		l.backlog.Store(count)
		l.tooLong.Store(true)
	}
}

// takeIn reports false if the page began at a cursor that no longer holds.
func (l *List) takeIn(s *summary, r pageRequest, p page) (valid bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.follow(p.generation)
	for key, version := range p.versions {
		l.learn(key, version)
	}
	listed := p.entries < r.limit
	whole := listed && r.since == 0
	keptSome := l.forget(p.horizon, whole, p.versions)
	l.backlog.Store(p.size)
	c := &l.copied
	if r.since != 0 && r.since != c.since {
		return false
	}
	if l.tooLong.Store(!listed && p.size > int64(len(p.versions))); listed {
		c.since = p.horizon
	}
	switch c.sizes = s.sizes.fingerprint; {
	case whole && !keptSome:
		c.stale = time.Time{}
	case c.stale.IsZero() && (keptSome || l.size.Load() > p.size):
		c.stale = time.Now()
	}
	return true
}

// forget drops the entries from before the horizon that Redis no longer has. Unless
// inRedis is the whole list, it tells only of pending flushes. It needs l.mu.
func (l *List) forget(horizon int64, whole bool, inRedis map[string]int64) (keptSome bool) {
	check := func(key string) {
		switch e := l.entries[key]; {
		case e.version == 0 || e.version >= horizon || e.ownWrite || inRedis[key] != 0:
		case l.mayBeRestored(e):
			keptSome = true
		default:
			l.drop(key)
		}
	}
	for key := range l.flushes {
		check(key)
	}
	if whole {
		for key := range l.entries {
			check(key)
		}
	}
	return keptSome
}
