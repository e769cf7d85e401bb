package journal

// summaryScript takes the mark that it last returned, which is the field rev if there is one, and the
// fingerprints of the two texts that it last returned. If the mark still holds it returns nothing. Otherwise
// it returns the new mark, and each text that has changed: the lists' sizes, and the incarnations.
const summaryScript = `
local mark = redis.call('hget', KEYS[1], 'rev') or tostring(redis.call('exists', KEYS[1]))
if mark == ARGV[1] then return {} end
local all, out, parts = redis.call('hgetall', KEYS[1]), {mark}, {{}, {}}
for i = 1, #all, 2 do
  local kind = all[i]:sub(1, 5)
  if kind ~= 'bytes' then
    local part = parts[(kind == 'seen:' or kind == 'proc1') and 2 or 1]
    part[#part + 1] = all[i] .. ' ' .. all[i + 1]
  end
end
for i, part in ipairs(parts) do
  local text = table.concat(part, '\n')
  out[i + 1] = redis.sha1hex(text):sub(1, 12) ~= ARGV[i + 1] and text or 0
end
return out`

// seenScript takes Redis's time in microseconds, and triples of a field, the value that it must have or '*',
// and its new value. It raises rev, and returns for each triple whether the field now has that value.
const seenScript = `
local rev, out = math.max((redis.call('hget', KEYS[1], 'rev') or 0) + 2, ARGV[1] * 2), {}
redis.call('hdel', KEYS[1], '') -- a full Redis allows this, and then lets the script go on writing
for i = 2, #ARGV, 3 do
  local old = redis.call('hget', KEYS[1], ARGV[i]) or ''
  local matches = ARGV[i + 1] == '*' or ARGV[i + 1] == old
  if matches then redis.call('hset', KEYS[1], 'rev', rev, ARGV[i], ARGV[i + 2]) end
  out[#out + 1] = (matches or old == ARGV[i + 2]) and 1 or 0
end
return out`

// serverScript starts each script about one server. KEYS are the summary, the server's
// keys, those of them that are rewritten, and the [emptyLease]. ARGV[1] is its name, and ARGV[2] Redis's time
// in microseconds.
const serverScript = `
local summary, keys, rewritten, count = KEYS[1], KEYS[2], KEYS[3], 'count:' .. ARGV[1]
local function born() return redis.call('hget', summary, 'born') or '' end
local rev = tonumber(redis.call('hget', summary, 'rev') or 0)
local function nextVersion()
  rev = math.max(rev + 2, ARGV[2] * 2)
  return rev
end
-- A full Redis lets a script go on writing once it has begun, and the journal is bounded.
local function begin() redis.call('zrem', keys, '') end
if redis.call('hexists', summary, count) == 1 and redis.call('exists', keys) == 0 then
  begin()
  redis.call('hdel', summary, count)
  redis.call('hset', summary, 'born', nextVersion(), 'rev', rev)
end
`

// boundScript keeps count of a list's entries and bytes. ARGV[3] is the bound on the bytes of all
// lists together, and ARGV[4] the key that stands for this list's overflow.
const boundScript = `
local size, bytes, othersBytes
-- Clients of the first release count entries and not bytes, so the two may have drifted apart.
local function estimate(entries, noted) return math.min(math.max(noted, entries * 110), entries * 360) end
local function startCounting()
  local noted = tonumber(redis.call('hget', summary, 'bytes:' .. ARGV[1]) or 0)
  size = redis.call('zcard', keys)
  bytes, othersBytes = estimate(size, noted), math.max((redis.call('hget', summary, 'bytes') or 0) - noted, 0)
end
local function counted(key, change)
  size, bytes = size + change, bytes + change * (110 + #key)
end
local function overflow()
  redis.call('unlink', keys)
  size, bytes = 0, 0
  counted(ARGV[4], redis.call('zadd', keys, -nextVersion(), ARGV[4]))
end
-- tooLarge returns the name of the largest list if all together are past the bound, or else ''.
local function tooLarge()
  if bytes + othersBytes <= tonumber(ARGV[3]) then return '' end
  local all, fields, largest, most = redis.call('hgetall', summary), {}, ARGV[1], bytes
  for i = 1, #all, 2 do fields[all[i]] = all[i + 1] end
  othersBytes = 0
  for field, entries in pairs(fields) do
    if field ~= count and field:sub(1, 6) == 'count:' then
      local theirs = estimate(entries, tonumber(fields['bytes:' .. field:sub(7)] or 0))
      if theirs > most then largest, most = field:sub(7), theirs end
      othersBytes = othersBytes + theirs
    end
  end
  return bytes + othersBytes > tonumber(ARGV[3]) and largest or ''
end
local function save()
  bytes = estimate(size, bytes)
  redis.call('hset', summary, 'rev', rev + 2, count, size, 'bytes:' .. ARGV[1], bytes, 'bytes', othersBytes + bytes)
  if size == 0 then redis.call('hdel', summary, count, 'bytes:' .. ARGV[1]) end
end
`

