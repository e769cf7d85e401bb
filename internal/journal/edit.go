package journal

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/internal/tier"
)

type action uint8

const (
	share action = iota
	ask
	confirm
	remove
)

// A Request is one change to, or question about, a list's entries in Redis.
// Concurrent requests share a script.
type Request struct {
	list     *List
	action   action
	entry    Entry
	done     chan struct{}
	answered bool  // by Redis
	version  int64 // that Redis had for the key
	patience tier.Patience
	// others must leave in the same pipeline.
	others []*Request
}

// Weight is roughly how many bytes the request moves.
func (r *Request) Weight() int { return (64 + len(r.entry.Key)) * (1 + len(r.others)) }

// Sent is all of its weight.
func (r *Request) Sent() int { return r.Weight() }

// GivesUp is for the queue in which the request waits. The journal then counts as out of reach.
func (r *Request) GivesUp(stretch time.Duration) bool {
	j := r.list.journal
	if !r.patience.RunsOut(stretch, j.store.Timeout()) {
		return false
	}
	j.blocked.Note()
	r.endUnanswered()
	return true
}

func (r *Request) endUnanswered() {
	for _, r := range append([]*Request{r}, r.others...) {
		r.list.apply([]*Request{r}, "", nil)
	}
}

// Wait returns once Redis has answered or failed to, and the list is up to date.
func (r *Request) Wait() { <-r.done }

// FindsClean waits for an [List.Ask], and reports whether Redis has said that the server has missed no write
// to the key. If Redis is down, a last resort whose list was only deferred is believed, as if Redis had gone down first.
func (r *Request) FindsClean(ctx context.Context, lastResort bool) bool {
	l := r.list
	if tier.Await(ctx, r.done) != nil || l.Has(r.entry.Key) {
		return false
	}
	return r.answered || lastResort && (l.Deferred() || !l.TooLong()) && l.journal.status().Err != nil
}

// Record notes that the server missed a write to key, or a [Flush]. The write
// may be acknowledged once the request has been waited for.
func (l *List) Record(key string, unanswered bool) *Request {
	return l.start(share, l.record(key, unanswered))
}

// A Miss is one server's part of a write that did not reach them all.
type Miss struct {
	List       *List
	Unanswered bool
}

// RecordAll is Record for each server that missed one write, and waits. The entries
// reach Redis together, or a replay could take one of those servers for a clean source.
func (j *Journal) RecordAll(key string, misses []Miss) {
	requests := make([]*Request, len(misses))
	for i, m := range misses {
		requests[i] = m.List.request(share, m.List.record(key, m.Unanswered))
	}
	if len(requests) > 0 {
		j.send(requests[0], requests[1:]...)
	}
	for _, r := range requests {
		r.Wait()
	}
}

// StillHas is Has, after asking Redis whether another process has cleared key's entry.
// It is for a replay, by when even an unanswered write of our own can no longer land.
func (l *List) StillHas(key string) bool {
	if e, ok := l.Lookup(key); ok && e.version != 0 {
		l.start(confirm, e).Wait()
	}
	return l.Has(key)
}

// Ask looks key up in Redis now, for those who cannot wait for the next survey.
// Once the request has been waited for, Lookup and Bypasses know the answer.
func (l *List) Ask(key string) *Request { return l.start(ask, Entry{Key: key}) }

