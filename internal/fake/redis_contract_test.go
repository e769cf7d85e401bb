package fake_test

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/fake"
	"github.com/twinring/twinring/internal/testcluster"
)

var (
	clientID    = regexp.MustCompile(`id\r\n:\d+`)
	redisBuild  = regexp.MustCompile(`version\r\n\$\d+\r\n[\d.]+`)
	scriptError = regexp.MustCompile(`^(-[A-Z]+) .*(script: [0-9a-f]{40}|compiling).*`)
)

// normaliseRedis hides ids, the time that has passed, the order of keys and the
// interpreter's own wording.
func normaliseRedis(request, reply string) string {
	switch name := strings.Split(request+"\r\n\r\n", "\r\n")[2]; name {
	case "hello":
		return redisBuild.ReplaceAllString(clientID.ReplaceAllString(reply, "id"), "version")
	case "ttl", "pttl":
		unit := map[string]int{"ttl": 100, "pttl": 100_000}[name]
		if n, err := strconv.Atoi(strings.Trim(reply, ":\r\n")); err == nil && n > 0 {
			return strconv.Itoa((n + unit/2) / unit)
		}
	case "keys", "scan":
		return strings.Join(slices.Sorted(strings.SplitSeq(reply, "\r\n")), " ")
	}
	return scriptError.ReplaceAllString(reply, "$1")
}

func redisPair(t *testing.T) *pair {
	return (&pair{
		t: t, fake: fake.NewRedis(), real: testcluster.New(t, testcluster.Options{Redis: true}).Redis,
		fence: encode("echo", "the fence"), fenceReply: "$9\r\nthe fence\r\n", normalise: normaliseRedis,
	}).connect()
}

// commands checks commands whose arguments have no spaces.
func (p *pair) commands(commands ...string) {
	p.t.Helper()
	for _, command := range commands {
		p.agree(encode(strings.Split(command, " ")...))
	}
}

func TestRedisEdgeCases(t *testing.T) {
	p := redisPair(t)
	for _, protocol := range []string{"2", "3"} {
		p.commands("hello "+protocol, "hello 4", "flushall", "client setname me", "client maint_notifications on", "select 0",
			"PING", "ping a", "ping a b", "nope a b", "get", "hset h a 1 b", "info nope",
			"setrange k 3 ab", "get k", "pttl k", "setrange j 3 ", "exists j", "setrange k -1 a", "setrange k 536870912 a",
			"set k v px 0", "set k v px x", "set k v px", "set k v nx xx", "set k v ex 1 px 1", "set k v px 9223372036854775807",
			"set k 9223372036854775807 ex 1000", "incr k", "set k 01 keepttl", "ttl k", "incr k", "set k v", "ttl k",
			"set k v pxat 1", "get k", "set k v", "pexpireat k 1", "dbsize", "expire k 9223372036854775807",
			"zadd z 3596746424617225 a -3596746424617224 b 0.1 c 1e20 d inf e", "zrange z 0 -1 withscores", "zscore z a", "zadd z nan a",
			"zrange z 0 1 limit 0 1", "zrange z a b", "zrangebyscore z a b", "zadd z nx xx 1 a", "zadd z gt lt 1 a", "zadd z 1 a 2",
			"set ns:v:a/b 1", "set ns:v:* 1", "set ns:j 1", "keys ns:v:*", `keys ns:v:\*`, "keys ns:[^a-k]*", "keys ?", "keys *:[jx]",
			"scan 0 match ns:* count 1000", "scan x", "scan 0 count 0", "scan 0 match",
			"eval return 1", "eval return -1", "eval return x", "script nope", "script load",
		)
		p.agree("ping inline\r\n")
	}
}