// editScript also takes the limit on the list's entries, and then pairs of an action and a key. It returns when
// the journal was born, the name of any list that should overflow, the milliseconds for which leases
// still last, and a version or zero for each pair.
const editScript = serverScript + boundScript + `
local out, recorded = {'', '', 0}, false
for i = 6, #ARGV, 2 do
  local action, key = ARGV[i], ARGV[i + 1]
  local version = math.abs(tonumber(redis.call('zscore', keys, key) or 0))
  if action == 'missed' or action == 'unanswered' or action == 'again' then
    if not recorded then
      begin()
      redis.call('hsetnx', summary, 'born', nextVersion())
      recorded = true
    end
    if not size then startCounting() end
    local unanswered = action == 'missed' and version % 2 or 1
    local newer = action == 'again' and redis.call('zrangebyscore', rewritten, version, version) or {}
    if version == 0 and size >= tonumber(ARGV[5]) then overflow() end
    rev = rev + 2
    version = rev + unanswered
    counted(key, redis.call('zadd', keys, key:byte(1) == 32 and -version or version, key))
    for _, member in ipairs(newer) do redis.call('zadd', rewritten, version, member) end
  elseif action ~= 'ask' and tonumber(action) == version then
    if not size then startCounting() end
    counted(key, -redis.call('zrem', keys, key))
  end
  out[#out + 1] = version
end
if recorded then out[2], out[3] = tooLarge(), redis.call('pttl', KEYS[4]) end
if size then save() end
out[1] = born()
return out`

// overflowScript drops the list, unless another process has made room meanwhile.
const overflowScript = serverScript + boundScript + `
begin()
startCounting()
if size > 1 and tooLarge() ~= '' then
  overflow()
  save()
end
return 1`

// restoreScript takes how many entries a process could restore, the highest of their versions, and a life.
// It returns 1 if no process has restored as many, or none as new.
const restoreScript = `
local most, newest = (redis.call('get', KEYS[1]) or '0 0'):match('(%d+) (%d+)')
local more, newer = tonumber(ARGV[1]) > tonumber(most), tonumber(ARGV[2]) > tonumber(newest)
if not more and not newer then return 0 end
redis.call('del', KEYS[1]) -- a full Redis allows this, and then lets the script go on writing
redis.call('set', KEYS[1], (more and ARGV[1] or most) .. ' ' .. (newer and ARGV[2] or newest), 'px', ARGV[3])
return 1`

// pageScript takes a version and a count. It returns when the journal was born, the list's size, a version above
// all so far, and two lists of pairs of a key and its score: the pending flushes, and other entries from that version on.
const pageScript = serverScript + `
return {born(), redis.call('zcard', keys), rev + 2,
  redis.call('zrangebyscore', keys, '-inf', 0, 'withscores', 'limit', 0, 100),
  ARGV[4] == '0' and {} or redis.call('zrangebyscore', keys, ARGV[3], '+inf', 'withscores', 'limit', 0, ARGV[4])}`

// lockScript takes or renews the lock for the id in ARGV[1], or with a life of
// zero gives it up. It returns 1 if the id held or got the lock.
const lockScript = `
if (redis.call('get', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return 0 end
redis.call('pexpire', KEYS[1], ARGV[2]) -- a full Redis allows this, and then lets the script go on writing
if ARGV[2] ~= '0' then redis.call('set', KEYS[1], ARGV[1], 'px', ARGV[2]) end
return 1`
