package redistier

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/tier"
)

// Terms say how a record is written.
type Terms struct {
	// Keep is how long Redis keeps it, unless it expires later.
	Keep time.Duration
	// Cover, if not nil, lets the write give up soon if Redis has a backlog, and is given once Redis has taken it.
	Cover *tier.Cover
}

// Put stores r. It ends any lease.
func (s *Store) Put(key string, r *Record, t Terms) error {
	p := s.sparePuts.Get()
	if p.done == nil {
		p.done = make(chan struct{}, 1)
	}
	p.encoded = r.encodeIn(p.encoded)
	p.only[0] = s.putCommand(key, p.encoded, r.life(t.Keep))
	p.commands, p.size, p.weight, p.patience.Cover = p.only[:], len(r.Value), len(r.Value)+commandWeight, t.Cover
	if err := s.shardOf(key).do(context.Background(), &p.call); err != nil {
		return s.removeIfRefused(key, err) // a borrowed client may still be sending p
	}
	*p = put{call: call{done: p.done}, encoded: p.encoded}
	s.sparePuts.Put(p)
	return nil
}

// A put is the memory that a Put needs, which is used again. go-redis wants the header and the value in one piece.
type put struct {
	call
	only    [1]*redis.Cmd
	encoded []byte
}

func (s *Store) putCommand(key string, encoded []byte, life int64) *redis.Cmd {
	return Command("set", s.prefix+key, encoded, "px", life)
}

// A Write stores a record, or removes its key's if Record is nil.
type Write struct {
	Key    string
	Record *Record
	Terms
}

// WriteAll starts the writes, in one call to each shard. The function that it returns waits for the outcome of writes[i].
func (s *Store) WriteAll(writes []Write) (outcome func(i int) error) {
	byShard, commands := make(map[*shard][]int), make([]*redis.Cmd, len(writes))
	total := 0
	for i := range writes {
		sh := s.shardOf(writes[i].Key)
		if byShard[sh] = append(byShard[sh], i); writes[i].Record != nil {
			total += headerSize + len(writes[i].Record.Value)
		}
	}
	calls, room := make([]*call, len(writes)), make([]byte, total)
	for sh, indexes := range byShard {
		own, size := make([]*redis.Cmd, len(indexes)), 0
		for n, i := range indexes {
			if w := &writes[i]; w.Record != nil {
				encoded := w.Record.encodeIn(room)
				own[n], room, size = s.putCommand(w.Key, encoded, w.Record.life(w.Keep)), room[len(encoded):], size+len(w.Record.Value)
			} else {
				own[n] = Command("del", s.prefix+w.Key)
			}
		}
		c := newCall(size, tier.CoverOfAll(len(indexes), func(n int) *tier.Cover { return writes[indexes[n]].Cover }), own...)
		for n, i := range indexes {
			calls[i], commands[i] = c, own[n]
		}
		sh.start(context.Background(), c)
	}
	return func(i int) error {
		calls[i].await()
		return s.removeIfRefused(writes[i].Key, s.verdictOn(calls[i], commands[i]))
	}
}

const amendScript = `
local record, life = ARGV[1], ARGV[2]
if redis.call('getrange', KEYS[1], 1, 1) == '\3' then record, life = '\1\3' .. record:sub(3), ARGV[3] end
return redis.call('set', KEYS[1], record, 'px', life)`

// Amend is Put that keeps a strict record strict, as when a lock is renewed.
func (s *Store) Amend(key string, r *Record, t Terms) error {
	strict := Record{Written: r.Written, Expires: r.Expires, Strict: true}
	return s.write(key, len(r.Value), t.Cover, Command("eval", amendScript, 1, s.prefix+key, r.encode(), r.life(t.Keep), strict.life(t.Keep)))
}

const touchScript = `
local head = redis.call('getrange', KEYS[1], 0, 1)
if head ~= '\1\1' and head ~= '\1\3' then return 0 end
if ARGV[4] ~= '' and redis.call('getrange', KEYS[1], 0, 13) ~= ARGV[4] then return 0 end
redis.call('setrange', KEYS[1], 14, ARGV[1])
return redis.call('pexpire', KEYS[1], head == '\1\3' and ARGV[3] or ARGV[2])`