func TestRedisLua(t *testing.T) {
	p := redisPair(t)
	for _, protocol := range []string{"2", "3"} {
		p.commands("hello "+protocol, "flushall")
		for _, source := range []string{
			"return", "return false", "return true", "return -3.9", "return {1, 'a', {2, {}}, false, true, nil, 3}",
			"return {KEYS[1], #KEYS, ARGV[1], ARGV[2] + ARGV[1] - 1, #ARGV, ARGV[3]}",
			"return {ok = 'FINE'}", "return {err = 'BAD thing'}", "return redis.error_reply('BAD thing')", "return redis.status_reply('FINE')",
			"return redis.call('get', 'nope') == false", "return redis.call('set', 'k', 'v')", "return redis.call('set', 'k', 'v').ok",
			"return redis.call('set', 'k', 'v', 'nx')", "return redis.call('mget', 'k', 'nope', 'k')",
			"return redis.call('hget', 'k', 'f')", "return redis.pcall('hget', 'k', 'f')", "return redis.pcall('hget', 'k', 'f').err",
			"redis.call('set', 'k', 'kept') error('stop')", "return redis.call('get', 'k')",
			"return redis.call('nope')", "return redis.call()", "return redis.call('get', {})", "return redis.call('get', nil)",
			"return redis.call('eval', 'return 1', 0)", "return nope", "leak = 1", "return (", "return nil + 1",
			"local t = {} for i, n in ipairs{3596746424617225, -3596746424617225, 0.1, 1e17, 1e-5, 2^53, 1/0} do t[i] = redis.call('echo', n) end return t",
			"return {tostring(3596746424617225), tostring(12), tostring(0.5), tostring(nil), string.format('%.0f %d', 3596746424617225, 7)}",
			"return {'n' .. 35967464246172, 12 .. '' .. 0.1, table.concat({'a', 1}, ' ')}",
			"local t = {} for i, s in ipairs{'a1', 'a1', 'b2', 'c', 'c'} do t[i] = {s:match('(%a)(%d)')} end return {t, ('a1'):match('%a', 2) == nil}",
			"return {tonumber('1e+15'), tonumber(' 7 '), tonumber('ff', 16), tonumber('x') == nil, tonumber(false) == nil, '10' * 2}",
			"redis.call('zadd', 'z', -3596746424617225, 'a') return {redis.call('zrange', 'z', 0, -1, 'withscores'), redis.call('zscore', 'z', 'a') % 2}",
			"redis.call('hset', 'h', 'a', 1) return redis.call('hgetall', 'h')",
			"return {struct.pack('>I8', 1798373212308), struct.pack('<i2BI', -2, 255, 7), struct.pack('>lH', -1, 258)}",
			`return {struct.unpack('>I8', 'xx\0\0\1\162\183\80\0\148', 3)}`, `return {struct.unpack('<hb', '\254\255\128')}`,
			"return struct.unpack('>I8', 'short')", `return {('\1\200\0z'):byte(2), ('\1\200\0z'):sub(2, 3), string.rep('\0', 3), ('').byte('') == nil}`,
			"return #redis.call('info', 'server'):match('run_id:(%x+)')", "return #redis.call('time')", "return redis.sha1hex('a')",
			"local t = {} for i = 1, 3000 do t[i] = i end return math.max(unpack(t, 2))",
		} {
			p.agree(encode("eval", source, "1", "key", "5", "7"))
		}
	}
}

