package journal

import (
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const membersKey = "ns:j1:{ns}:members1"

func checkIn(t *testing.T, l *List, m Member, known *Membership) Census {
	t.Helper()
	census, err := l.journal.CheckIn(t.Context(), CheckIn{Member: m, Life: time.Minute, Known: known, Active: true})
	require.NoError(t, err)
	return census
}

func TestTheHashOfMembersOfVersion1(t *testing.T) {
	const golden = `{"born":1700000000123,"step":3,"acked":2,"epoch":1,"phase":"copy",` +
		`"master":{"placement":"jump","servers":["a:1","b:1"],"ids":[0,1],"next_id":3},` +
		`"backup":{"placement":"dalli","servers":["n=c:1:2"],"ids":[0],"next_id":1},` +
		`"moving":"master","standby":{"placement":"jump","servers":["b:1","d:1"],"ids":[1,2],"next_id":3},"began":2}`
	m := &Membership{
		Born: 1700000000123, Step: 3, Acked: 2, Epoch: 1, Phase: Copy, Moving: "master", Began: 2,
		Master: Ring{"jump", []string{"a:1", "b:1"}, []int{0, 1}, 3}, Backup: Ring{"dalli", []string{"n=c:1:2"}, []int{0}, 1},
		Standby: Ring{"jump", []string{"b:1", "d:1"}, []int{1, 2}, 3},
	}
	a, z, rdb := pool(t, 10)
	self := Member{Name: "web 1[7]", Acked: 2, Wants: "ab", Note: "it waits"}
	require.True(t, a.journal.Change(t.Context(), checkIn(t, a, self, nil), m, Restoring))
	assert.Same(t, m, checkIn(t, a, self, m).Membership)

	fields := rdb.HGetAll(t.Context(), membersKey).Val()
	assert.Equal(t, golden, fields["state"])
	assert.Equal(t, "3 af85d2b94480ab5c", fields["mark"])
	assert.Regexp(t, `^\d{13} 2 ab web 1\[7\]\nit waits$`, fields["client:"+a.journal.id])
	assert.Regexp(t, `^ab \d{13}$`, fields["wanted"])
	assert.Regexp(t, `^\d{13} 1 1 0$`, fields["census"])
	assert.Regexp(t, `^\w{40} \d{13}$`, fields["run"]+" "+fields["since"])
	assert.Regexp(t, `^\d{13}$`, fields["heard"])

	read, members, err := z.journal.Members(t.Context())
	require.NoError(t, err)
	assert.Equal(t, m, read)
	require.Len(t, members, 1)
	self.Left = members[0].Left
	assert.Equal(t, self, members[0])
}

func TestAChangeIsMadeOnlyIfItsNeedIsMet(t *testing.T) {
	master := Ring{Servers: []string{"a:1"}, IDs: []int{0}}
	first, next := &Membership{Step: 1, Phase: Stable, Master: master}, &Membership{Step: 2, Phase: Stable, Master: master}
	ready := Member{Acked: 1, Wants: "ab"}
	for name, c := range map[string]struct {
		other Member
		spoil func(rdb *redis.Client)
		most  Need // that is met
	}{
		"all agree":               {other: ready, most: Agreed},
		"a tool has no say":       {other: Member{Acked: 1}, most: Agreed},
		"one wants other lists":   {other: Member{Acked: 1, Wants: "cd"}, most: Acknowledged},
		"one is behind":           {other: Member{Wants: "ab"}, most: Registered},
		"Redis is new":            {other: ready, spoil: setting(t, "run", "another"), most: Unchanged},
		"Redis was out of reach":  {other: ready, spoil: setting(t, "heard", "1"), most: Unchanged},
		"a fixed client":          {other: ready, spoil: announcing(t, "clients1", "layout\nmaster "), most: Registered},
		"one of the first":        {other: ready, spoil: announcing(t, "layouts", "layout"), most: Registered},
		"a shared one announces":  {other: ready, spoil: announcing(t, "clients1", "layout\n"+FollowsMoves+"\nmaster "), most: Agreed},
		"one that is behind died": {other: ready, spoil: setting(t, "client:x", "1 0 cd x\n"), most: Agreed},
	} {
		t.Run(name, func(t *testing.T) {
			a, z, rdb := pool(t, 10)
			require.True(t, a.journal.Change(t.Context(), checkIn(t, a, ready, nil), first, Restoring))
			checkIn(t, z, c.other, first)
			if setting(t, "since", "1")(rdb); c.spoil != nil {
				c.spoil(rdb)
			}
			found := checkIn(t, a, ready, first)
			for need := Agreed; need >= c.most; need-- {
				assert.Equal(t, need == c.most, a.journal.Change(t.Context(), found, next, need), "need "+strconv.Itoa(int(need)))
			}
			assert.False(t, z.journal.Change(t.Context(), found, next, Unchanged), "a was quicker")
		})
	}
}

func setting(t *testing.T, field, value string) func(*redis.Client) {
	return func(rdb *redis.Client) { rdb.HSet(t.Context(), membersKey, field, value) }
}

func announcing(t *testing.T, key, text string) func(*redis.Client) {
	return func(rdb *redis.Client) {
		rdb.ZAdd(t.Context(), "ns:j1:{ns}:"+key, redis.Z{Score: float64(time.Now().Unix()), Member: text})
	}
}

func TestAMembershipThatCannotBeReadIsAnError(t *testing.T) {
	for _, text := range []string{"{", "{}", `{"phase":"stable","master":{"servers":["a:1"]}}`, `{"phase":"copy","master":{"servers":["a:1"],"ids":[0]}}`} {
		_, err := parseMembership(text)
		assert.ErrorContains(t, err, "the pool's lists in Redis", text)
	}
}

func TestACheckInThatWasPausedIsNotTakenForAnOutage(t *testing.T) {
	a, z, rdb := pool(t, 10)
	checkIn(t, a, Member{}, nil)
	later := strconv.FormatInt(time.Now().Add(time.Minute).UnixMilli(), 10)
	rdb.HSet(t.Context(), membersKey, "heard", later)
	checkIn(t, z, Member{}, nil)
	assert.Equal(t, later, rdb.HGet(t.Context(), membersKey, "heard").Val())
}
