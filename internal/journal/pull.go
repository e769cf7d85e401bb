package journal

import (
	"context"
	"maps"
	"time"

	"github.com/twinring/twinring/internal/redistier"
)

// pageSize keeps each script short, as Redis runs nothing else meanwhile.
const pageSize = 2048

// MayPull reports whether Redis may have entries that pass wanted, without asking it.
func (l *List) MayPull(wanted func(Entry) bool) bool {
	if l.Backlog() == 0 {
		return false
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.pulled.sizes != l.journal.summary.Load().sizes.fingerprint || l.knowsOf(wanted)
}

// knowsOf needs l.mu.
func (l *List) knowsOf(wanted func(Entry) bool) bool {
	for key, e := range l.entries {
		if e.version != 0 && wanted(Entry{key, e}) {
			return true
		}
	}
	return false
}

// Pull returns about limit of the oldest entries in Redis, of those that pass wanted.
// It does not fetch again the ones that it has fetched before, while none of them passes.
func (l *List) Pull(ctx context.Context, limit int, wanted func(Entry) bool) (pulled []Entry) {
	sizes := l.journal.summary.Load().sizes.fingerprint
	l.mu.RLock()
	from := l.pulled.since
	if l.knowsOf(wanted) {
		from = 0
	}
	l.mu.RUnlock()

	var first page
	for since, more := from, true; more && len(pulled) < limit; {
		cmd := l.pageCommand(pageRequest{since: since, limit: pageSize})
		run, err := l.journal.read(ctx, runSection(), cmd)
		if err != nil {
			return nil
		}
		p, ok := parsePage(cmd, run)
		if !ok || since != from && p.generation != first.generation {
			return nil
		}
		l.mu.Lock()
		l.follow(p.generation)
		for key, version := range p.versions {
			if e := l.learn(key, version); e.version != 0 && first.versions[key] == 0 && wanted(e) {
				pulled = append(pulled, e)
			}
		}
		if since == from {
			first = p
		} else {
			maps.Copy(first.versions, p.versions)
		}
		if since, more = p.last+1, p.entries == pageSize; !more && (from == 0 || from == l.pulled.since) {
			l.forget(first.horizon, from == 0, first.versions)
			l.pulled = cursor{sizes: sizes, since: p.horizon}
		}
		l.mu.Unlock()
	}
	return pulled
}

// Lock takes or renews, for life, the right to replay what is in Redis. A life of
// zero gives it up. It only saves work: two replays at once do no harm. It cannot be
// cancelled, or a process that closes could take the lock and never know.
func (l *List) Lock(life time.Duration) bool {
	j := l.journal
	if !j.Reachable() {
		return false
	}
	cmd := redistier.Command("eval", lockScript, 1, j.prefix+"lock:"+l.name, j.id, life.Milliseconds())
	_, err := j.read(context.Background(), nil, cmd)
	return err == nil && cmd.Val() == int64(1)
}
