package fake_test

import (
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/fake"
)

func TestStepRunsOneWholeCommand(t *testing.T) {
	for request, s := range map[string]fake.Session{
		"set k 0 0 4\r\na\r\nb\r\n":  fake.NewMemcached().Connect(),
		"ms k 1 !\r\na\r\n":          fake.NewMemcached().Connect(),
		encode("set", "k", "a\r\nb"): fake.NewRedis().Connect(),
	} {
		for size := range len(request) {
			used, reply, hangUp := s.Step([]byte(request[:size]), []byte("before"))
			require.Equal(t, []any{0, "before", false}, []any{used, string(reply), hangUp}, "%q", request[:size])
		}
		used, reply, _ := s.Step([]byte(request+request), []byte("before"))
		assert.Equal(t, len(request), used)
		assert.Regexp(t, `^before.+\r\n$`, string(reply))
	}
}

func TestRestartAndQuitHangUp(t *testing.T) {
	for identify, srv := range map[string]server{"stats\r\n": fake.NewMemcached(), "info server\r\n": fake.NewRedis()} {
		old := srv.Connect()
		before := send(t, old, identify)
		srv.Restart()
		_, reply, hangUp := old.Step([]byte(identify), nil)
		assert.Empty(t, reply)
		assert.True(t, hangUp)
		assert.NotEqual(t, before, send(t, srv.Connect(), identify))
		_, _, hangUp = srv.Connect().Step([]byte("quit\r\n"), nil)
		assert.True(t, hangUp)
	}
}

func TestMemcachedClockTicksOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := fake.NewMemcached().Connect()
		time.Sleep(900 * time.Millisecond)
		send(t, s, "set k 0 2 1\r\na\r\nset j 0 0 1\r\nb\r\nflush_all 5\r\n")
		time.Sleep(1099 * time.Millisecond)
		assert.Equal(t, "HD t1\r\n", send(t, s, "mg k t\r\n"))
		time.Sleep(time.Millisecond)
		assert.Equal(t, "EN\r\nHD\r\n", send(t, s, "mg k\r\nmg j\r\n"))
		time.Sleep(2 * time.Second)
		assert.Equal(t, "EN\r\n", send(t, s, "mg j\r\n"))
	})
}

func TestMemcachedKeepsWhatIsRead(t *testing.T) {
	m := fake.NewMemcached()
	m.SetCapacity(2)
	s := m.Connect()
	send(t, s, "set read 7 0 1\r\na\r\nset unread 0 0 1\r\nb\r\nget read\r\nmg unread u\r\n")
	m.Peek("unread")
	send(t, s, "set new 0 0 1\r\nc\r\n")
	assert.False(t, m.Evict("unread"))
	value, flags, _ := m.Peek("read")
	assert.Equal(t, "a", string(value))
	assert.EqualValues(t, 7, flags)
	assert.True(t, m.Evict("read"))
	assert.Contains(t, send(t, s, "stats\r\n"), "STAT curr_items 1\r\nSTAT evictions 2\r\n")
}

func TestScriptsServeOneBubbleAfterAnother(t *testing.T) {
	scripts := fake.NewScripts()
	for range 2 {
		synctest.Test(t, func(t *testing.T) {
			r := fake.NewRedisWith(scripts)
			s := r.Connect()
			const source = "return redis.call('set', KEYS[1], redis.call('time')[1], 'nx', 'px', 1000)"
			assert.Equal(t, "+OK\r\n+OK\r\n", send(t, s, encode("eval", source, "1", "k")+encode("eval", source, "1", "j")))
			assert.True(t, r.Evict("j"))
			assert.False(t, r.Evict("j"))
			now := strconv.FormatInt(time.Now().Unix(), 10)
			time.Sleep(time.Second)
			value, _ := r.Peek("k")
			assert.Equal(t, now, string(value))
			time.Sleep(time.Millisecond)
			_, ok := r.Peek("k")
			assert.False(t, ok)
		})
	}
}

func FuzzStep(f *testing.F) {
	f.Add("set k 0 0 1\r\n1\r\nincr k 1\r\nms k 1 MA C2\r\n2\r\nmg k v N1 t\r\nmd k I\r\ndelete k 0\r\nflush_all 1\r\n")
	f.Add(encode("zadd", "z", "1", "a") + "zrange z 0 -1 rev\r\nset k v px 1\r\ngetrange k -1 2\r\nscan 0 match [a-z]*\r\n")
	f.Fuzz(func(t *testing.T, input string) {
		if lower := strings.ToLower(input); strings.Contains(lower, "eval") || strings.Contains(lower, "setrange") {
			t.Skip("a script may loop, and a string may grow to 512 MiB")
		}
		for _, s := range []fake.Session{fake.NewMemcached().Connect(), fake.NewRedis().Connect()} {
			for in, used := []byte(input), 1; used > 0; in = in[used:] {
				used, _, _ = s.Step(in, nil)
			}
		}
	})
}
