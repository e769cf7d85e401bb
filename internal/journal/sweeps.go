package journal

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/twinring/twinring/internal/redistier"
)

// The hash of healing has what sweeps tell each other. Nobody polls it.
const (
	leaseField  = "lease:"
	filledField = "filled:"
)

// leaseScript takes a lease's name, the holder's id, Redis's time in milliseconds, the lease's new value or an empty one to end it,
// a checkpoint's name, and its new value or an empty one to leave it. It returns 1 and the checkpoint, or 0 if another holds the lease.
const leaseScript = `
local lease, checkpoint = 'lease:' .. ARGV[1], 'checkpoint:' .. ARGV[5]
local holder, ends = (redis.call('hget', KEYS[1], lease) or ''):match('^(%w+) (%d+)')
if holder and holder ~= ARGV[2] and tonumber(ends) > tonumber(ARGV[3]) then return {0, ''} end
redis.call('hdel', KEYS[1], lease) -- a full Redis allows this, and then lets the script go on writing
if ARGV[4] ~= '' then redis.call('hset', KEYS[1], lease, ARGV[4]) end
if ARGV[6] ~= '' then redis.call('hset', KEYS[1], checkpoint, ARGV[6]) end
return {1, redis.call('hget', KEYS[1], checkpoint) or ''}`

const setFieldScript = `
redis.call('hdel', KEYS[1], ARGV[1]) -- a full Redis allows this, and then lets the script go on writing
return redis.call('hset', KEYS[1], ARGV[1], ARGV[2])`

// Progress is how far a sweep has come.
type Progress struct {
	// What says in words what it does.
	What string
	// Done counts the keys that it has dealt with, of the Total that it has listed.
	Done, Total int
}

// A Checkpoint lets another process go on with a sweep.
type Checkpoint struct {
	Name string
	// Job tells whether that is the same sweep. A checkpoint without one is only read.
	Job      uint64
	Position int
}

// A Lease is the right to run the sweep of one name. It only saves work: two at once do no harm.
type Lease struct {
	Name, Holder string
	// Life is how long it lasts from now. Zero gives it up.
	Life time.Duration
	Progress
	Checkpoint Checkpoint
}

// Hold takes or renews a lease, and returns the checkpoint that Redis then has. It cannot be
// cancelled, or a process that closes could take the lease and never know.
func (j *Journal) Hold(l Lease) (held bool, last Checkpoint, err error) {
	now, value, checkpoint := j.store.Now(), "", ""
	if l.Life > 0 {
		value = fmt.Sprintf("%s %d %d %d %s", l.Holder, now.Add(l.Life).UnixMilli(), l.Done, l.Total, l.What)
	}
	if l.Checkpoint.Job != 0 {
		checkpoint = fmt.Sprintf("%x %d", l.Checkpoint.Job, l.Checkpoint.Position)
	}
	cmd := redistier.Command("eval", leaseScript, 1, j.healingKey, l.Name, l.Holder, now.UnixMilli(), value, l.Checkpoint.Name, checkpoint)
	if _, err := j.store.DoNow(context.Background(), j.healingKey, nil, cmd); err != nil {
		return false, last, err
	}
	reply, _ := cmd.Slice()
	if len(reply) != 2 {
		return false, last, errBlocked
	}
	checkpoint, _ = reply[1].(string)
	_, _ = fmt.Sscanf(checkpoint, "%x %d", &last.Job, &last.Position) // there may be none
	return reply[0] == int64(1), last, nil
}

// Healing is the state of a pool's sweeps.
type Healing struct {
	// Running has those whose leases have not run out, by name.
	Running map[string]Progress
	filled  map[string]bool
}

// Filled reports whether a sweep has filled l's server, at some time since Redis was last empty.
func (h Healing) Filled(l *List) bool { return h.filled[l.name] }

// Healing asks Redis, if there is one.
func (j *Journal) Healing(ctx context.Context) (Healing, error) {
	h := Healing{Running: make(map[string]Progress), filled: make(map[string]bool)}
	if j.store == nil {
		return h, nil
	}
	fields, err := j.readHash(ctx, j.healingKey)
	for field, value := range fields {
		if name, ok := strings.CutPrefix(field, filledField); ok {
			h.filled[name] = true
		}
		words := strings.SplitN(value, " ", 5)
		if name, ok := strings.CutPrefix(field, leaseField); ok && len(words) == 5 && parseMillis(words[1]).After(j.store.Now()) {
			p := Progress{What: words[4]}
			_, _ = fmt.Sscan(words[2]+" "+words[3], &p.Done, &p.Total)
			h.Running[name] = p
		}
	}
	return h, err
}

func (j *Journal) readHash(ctx context.Context, key string) (map[string]string, error) {
	cmd := redistier.Command("eval", "return redis.call('hgetall', KEYS[1])", 1, key) // a script's reply is a list in both protocols
	if _, err := j.store.DoNow(ctx, key, nil, cmd); err != nil {
		return nil, err
	}
	pairs, _ := cmd.StringSlice()
	fields := make(map[string]string)
	for i := 0; i+1 < len(pairs); i += 2 {
		fields[pairs[i]] = pairs[i+1]
	}
	return fields, nil
}

// SetFilled notes that a sweep has filled l's server.
func (l *List) SetFilled(ctx context.Context) error {
	return l.journal.setField(ctx, filledField+l.name, "1")
}

// A Verification is the outcome of a comparison of the tiers.
type Verification struct {
	// At is zero if there has been none.
	At time.Time
	// Differing counts the keys, of those Compared, with a copy that is wrong.
	Compared, Differing int
}

func parseVerification(text string) (v Verification) {
	var seconds int64
	if _, err := fmt.Sscan(text, &seconds, &v.Compared, &v.Differing); err != nil {
		return Verification{}
	}
	v.At = time.Unix(seconds, 0)
	return v
}

// SetVerified tells the pool, whose clients export it.
func (j *Journal) SetVerified(ctx context.Context, v Verification) error {
	return j.setField(ctx, "verified", fmt.Sprintf("%d %d %d", v.At.Unix(), v.Compared, v.Differing))
}

func (j *Journal) setField(ctx context.Context, field, value string) error {
	if j.store == nil {
		return nil
	}
	_, err := j.store.DoNow(ctx, j.healingKey, nil, redistier.Command("eval", setFieldScript, 1, j.healingKey, field, value))
	return err
}
