package journal

import (
	"context"
	"slices"

	"github.com/twinring/twinring/internal/redistier"
)

// eraseScript's KEYS are the summary, the hash of healing, and the keys to delete. It takes the names of lists.
const eraseScript = `
for i = 3, #KEYS do redis.call('unlink', KEYS[i]) end
for _, name in ipairs(ARGV) do
  local bytes = redis.call('hget', KEYS[1], 'bytes:' .. name)
  redis.call('hdel', KEYS[1], 'count:' .. name, 'bytes:' .. name, 'seen:' .. name, 'proc1:' .. name)
  redis.call('hdel', KEYS[2], 'heard:' .. name, 'filled:' .. name)
  if bytes then redis.call('hset', KEYS[1], 'bytes', math.max((redis.call('hget', KEYS[1], 'bytes') or 0) - bytes, 0)) end
end
return 1`

// Close forgets the list of a server that has left the pool. From then on it takes no entries.
func (l *List) Close() {
	j := l.journal
	j.mu.Lock()
	j.lists = slices.DeleteFunc(slices.Clone(j.lists), func(other *List) bool { return other == l }) // others may be reading the old slice
	j.mu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed.Store(true)
	for key := range l.entries {
		l.drop(key)
	}
}

// Erase removes from Redis all that it has under these names, whose lists every client has closed.
func (j *Journal) Erase(ctx context.Context, names ...string) error {
	args := []any{"eval", eraseScript, 2 + 2*len(names), j.summaryKey, j.healingKey}
	for _, name := range names {
		l := List{journal: j, name: name}
		args = append(args, l.keysKey(), l.rewrittenKey())
	}
	for _, name := range names {
		args = append(args, name)
	}
	_, err := j.do(ctx, nil, redistier.Command(args...))
	return err
}
