package fake_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/fake"
	"github.com/twinring/twinring/internal/testcluster"
)

var secondsFlag = regexp.MustCompile(` [tl]\d+`)

// roundSeconds hides that the two clocks tick at different moments.
func roundSeconds(_, reply string) string {
	return secondsFlag.ReplaceAllStringFunc(reply, func(flag string) string {
		n, _ := strconv.Atoi(flag[2:])
		return flag[:2] + strconv.Itoa((n+50)/100*100)
	})
}

func memcachedPair(t *testing.T, m *fake.Memcached, args ...string) *pair {
	// The maintainer can hold an item for a moment, and then decr does not pad.
	args = append(args, "-o", "no_lru_maintainer")
	c := testcluster.New(t, testcluster.Options{Masters: 1, MemcachedArgs: args})
	return (&pair{t: t, fake: m, real: c.Master[0], fence: "mn\r\n", fenceReply: "MN\r\n", normalise: roundSeconds}).connect()
}

// lines checks requests in which "|" stands for the end of a line.
func (p *pair) lines(requests ...string) {
	p.t.Helper()
	for _, request := range requests {
		p.agree(strings.ReplaceAll(request, "|", "\r\n") + "\r\n")
	}
}

func TestMemcachedEdgeCases(t *testing.T) {
	soon, long := time.Now().Unix()+5000, strings.Repeat("k", 251)
	for name, requests := range map[string][]string{
		"cas ids": {
			"set k 7 0 1|a", "gets k", "touch k 1000", "gats 2000 k", "append k 0 0 1|b", "gets k k nope", "cas k 0 0 1 1|c",
			"cas k 0 0 1 0|c", "cas nope 0 0 1 1|c", "cas k 0 -1 1 2|c", "get k", "ms k 1 c|d", "md k C1", "md k C4", "md k C4",
			"set k 0 0 1|e", "flush_all", "gets k", "ms k 1 c|f", "flush_all 0 noreply", "ms k 1 c|g", "flush_all 1000", "gets k",
		},
		"expiration": {
			"set k 0 2592000 1|a", "mg k t", "set k 0 2592001 1|a", "get k", "set k 0 2147483648 1|a", "get k", "set k 0 -1 1|a",
			"add k 0 0 1|b", "mg k t", fmt.Sprintf("touch k %d", soon), "mg k t", "gat -1 k", "get k", "mg k t N1000", "mg j N1000 t",
			"mg j t T3000", "mg j T0 t", "touch j -1", "touch j 0",
		},
		"counters": {
			"incr k 1", "set k 3 1000 2|10", "decr k 1", "gets k", "decr k 100", "incr k 100", "mg k v t f c", "incr k -1", "incr k x",
			"set k 0 0 20|18446744073709551615", "incr k 2", "get k", "set k 0 0 20|18446744073709551616", "incr k 1",
			"set k 0 0 0|", "incr k 1", "set k 0 0 2|-1", "incr k 1", "set k 0 0 4| 1 x", "incr k 1", "set k 0 0 2|1x", "decr k 1",
		},
		"recache token": {
			"ms k 1 T1000|a", "mg k h l u", "mg k h", "mg k h", "md k I T3000", "gets k", "mg k u c t", "mg k v", "md k I C2", "mg k c",
			"ms k 1 I C1 c|b", "mg k v t", "ms k 1 T1000|c", "mg k R500", "mg k R2000", "mg k R2000", "mg nope k Oabc", "mg nope q",
			"md nope q k O1", "md k q", "ms k 1 q k|a", "ms k 1 q ME k O1 c|a",
		},
		"bad input": {
			"", "nope", "GET k", "get", "gat", "gat 1", "gat x k", "get " + long, "set " + long + " 0 0 1|a", "delete " + long,
			"set k 0 0|a", "set k x 0 1|a", "set k 0 0 -1", "set k 0 0 1|abc", "cas k 0 0 1 x|a", "delete", "delete k 0", "delete k 1",
			"delete k 0 noreply", "touch k", "touch k x", "incr k", "flush_all x", "stats nope", "mg", "mg " + long, "mg k !", "mg k v v",
			"mg k Tx", "ms k", "ms k x", "ms k 1 MX|a", "ms k 1 !|a", "ms k 1 Fx|a", "ms k 1|abc", "md k !", "md k Cx", "get  k  j",
		},
	} {
		t.Run(name, func(t *testing.T) { memcachedPair(t, fake.NewMemcached()).lines(requests...) })
	}
}

func TestMemcachedSizeLimit(t *testing.T) {
	p := memcachedPair(t, fake.NewMemcached())
	const fits = 1<<20 - 59 - len("k")
	for _, header := range []string{
		"set k 0 0 %d", "set k 1 0 %d", "add k 0 0 %d", "replace k 0 0 %d", "append k 0 0 %d", "cas k 0 0 %d 1",
		"set k 0 0 %d noreply", "ms k %d", "ms k %d ME",
	} {
		for _, size := range []int{fits - 4, fits - 3, fits, fits + 1} {
			p.lines("set k 0 0 1|a", fmt.Sprintf(header, size)+"|"+strings.Repeat("x", size), "mg k s c")
		}
	}
}

