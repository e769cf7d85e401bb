package journal

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/redistier"
)

// FollowsMoves is a line in the announcement of a client that does.
const FollowsMoves = "shared"

const clientField = "client:"

// membersScript starts the scripts about members. KEYS are the hash of members, the announcements, and those of the
// first release. ARGV[1] is Redis's time in milliseconds, and ARGV[2] its run, or empty if the caller has not asked.
// ARGV[3] is a member's life, and ARGV[4] for how long one may have been silent before it counts as behind.
const membersScript = `
local pool, now, life = KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[3])
local function field(name) return redis.call('hget', pool, name) or '' end
redis.call('hdel', pool, '') -- a full Redis allows this, and then lets the script go on writing
if ARGV[2] ~= '' and field('run') ~= ARGV[2] then redis.call('hset', pool, 'run', ARGV[2], 'since', ARGV[1]) end
-- census counts the clients that have not acknowledged the step, the lists that are wanted, and the clients that cannot follow.
local function census()
  local all, step, behind, wanted, wants = redis.call('hgetall', pool), tonumber(field('mark'):match('^%d+') or 0), 0, {['-'] = true}, 0
  for i = 1, #all, 2 do
    if all[i]:sub(1, 7) == 'client:' then
      local ends, acked, want = all[i + 1]:match('^(%d+) (%d+) (%S+)')
      if tonumber(ends) < now then
        redis.call('hdel', pool, all[i])
      else
        if tonumber(acked) < step or now - (ends - life) > tonumber(ARGV[4]) then behind = behind + 1 end
        if not wanted[want] then wanted[want], wants = true, wants + 1 end
      end
    end
  end
  local oldest = math.floor(now / 1000) - 120
  local fixed = #redis.call('zrangebyscore', KEYS[3], oldest, '+inf')
  for _, text in ipairs(redis.call('zrangebyscore', KEYS[2], oldest, '+inf')) do
    if not text:find('\nshared', 1, true) then fixed = fixed + 1 end
  end
  return behind, wants, fixed
end
`

// checkInScript also takes the caller's field, its value, what it wants, the mark of the membership that it knows, and
// how old a census may be. It returns the mark, the membership if that is another, for how long no client has wanted
// anything else, and the census.
const checkInScript = membersScript + `
-- If no client has got through for a while, Redis was out of reach, and those whose time has run out may well be live.
local heard = tonumber(field('heard')) or now
if now - heard > life * 0.4 then
  for _, name in ipairs(redis.call('hgetall', pool)) do
    if name:sub(1, 7) == 'client:' and name ~= ARGV[5] then redis.call('hset', pool, 'since', ARGV[1]) break end
  end
end
if now >= heard then redis.call('hset', pool, 'heard', ARGV[1]) end -- a caller that was paused brings an old time
redis.call('hset', pool, ARGV[5], ARGV[6])
local wanted, since = field('wanted'):match('^(%S+) (%d+)')
if ARGV[7] ~= '-' and ARGV[7] ~= wanted then
  since = now
  redis.call('hset', pool, 'wanted', ARGV[7] .. ' ' .. ARGV[1])
end
local at, counts = field('census'):match('^(%d+) (.*)')
if not at or math.abs(now - at) >= tonumber(ARGV[9]) then
  counts = table.concat({census()}, ' ')
  redis.call('hset', pool, 'census', ARGV[1] .. ' ' .. counts)
end
local mark = field('mark')
return {mark, mark ~= ARGV[8] and field('state') or '', now - (since or now), counts}`

// changeScript also takes the mark that must hold, the new one, the new membership, and a [Need].
// It returns 1 if it made the change.
const changeScript = membersScript + `
local need = tonumber(ARGV[8])
if field('mark') ~= ARGV[5] then return 0 end
if need >= 2 and now - (tonumber(field('since')) or now) < life then return 0 end
if need >= 3 then
  local behind, wants, fixed = census()
  if behind + fixed > 0 or need == 4 and wants > 1 then return 0 end
end
if need == 0 then redis.call('hset', pool, 'since', ARGV[1]) end
redis.call('hset', pool, 'mark', ARGV[6], 'state', ARGV[7])
redis.call('hdel', pool, 'census')
return 1`

// A Need is what must hold for a membership to be changed. Each includes those before it.
type Need int

// The needs.
const (
	// Restoring is for a Redis that has no membership, or has lost the latest. It may have lost its clients too.
	Restoring Need = iota
	// Unchanged needs only that no other client has been quicker.
	Unchanged
	// Registered needs every live client to have had time to register, since Redis last lost anything.
	Registered
	// Acknowledged needs all of them to have acknowledged the step, and no client to be live that cannot.
	Acknowledged
	// Agreed needs all of them to want the same lists.
	Agreed
)

// A Member is a client that follows the pool's moves.
type Member struct {
	// Name tells operators which process it is.
	Name string
	// Acked is the last step that it has acknowledged.
	Acked uint64
	// Wants is a hash of the lists that it wants, and empty if it has no say.
	Wants string
	// Note says what it is waiting for, if anything.
	Note string
	// Left is how long it still counts as live. Only [Journal.Members] sets it.
	Left time.Duration
}