// Touch changes the expiry of key's record, if it has one.
func (s *Store) Touch(key string, expires time.Time, t Terms) error {
	return s.write(key, 0, t.Cover, s.touchCommand(key, "", expires, t.Keep))
}

// TouchIf is Touch, provided that key still has the stamp. Otherwise it returns [memcache.ErrCASConflict].
func (s *Store) TouchIf(key, stamp string, expires time.Time, t Terms) error {
	return s.writeIf(key, 0, s.touchCommand(key, stamp, expires, t.Keep))
}

func (s *Store) touchCommand(key, stamp string, expires time.Time, keep time.Duration) *redis.Cmd {
	r := Record{Written: time.Now(), Expires: expires}
	strict := Record{Written: r.Written, Expires: expires, Strict: true}
	return Command("eval", touchScript, 1, s.prefix+key, r.encode()[14:22], r.life(keep), strict.life(keep), stamp)
}

// Delete removes key's record, and returns it with no more of its value than
// tells a marker.
func (s *Store) Delete(key string, cover *tier.Cover) (*Record, error) {
	head, del := Command("getrange", s.prefix+key, 0, headerSize+63), Command("del", s.prefix+key)
	if err := s.shardOf(key).do(context.Background(), newCall(0, cover, head, del)); err != nil || del.Val() != int64(1) {
		return nil, err
	}
	return copyOf(head).Record, nil
}

const swapScript = `
if redis.call('getrange', KEYS[1], 0, 13) ~= ARGV[1] then return 0 end
if ARGV[2] == '' then redis.call('del', KEYS[1]) else redis.call('set', KEYS[1], ARGV[2], 'px', ARGV[3]) end
return 1`

// Swap stores r, or deletes if r is nil, provided that key still has the stamp.
// Otherwise it returns [memcache.ErrCASConflict].
func (s *Store) Swap(key, stamp string, r *Record, t Terms) error {
	encoded, life := []byte{}, int64(0)
	if r != nil {
		encoded, life = r.encode(), r.life(t.Keep)
	}
	return s.writeIf(key, len(encoded), Command("eval", swapScript, 1, s.prefix+key, stamp, encoded, life))
}

const restampScript = `
if redis.call('getrange', KEYS[1], 0, 13) ~= ARGV[1] then return 0 end
redis.call('setrange', KEYS[1], 6, ARGV[2])
return 1`

// Restamp makes every Swap with this stamp fail, by moving the record's write time
// on by a nanosecond. If key has another stamp already, it returns [memcache.ErrCASConflict].
func (s *Store) Restamp(key, stamp string) error {
	return s.writeIf(key, 0, Command("eval", restampScript, 1, s.prefix+key, stamp, binary.BigEndian.AppendUint64(nil, WrittenOf(stamp)+1)))
}

const renewScript = `
if redis.call('getrange', KEYS[1], 0, 21) ~= ARGV[1] .. string.rep('\0', 8) then return 0 end
return redis.call('pexpire', KEYS[1], ARGV[2])`

// Renew has Redis keep key's record for another while, if it still has the stamp and
// its item never expires. Any other record already lasts as long as its item does.
func (s *Store) Renew(key, stamp string, keep time.Duration) error {
	return s.writeIf(key, 0, Command("eval", renewScript, 1, s.prefix+key, stamp, max(keep.Milliseconds(), 1)))
}

func (s *Store) write(key string, size int, cover *tier.Cover, cmd *redis.Cmd) error {
	return s.removeIfRefused(key, s.shardOf(key).do(context.Background(), newCall(size, cover, cmd)))
}

// removeIfRefused follows a write. A full Redis refuses one and keeps the old record, which
// is then deleted, so that [tier.ErrNoRoom] means that Redis has no copy. What is
// not a string is deleted too, or no repair could ever replace it.
func (s *Store) removeIfRefused(key string, err error) error {
	if errors.Is(err, tier.ErrNoRoom) || isWrongType(err) {
		if _, err := s.Delete(key, nil); err != nil {
			return err
		}
	}
	return err
}

func (s *Store) writeIf(key string, size int, cmd *redis.Cmd) error {
	err := s.write(key, size, nil, cmd)
	if err == nil && cmd.Val() != int64(1) {
		return memcache.ErrCASConflict
	}
	return err
}

func idBytes(id uint64) []byte { return binary.BigEndian.AppendUint64(nil, id) }