func TestMemcachedRandomCommands(t *testing.T) {
	templates := []string{
		"get KEY KEY", "gets KEY", "gat TTL KEY", "gats TTL KEY KEY", "touch KEY TTL QUIET", "delete KEY QUIET",
		"incr KEY DELTA QUIET", "decr KEY DELTA QUIET", "STORE KEY FLAGS TTL SIZE QUIET", "STORE KEY FLAGS TTL SIZE",
		"cas KEY FLAGS TTL SIZE ID QUIET", "mg KEY v f c t k s h l", "mg KEY u c h GETFLAG", "mg KEY GETFLAG t v",
		"ms KEY SIZE c MODE COMPARE SETFLAG", "md KEY COMPARE DELFLAG",
	}
	choices := map[string][]string{
		"KEY": {"a", "b", "c"}, "TTL": {"0", "0", "1000", "5000", "-1", "2592001"}, "QUIET": {"", "", "", "noreply"},
		"DELTA": {"1", "95", "18446744073709551615"}, "FLAGS": {"0", "4294967295"},
		"STORE":   {"set", "add", "replace", "append", "prepend"},
		"GETFLAG": {"", "q", "N1000", "T3000", "R2000", "O9"}, "MODE": {"", "MS", "ME", "MR", "MA", "MP"},
		"SETFLAG": {"", "q", "F5 T1000", "T-1", "I", "k O1"}, "DELFLAG": {"", "q", "I", "I T1000", "k"},
	}
	for seed := range uint64(3) {
		p, rng := memcachedPair(t, fake.NewMemcached()), rand.New(rand.NewPCG(seed, 0))
		for step := range 2000 {
			// A fresh id tells which ones are recent enough to match an item.
			var last int
			reply := p.askFake("ms id 0 c\r\n\r\n")
			require.Equal(t, p.askReal("ms id 0 c\r\n\r\n"), reply, "seed %d, step %d", seed, step)
			_, err := fmt.Sscanf(reply, "HD c%d", &last)
			require.NoError(t, err)

			id, value := strconv.Itoa(max(last-rng.IntN(6), 0)), pick(rng, "", "7", "100", "text", "a\r\nb")
			choices["ID"], choices["COMPARE"], choices["SIZE"] = []string{id}, []string{"", "C" + id}, []string{strconv.Itoa(len(value))}
			template := pick(rng, templates...)
			request := strings.Join(expand(rng, template, choices), " ") + "\r\n"
			if strings.Contains(template, "SIZE") {
				request += value + "\r\n"
			}
			require.True(t, p.agree(request), "seed %d, step %d", seed, step)
		}
	}
}

func TestMemcachedStatsAndKeyListing(t *testing.T) {
	p := memcachedPair(t, fake.NewMemcached())
	p.lines("set plain 0 0 1|a", "set a/b%c+d~é:_ 1 1000 2|bb", "get plain")
	varying := regexp.MustCompile(`(pid |time |version |exp=|la=|cls=)[\d.]+`)
	split := func(reply string) []string { return strings.Split(varying.ReplaceAllString(reply, "$1"), "\n") }
	for _, request := range []string{"stats\r\n", "stats settings\r\n"} {
		assert.Subset(t, split(p.askReal(request)), split(p.askFake(request)))
	}
	p.lines("set expired 0 -1 1|c")
	for _, request := range []string{"lru_crawler metadump hash\r\n", "lru_crawler metadump all\r\n"} {
		// The crawler takes no pipelined fence, and may still be busy with the last listing.
		listing := "BUSY"
		for strings.HasPrefix(listing, "BUSY") {
			if listing = p.connect().exchange(request, "\r\n"); strings.HasPrefix(listing, "BUSY") {
				time.Sleep(10 * time.Millisecond)
			}
		}
		assert.ElementsMatch(t, split(listing), split(p.askFake(request)))
	}
}

func TestMemcachedExpiresAndRestarts(t *testing.T) {
	t.Parallel()
	p := memcachedPair(t, fake.NewMemcached())
	p.lines("set short 0 1 1|a", "set long 0 1000 1|b", "set touched 0 1000 1|c", "touch touched 1")
	time.Sleep(1100 * time.Millisecond)
	require.Eventually(t, func() bool { return p.askReal("mg touched\r\n") == "EN\r\n" }, 5*time.Second, 50*time.Millisecond)
	p.lines("gets short long touched", "add short 0 0 1|d", "gets short")
	p.restart()
	p.lines("gets long", "ms long 1 c|e")
}

func TestMemcachedEvictsTheOldest(t *testing.T) {
	m := fake.NewMemcached()
	p := memcachedPair(t, m, "-m", "2")
	const written = 60
	for i := range written {
		p.lines(fmt.Sprintf("set k%d 0 0 100000|%s", i, strings.Repeat("x", 100000)))
	}
	kept, err := strconv.Atoi(regexp.MustCompile(`curr_items (\d+)`).FindStringSubmatch(p.askReal("stats\r\n"))[1])
	require.NoError(t, err)
	require.Less(t, kept, written)
	m.SetCapacity(kept)
	for i := range written {
		p.lines(fmt.Sprintf("mg k%d c", i))
	}
	evictions := regexp.MustCompile(`STAT evictions \d+`)
	assert.Equal(t, evictions.FindString(p.askReal("stats\r\n")), evictions.FindString(p.askFake("stats\r\n")))
}