// A CheckIn registers a member, or keeps it registered.
type CheckIn struct {
	Member
	// Life is how long the member counts as live from now.
	Life time.Duration
	// Within, if not zero, counts a member as behind unless it has checked in that lately.
	Within time.Duration
	// Known is the membership that it has, or nil.
	Known *Membership
	// Active means that it may go on to make a change, and so needs a recent census.
	Active bool
}

// A Census is Redis's answer to a check-in.
type Census struct {
	// Membership is the pool's, or nil. It is the check-in's own pointer if nothing has changed.
	Membership *Membership
	// Behind counts the members that have not acknowledged the step, and Wants the different lists that they want.
	Behind, Wants int
	// Fixed counts the ways in which live clients are set up that cannot follow a move.
	Fixed int
	// AgreedFor is how long it is since a member wanted other lists than the caller.
	AgreedFor time.Duration

	mark    string
	checkIn CheckIn
}

func (j *Journal) membersKey() string { return j.prefix + "members1" }

func (j *Journal) membersCommand(script string, c CheckIn, args ...any) *redis.Cmd {
	head := []any{
		"eval", script, 3, j.membersKey(), j.prefix + "clients1", j.prefix + "layouts", j.store.Now().UnixMilli(), j.membersRun,
		c.Life.Milliseconds(), cmp.Or(c.Within, c.Life).Milliseconds(),
	}
	return redistier.Command(append(head, args...)...)
}

// CheckIn needs a Redis. Calls of it and of Change must not overlap.
func (j *Journal) CheckIn(ctx context.Context, c CheckIn) (Census, error) {
	sections, censusAge, wants := runSection(), j.store.Timeout()/8, cmp.Or(c.Wants, "-")
	if !c.Active {
		sections, censusAge, j.membersRun = nil, c.Life, ""
	}
	record := fmt.Sprintf("%d %d %s %s\n%s", j.store.Now().Add(c.Life).UnixMilli(), c.Acked, wants, c.Name, c.Note)
	cmd := j.membersCommand(checkInScript, c, clientField+j.id, record, wants, c.Known.mark(), censusAge.Milliseconds())
	info, err := j.do(ctx, sections, cmd)
	if j.membersRun = info.Field("run_id"); err != nil { // after a failure it is empty, since Redis may restart
		return Census{}, err
	}
	reply, _ := cmd.Slice()
	if len(reply) != 4 {
		return Census{}, errBlocked
	}
	state, _ := reply[1].(string)
	agreedFor, _ := reply[2].(int64)
	counts, _ := reply[3].(string)
	census := Census{Membership: c.Known, checkIn: c, AgreedFor: time.Duration(agreedFor) * time.Millisecond}
	if _, err = fmt.Sscan(counts, &census.Behind, &census.Wants, &census.Fixed); err != nil {
		return Census{}, err
	}
	if census.mark, _ = reply[0].(string); census.mark != c.Known.mark() {
		// The marks can differ only because the stored text is not written as we would write it.
		if census.Membership, err = parseMembership(state); census.Membership.mark() == c.Known.mark() {
			census.Membership = c.Known
		}
	}
	return census, err
}

// Change replaces the membership that a census found, and reports whether it did.
func (j *Journal) Change(ctx context.Context, found Census, next *Membership, need Need) bool {
	cmd := j.membersCommand(changeScript, found.checkIn, found.mark, next.mark(), next.encode(), int(need))
	_, err := j.do(ctx, nil, cmd)
	return err == nil && cmd.Val() == int64(1)
}

// CheckOut ends this process's registration. If it fails, that runs out.
func (j *Journal) CheckOut(ctx context.Context) {
	_, _ = j.do(ctx, nil, redistier.Command("hdel", j.membersKey(), clientField+j.id))
}

// Members returns the pool's membership, or nil, and its live members. It changes nothing.
func (j *Journal) Members(ctx context.Context) (m *Membership, members []Member, err error) {
	fields, err := j.readHash(ctx, j.membersKey())
	if err != nil {
		return nil, nil, err
	}
	for name, value := range fields {
		head, note, _ := strings.Cut(value, "\n")
		if words := strings.SplitN(head, " ", 4); strings.HasPrefix(name, clientField) && len(words) == 4 && parseMillis(words[0]).After(j.store.Now()) {
			acked, _ := strconv.ParseUint(words[1], 10, 64)
			members = append(members, Member{Name: words[3], Acked: acked, Wants: strings.TrimPrefix(words[2], "-"), Note: note, Left: parseMillis(words[0]).Sub(j.store.Now())})
		}
	}
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	m, err = parseMembership(fields["state"])
	return m, members, err
}

// Membership is Members without the members, whose list can be long.
func (j *Journal) Membership(ctx context.Context) (*Membership, error) {
	cmd := redistier.Command("hget", j.membersKey(), "state")
	if _, err := j.do(ctx, nil, cmd); err != nil {
		return nil, err
	}
	text, _ := cmd.Text()
	return parseMembership(text)
}
