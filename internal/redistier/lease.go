package redistier

import (
	"context"
	"encoding/binary"
	"time"
)

// A lease lives in the record's header, so any write or delete of the key ends
// it. A key with no record gets a bare header that lasts as long as the lease.

// A Grab says when a lease is taken.
type Grab string

// The ways to take a lease.
const (
	IfFree Grab = "free"  // unless another's is running
	Always Grab = "force" // a ring has already decided who loads
	IfOurs Grab = "renew"
)

const leaseScript = `
local key, id, life, now = KEYS[1], ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[4])
local head = redis.call('getrange', key, 0, 37)
local known = #head == 38 and head:byte(1) == 1
local holder = known and head:sub(23, 30) or ''
if holder ~= id then
  if ARGV[3] == 'renew' then return '' end
  if ARGV[3] == 'free' and known and struct.unpack('>I8', head, 31) > now then return holder end
end
if not known then redis.call('set', key, '\1' .. string.rep('\0', 37), 'px', life) end
redis.call('setrange', key, 22, id .. struct.pack('>I8', now + life))
if redis.call('pttl', key) < life then redis.call('pexpire', key, life) end
return id`

// Lease tries to give id the lease on key, and returns who holds it, or zero.
func (s *Store) Lease(key string, id uint64, life time.Duration, grab Grab) (holder uint64, err error) {
	cmd := Command("eval", leaseScript, 1, s.prefix+key, idBytes(id), life.Milliseconds(), string(grab), s.Now().UnixMilli())
	if err := s.Do(context.Background(), s.prefix+key, 0, cmd); err != nil {
		return 0, err
	}
	if text, _ := cmd.Val().(string); len(text) == 8 {
		holder = binary.BigEndian.Uint64([]byte(text))
	}
	return holder, nil
}

const fillScript = `
if redis.call('getrange', KEYS[1], 22, 29) ~= ARGV[1] then return 0 end
redis.call('set', KEYS[1], ARGV[2], 'px', ARGV[3])
return 1`

// Fill is Put, provided that id still holds the lease. Otherwise it returns
// gomemcache's ErrCASConflict.
func (s *Store) Fill(key string, id uint64, r *Record, t Terms) error {
	return s.writeIf(key, len(r.Value), Command("eval", fillScript, 1, s.prefix+key, idBytes(id), r.encode(), r.life(t.Keep)))
}

const releaseScript = `
if redis.call('getrange', KEYS[1], 22, 29) ~= ARGV[1] then return 0 end
if redis.call('getrange', KEYS[1], 1, 1) == '\0' then return redis.call('del', KEYS[1]) end
return redis.call('setrange', KEYS[1], 22, string.rep('\0', 16))`

// Release ends id's lease, and leaves the value. If it fails, the lease runs out.
func (s *Store) Release(key string, id uint64) error {
	return s.Do(context.Background(), s.prefix+key, 0, Command("eval", releaseScript, 1, s.prefix+key, idBytes(id)))
}