// Clear removes e, unless its key has been recorded again since.
func (l *List) Clear(e Entry) {
	removed := false
	if e.version != 0 {
		r := l.start(remove, e)
		r.Wait()
		removed = r.answered && (r.version == 0 || r.version == e.version)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries[e.Key].serial != e.serial {
		return
	}
	if l.drop(e.Key); !removed { // Redis may have an entry for the key, which we no longer know
		l.copied, l.pulled = cursor{}, cursor{}
	}
}

func (l *List) request(a action, e Entry) *Request {
	return &Request{list: l, action: a, entry: e, done: make(chan struct{})}
}

func (l *List) start(a action, e Entry) *Request {
	r := l.request(a, e)
	l.journal.send(r)
	return r
}

// send queues requests for one pipeline, or ends them unanswered if Redis is out of reach.
func (j *Journal) send(r *Request, others ...*Request) {
	if r.others = others; !j.Reachable() || j.queue.Add(context.Background(), r) != nil {
		r.endUnanswered()
	}
}

// run returns how long Redis took, or zero.
func (j *Journal) run(requests []*Request) time.Duration {
	began := time.Now()
	if j.answerIfUnlisted(requests) {
		return time.Since(began)
	}
	byList := make(map[*List][]*Request)
	for _, r := range requests {
		byList[r.list] = append(byList[r.list], r)
		for _, other := range r.others {
			byList[other.list] = append(byList[other.list], other)
		}
	}
	scripts := make(map[*List]*redis.Cmd)
	var commands []*redis.Cmd
	for l, requests := range byList {
		scripts[l] = l.editCommand(requests)
		commands = append(commands, scripts[l])
	}
	sections, askMemory := runSection(), j.shouldAskMemory()
	if askMemory {
		sections = append(sections, "memory")
	}
	began = time.Now()
	info, err := j.do(context.Background(), sections, commands...)
	took := time.Since(began)
	for l, requests := range byList {
		var reply []any
		if err == nil {
			reply, _ = scripts[l].Slice()
		}
		if len(reply) > 1 && reply[1] != "" {
			largest, _ := reply[1].(string)
			l.keepBoundInRedis(largest)
		}
		l.apply(requests, info.Field("run_id"), reply)
	}
	if err != nil {
		return 0
	}
	if askMemory {
		j.noteMemory(info)
	}
	return took
}

// answerIfUnlisted is for the usual batch, which only asks about lists that turn out to have no entry.
// Plain commands can answer that. They cost Redis less than the script, and a moving slot does not block them.
func (j *Journal) answerIfUnlisted(requests []*Request) (answered bool) {
	if slices.ContainsFunc(requests, func(r *Request) bool { return r.action != ask || r.list.Depth() > 0 }) {
		return false
	}
	var lists []*List
	var exists []*redis.Cmd
	for _, r := range requests {
		if !slices.Contains(lists, r.list) {
			lists, exists = append(lists, r.list), append(exists, redistier.Command("exists", r.list.keysKey()))
		}
	}
	if _, err := j.store.DoNow(context.Background(), j.summaryKey, nil, exists...); err != nil || slices.ContainsFunc(exists, func(cmd *redis.Cmd) bool { return cmd.Val() != int64(0) }) {
		return false
	}
	for _, r := range requests {
		r.answered = true
		close(r.done)
	}
	return true
}

func (l *List) editCommand(requests []*Request) *redis.Cmd {
	args := l.scriptArgs(editScript, l.journal.bytesInRedis(), l.overflowKey(), l.journal.limits.Entries)
	for _, r := range requests {
		word := "missed"
		switch {
		case r.action == ask, r.action == confirm, l.closed.Load(): // a closed list's name may be another server's
			word = "ask"
		case r.action == remove:
			word = strconv.FormatInt(r.entry.version, 10)
		case r.entry.again:
			word = "again"
		case r.entry.unanswered:
			word = "unanswered"
		}
		args = append(args, word, r.entry.Key)
	}
	return redistier.Command(args...)
}

func (l *List) scriptArgs(script string, more ...any) []any {
	j := l.journal
	return slices.Concat([]any{"eval", script, 4, j.summaryKey, l.keysKey(), l.rewrittenKey(), j.leaseKey(), l.name, j.store.Now().UnixMicro()}, more)
}

func (l *List) keysKey() string { return l.journal.prefix + "keys:" + l.name }

// apply takes in editScript's reply, which is nil if there was none.
func (l *List) apply(requests []*Request, run string, reply []any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	answered := len(reply) == len(requests)+3
	if answered {
		born, _ := reply[0].(string)
		l.follow(generationOf(run, born))
		l.journal.edited.Store(true)
		leased, _ := reply[2].(int64)
		l.noteLeases(leased)
	}
	for i, r := range requests {
		var version int64
		if answered {
			version, _ = reply[i+3].(int64)
		}
		e, known := l.entries[r.entry.Key]
		switch {
		case (r.action == ask || r.action == confirm) && version != 0:
			l.learn(r.entry.Key, version)
		case r.action == confirm && answered && version == 0 && e.version == r.entry.version && !l.mayBeRestored(e):
			l.drop(r.entry.Key)
		case r.action == share && known && e.serial == r.entry.serial:
			e.version, e.unanswered = cmp.Or(version, e.version), e.unanswered || version%2 == 1 // it may stand for another's write too
			e.sending, l.hasUnshared = false, l.hasUnshared || version == 0
			l.entries[r.entry.Key] = e
		}
		r.answered, r.version = answered, version
		close(r.done)
	}
}