func TestRedisRandomCommands(t *testing.T) {
	templates := []string{
		"get KEY", "mget KEY KEY", "set KEY VALUE WHEN LIFE", "getrange KEY INDEX INDEX", "setrange KEY INDEX VALUE", "strlen KEY",
		"incr KEY", "incrby KEY INDEX", "del KEY", "unlink KEY KEY", "exists KEY KEY", "type KEY", "pttl KEY", "ttl KEY",
		"getbit KEY BIT", "setbit KEY BIT ONE", "rename KEY KEY", "pexpire KEY MILLIS", "persist KEY", "dbsize", "keys *",
		"hset KEY NAME VALUE NAME VALUE", "hsetnx KEY NAME VALUE", "hget KEY NAME", "hmget KEY NAME NAME", "hdel KEY NAME NAME",
		"hexists KEY NAME", "hlen KEY", "hgetall KEY", "hkeys KEY", "hvals KEY", "hincrby KEY NAME INDEX",
		"zadd KEY SCORE NAME SCORE NAME", "zadd KEY HOW SCORE NAME", "zrem KEY NAME", "zscore KEY NAME", "zcard KEY",
		"zcount KEY BOUND BOUND", "zrange KEY INDEX INDEX SCORES REV", "zrevrange KEY INDEX INDEX SCORES",
		"zrange KEY BOUND BOUND byscore REV LIMIT", "zrangebyscore KEY BOUND BOUND SCORES LIMIT", "zrevrangebyscore KEY BOUND BOUND LIMIT",
		"zremrangebyscore KEY BOUND BOUND", "zremrangebyrank KEY INDEX INDEX",
	}
	choices := map[string][]string{
		"VALUE": {"1", "-7", "text", "\x00\xff"}, "NAME": {"a", "b", "c", "d"}, "INDEX": {"0", "0", "1", "2", "9", "-1", "-1", "-2", "-9"},
		"WHEN": {"", "nx", "XX", "get", "nx get"}, "LIFE": {"", "px 1000000", "EX 5000", "keepttl"}, "MILLIS": {"3000000", "0"},
		"SCORE": {"0", "1", "2.5", "-3596746424617225"}, "BOUND": {"-inf", "+inf", "0", "(0", "1", "(2.5"},
		"HOW": {"nx", "xx", "gt ch", "lt", "xx ch"}, "SCORES": {"", "withscores"}, "REV": {"", "rev"},
		"BIT": {"0", "7", "9", "100", "-1"}, "ONE": {"0", "1"},
		"LIMIT": {"", "limit 0 1", "limit 1 -1", "limit -1 1", "limit 0 0"},
	}
	p := redisPair(t)
	for seed := range uint64(4) {
		p.commands("flushall", "hello "+strconv.Itoa(2+int(seed%2)))
		rng := rand.New(rand.NewPCG(seed, 0))
		for step := range 2500 {
			template := pick(rng, templates...)
			// Mostly a key of the command's own family, or nearly all would be WRONGTYPE.
			own := "s"
			if strings.ContainsAny(template[:1], "hz") {
				own = template[:1]
			}
			choices["KEY"] = append(slices.Repeat([]string{own}, 9), "s", "h", "z")
			words := expand(rng, template, choices)
			if rng.IntN(4) == 0 && !strings.Contains(words[0], "ttl") && words[0] != "keys" {
				words = append([]string{"eval", "return redis.pcall(unpack(ARGV))", "0"}, words...)
			}
			require.True(t, p.agree(encode(words...)), "seed %d, step %d", seed, step)
		}
	}
}

func TestRedisMessages(t *testing.T) {
	for protocol, pong := range map[string]string{"2": "$0\r\n\r\n", "3": "+PONG\r\n"} {
		listener := redisPair(t)
		listener.commands("hello " + protocol)
		var pushed []byte
		pusher, _ := listener.session.(fake.Pusher)
		pusher.OnPush(func(message []byte) bool { pushed = message; return true })
		request := encode("subscribe", "a", "b", "a") + encode("ping")
		require.Equal(t, listener.exchange(request, pong), listener.askFake(request))

		publisher := *listener
		publisher.connect().commands("publish c unheard", "publish b heard")
		require.Equal(t, listener.exchange("", "heard\r\n"), string(pushed))
	}
}

func TestRedisExpiresAndRestarts(t *testing.T) {
	p := redisPair(t)
	const source, sha = "return(1)", "930269f31393d0be681588b6ab08dccee7d6bb67"
	p.commands("set short v px 20", "set long v px 1000000", "hset h a 1", "pexpire h 20")
	time.Sleep(30 * time.Millisecond)
	p.commands("mget short long", "hgetall h", "keys *", "pttl short", "set short w nx")
	p.commands("evalsha "+sha+" 0", "script load "+source, "evalsha "+sha+" 0", "script exists "+sha+" nope")
	require.Equal(t, ":1\r\n", p.askFake(encode("evalsha", sha, "0")))
	p.restart()
	p.commands("get long", "evalsha "+sha+" 0", "eval "+source+" 0", "evalsha "+sha+" 0", "script flush", "evalsha "+sha+" 0")
}
