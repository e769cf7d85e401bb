package journal

import (
	"context"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/redistier"
)

type action uint8

const (
	share action = iota
	ask
	confirm
	remove
)

// A Request is one change to, or question about, a book's entries in Redis.
// Concurrent requests share a script.
type Request struct {
	book   *Book
	action action
	entry  Entry
	done   chan struct{}
	// others must leave in the same pipeline.
	others []*Request
}

// Weight makes a batch's limit a count.
func (*Request) Weight() int { return 1 }

// Wait returns once Redis has answered or failed to, and the book is up to date.
func (r *Request) Wait() { <-r.done }

// Record notes that the server missed a write to key, or a [Flush]. The write
// may be acknowledged once the request has been waited for.
func (b *Book) Record(key string, unanswered bool) *Request {
	return b.start(share, b.record(key, unanswered))
}

// A Miss is one server's part of a write that did not reach them all.
type Miss struct {
	Book       *Book
	Unanswered bool
}

// RecordAll is Record for each server that missed one write, and waits. The entries
// reach Redis together, or a replay could take one of those servers for a clean source.
func (j *Journal) RecordAll(key string, misses []Miss) {
	requests := make([]*Request, len(misses))
	for i, m := range misses {
		requests[i] = m.Book.request(share, m.Book.record(key, m.Unanswered))
	}
	if len(requests) > 0 {
		j.send(requests[0], requests[1:]...)
	}
	for _, r := range requests {
		r.Wait()
	}
}

// StillLists is Lists, after asking Redis whether another process has cleared key's entry.
// It is for a replay, by when even an unanswered write of our own can no longer land.
func (b *Book) StillLists(key string) bool {
	if e, ok := b.Lookup(key); ok && e.version != 0 {
		b.start(confirm, e).Wait()
	}
	return b.Lists(key)
}

// Ask looks key up in Redis now, for those who cannot wait for the next survey.
// Once the request has been waited for, Lookup and Holds know the answer.
func (b *Book) Ask(key string) *Request { return b.start(ask, Entry{Key: key}) }

// Clear removes e, unless its key has been recorded again since.
func (b *Book) Clear(e Entry) {
	if e.version != 0 {
		b.start(remove, e).Wait()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.entries[e.Key].serial == e.serial {
		b.drop(e.Key)
	}
}

// Share writes to Redis the entries that could not be written when they were recorded.
func (b *Book) Share(ctx context.Context) {
	for b.journal.reachable() && ctx.Err() == nil {
		var requests []*Request
		for _, e := range b.takeStranded(1 << 16) {
			together := b.journal.unshared(b, e)
			b.journal.send(together[0], together[1:]...)
			requests = append(requests, together...)
		}
		for _, r := range requests {
			r.Wait()
		}
		if len(requests) < 1<<16 {
			return
		}
	}
}

// unshared returns requests that share b's entry, and its key's in the other books.
// As in RecordAll, Redis must not learn of one without the others.
func (j *Journal) unshared(b *Book, e Entry) []*Request {
	requests := []*Request{b.request(share, e)}
	for _, other := range j.books {
		if e, ok := other.Lookup(e.Key); ok && other != b && e.version == 0 {
			requests = append(requests, other.request(share, e))
		}
	}
	return requests
}

func (b *Book) takeStranded(limit int) (stranded []Entry) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.stranded {
		return nil
	}
	for key, e := range b.entries {
		if e.version == 0 {
			if stranded = append(stranded, Entry{key, e}); len(stranded) == limit {
				return stranded
			}
		}
	}
	b.stranded = false
	return stranded
}

func (b *Book) request(a action, e Entry) *Request {
	return &Request{book: b, action: a, entry: e, done: make(chan struct{})}
}

func (b *Book) start(a action, e Entry) *Request {
	r := b.request(a, e)
	b.journal.send(r)
	return r
}

// send queues requests for one pipeline, or ends them unanswered if Redis is out of reach.
func (j *Journal) send(r *Request, others ...*Request) {
	if r.others = others; j.reachable() && j.queue.Add(context.Background(), r) == nil {
		return
	}
	for _, r := range append([]*Request{r}, others...) {
		r.book.apply([]*Request{r}, nil)
	}
}

func (j *Journal) run(requests []*Request) {
	byBook := make(map[*Book][]*Request)
	for _, r := range requests {
		byBook[r.book] = append(byBook[r.book], r)
		for _, other := range r.others {
			byBook[other.book] = append(byBook[other.book], other)
		}
	}
	scripts := make(map[*Book]*redis.Cmd)
	var commands []*redis.Cmd
	for b, requests := range byBook {
		scripts[b] = b.editCommand(requests)
		commands = append(commands, scripts[b])
	}
	err := j.store.Do(context.Background(), 64*len(requests), commands...)
	for b, requests := range byBook {
		var reply []any
		if err == nil {
			reply, _ = scripts[b].Slice()
		}
		b.apply(requests, reply)
	}
}

func (b *Book) editCommand(requests []*Request) *redis.Cmd {
	args := b.scriptArgs(editScript, b.journal.limit, b.overflowKey())
	for _, r := range requests {
		word := "missed"
		switch {
		case r.action == ask:
			word = "ask"
		case r.action == confirm:
			word = "confirm"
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

func (b *Book) scriptArgs(script string, more ...any) []any {
	return slices.Concat([]any{"eval", script, 3, b.journal.prefix + "summary", b.journal.prefix + "keys:" + b.name, b.mendedKey(), b.name}, more)
}

// apply takes in editScript's reply, which is nil if there was none.
func (b *Book) apply(requests []*Request, reply []any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	answered := len(reply) == len(requests)+1
	if answered && reply[0] != "" {
		life, _ := reply[0].(string)
		b.follow(life)
	}
	for i, r := range requests {
		var version int64
		if answered {
			version, _ = reply[i+1].(int64)
		}
		e, known := b.entries[r.entry.Key]
		switch {
		case (r.action == ask || r.action == confirm) && version != 0:
			b.learn(r.entry.Key, version)
		case r.action == confirm && answered && version == 0 && e.version == r.entry.version:
			b.drop(r.entry.Key)
		case r.action == share && version == 0:
			b.stranded = true
		case r.action == share && known && e.serial == r.entry.serial:
			e.version = version
			b.entries[r.entry.Key] = e
		}
		close(r.done)
	}
}

// Unshared counts the entries that are not known to be in Redis.
func (b *Book) Unshared() (n int) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	for _, e := range b.entries {
		if e.version == 0 {
			n++
		}
	}
	return n
}
