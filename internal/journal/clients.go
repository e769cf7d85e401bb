package journal

import (
	"context"
	"time"

	"github.com/twinring/twinring/internal/redistier"
)

// AnnouncementLife is how long a client counts as live after its last announcement. membersScript has it too.
const AnnouncementLife = 2 * time.Minute

const heardField = "heard:"

// announceScript's KEYS are the announcements, those of the first release, and the hash of healing. It takes the Unix time,
// the oldest that counts, the caller's announcement, '1' if that is to be made, and pairs of a field and its value. It returns
// the others' announcements and the first release's, each followed by its time, and the outcome of the last verification.
const announceScript = `
if ARGV[4] == '1' then
  redis.call('zremrangebyscore', KEYS[1], '-inf', ARGV[2]) -- a full Redis allows this, and then lets the script go on writing
  redis.call('zadd', KEYS[1], ARGV[1], ARGV[3])
  for i = 5, #ARGV, 2 do redis.call('hset', KEYS[3], ARGV[i], ARGV[i + 1]) end
end
local all, others = redis.call('zrangebyscore', KEYS[1], ARGV[2], '+inf', 'withscores'), {}
for i = 1, #all, 2 do
  if all[i] ~= ARGV[3] then others[#others + 1], others[#others + 2] = all[i], all[i + 1] end
end
return {others, redis.call('zrangebyscore', KEYS[2], ARGV[2], '+inf', 'withscores'), redis.call('hget', KEYS[3], 'verified') or ''}`

// An Announcement tells the pool how a client is set up. Clients that are set up alike share one.
type Announcement struct {
	Text string
	// Silent only reads the others'.
	Silent bool
	// Heard says when the believed process of some servers was last known to be running, by this machine's clock.
	Heard map[*List]time.Time
}

// News is what Redis answers an announcement with.
type News struct {
	// Others has the announcements that differ from the caller's, and FirstRelease the layouts of
	// clients that announce nothing else. Each comes with its time, by this machine's clock.
	Others, FirstRelease map[string]time.Time
	Verified             Verification
}

// Announce needs a Redis.
func (j *Journal) Announce(ctx context.Context, a Announcement) (News, error) {
	now, lead := j.store.Now(), j.ClockLead()
	args := []any{
		"eval", announceScript, 3, j.prefix + "clients1", j.prefix + "layouts", j.healingKey,
		now.Unix(), now.Add(-AnnouncementLife).Unix(), a.Text, !a.Silent,
	}
	for l, at := range a.Heard {
		args = append(args, heardField+l.name, at.Add(lead).UnixMilli())
	}
	cmd := redistier.Command(args...)
	if _, err := j.read(ctx, nil, cmd); err != nil {
		return News{}, err
	}
	reply, _ := cmd.Slice()
	if len(reply) != 3 {
		return News{}, errBlocked
	}
	timesOf := func(part any) map[string]time.Time {
		times := make(map[string]time.Time)
		for text, score := range scored(part) {
			times[text] = time.Unix(int64(score), 0).Add(-lead)
		}
		return times
	}
	verified, _ := reply[2].(string)
	return News{Others: timesOf(reply[0]), FirstRelease: timesOf(reply[1]), Verified: parseVerification(verified)}, nil
}
