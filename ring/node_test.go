package ring

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/tier"
)

func TestSilenceCostsOneTimeoutAndOnlyAnAnswerEndsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, accept := scripted(t)
		start := time.Now()
		replies := together(n, store(Set, "a", "1"), On(Get, "b"))
		accept().greet("1").expect("set a 0 0 1\r\n1\r\n")
		got := replies()
		require.ErrorIs(t, got[0].Err, tier.ErrOutcomeUnknown)
		require.ErrorIs(t, got[1].Err, tier.ErrUnavailable)
		assert.True(t, tier.IsTimeout(got[0].Err))
		require.ErrorIs(t, n.Do(On(Delete, "a")).Err, tier.ErrUnavailable)
		assert.InDelta(t, timeout, time.Since(start), float64(timeout/20))

		accept().expect("stats\r\nstats settings\r\nmn\r\n").reply("ERROR Too many open connections")
		accept().expect("gets twinring:probe\r\n").reply("ERROR Too many open connections")
		silent := accept()
		synctest.Wait()
		require.Error(t, n.Status().Err)
		silent.greet("1")
		synctest.Wait()
		assert.NoError(t, n.Status().Err)
	})
}

func TestProgressEarnsTimeButATrickleDoesNot(t *testing.T) {
	for size, wantErr := range map[int]bool{256 << 10: false, 10: true} {
		synctest.Test(t, func(t *testing.T) {
			n, accept := scripted(t)
			replies := together(n, On(Get, "k"))
			p := accept().greet("1").expect("gets k\r\n").reply(fmt.Sprintf("VALUE k 0 %d 1", 4*size))
			for range 4 {
				time.Sleep(timeout * 2 / 5)
				_, _ = p.Write(make([]byte, size))
			}
			p.reply("", "END")
			assert.Equal(t, wantErr, replies()[0].Err != nil)
		})
	}
}

func TestADeadIdleConnectionNeverCarriesAConditionalWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, accept := scripted(t)
		opened := together(n, On(Get, "k"))
		p := accept().greet("1").expect("gets k\r\n").reply("END")
		opened()
		_ = p.Close()
		time.Sleep(2 * pingAfter)

		replies := together(n, On(Increment, "k"))
		accept().greet("1").expect("incr k 0\r\n").reply("3")
		require.NoError(t, replies()[0].Err)
		assert.NoError(t, n.Status().Err)
		assert.False(t, n.Identity().Restarted)
	})
}

func TestATokenMeansItsIDOnlyToTheProcessThatIssuedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, accept := scripted(t)
		read := together(n, On(Get, "k"))
		p := accept().greet("1").expect("gets k\r\n").reply("VALUE k 0 1 5", "v", "END")
		swap := store(CompareAndSwap, "k", "w")
		swap.CasID, swap.Expiration = read()[0].CasID, -1
		synctest.Wait()

		swapped := together(n, swap)
		p.expect("cas k 0 2592001 1 5\r\nw\r\n").reply("STORED")
		require.NoError(t, swapped()[0].Err)
		_ = p.Close()
		time.Sleep(2 * pingAfter)

		swapped = together(n, swap)
		p = accept().greet("2").expect("cas k 0 2592001 1 ")
		id, _ := p.r.ReadString('\r')
		p.expect("\nw\r\n").reply("EXISTS")
		assert.Greater(t, len(id), 10, "an id that no server reaches")
		require.ErrorIs(t, swapped()[0].Err, memcache.ErrCASConflict)
		assert.True(t, n.Identity().Restarted)
	})
}

func TestInspectGivesTheTimeLeftAsAnExpiration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, accept := scripted(t)
		replies := together(n, On(Inspect, "k"), On(Inspect, "k"), On(Inspect, "k"), On(Inspect, "k"))
		p := accept().greet("1").expect(strings.Repeat("mg k v f c t u\r\n", 4))
		p.reply("VA 1 f0 c1 t-1", "v", "VA 1 f0 c1 t60", "v", "VA 1 f0 c1 t0", "v", "VA 1 f0 c1 t3000000", "v")
		got := replies()
		for i, want := range []int32{0, 60, expiry.Past, int32(time.Now().Unix() + 3_000_000)} {
			assert.Equal(t, want, got[i].Expiration, i)
		}
	})
}

// The race on dialer.try.
func TestARestartBehindARelayIsNotTakenForAProxy(t *testing.T) {
	for hangUps := range 4 {
		synctest.Test(t, func(t *testing.T) {
			n, accept := scripted(t)
			opened := together(n, On(Get, "k"))
			p := accept().greet("1").expect("gets k\r\n").reply("END")
			opened()
			_ = p.Close()

			go func() {
				for range hangUps {
					p := accept()
					_, _ = p.r.Peek(1)
					_ = p.Close()
				}
				for p := accept(); p != nil; p = accept() {
					go p.serveEmpty("2")
				}
			}()
			n.Do(On(Get, "k"))
			time.Sleep(10 * timeout)
			require.ErrorIs(t, n.Do(On(Get, "k")).Err, memcache.ErrCacheMiss)
			assert.NotZero(t, n.Identity().Incarnation, "after %d hang-ups", hangUps)
			assert.True(t, n.Identity().Restarted)
		})
	}
}

func TestCheckKey(t *testing.T) {
	for _, key := range []string{"", "a b", "a\r\nflush_all", "a\x7f", strings.Repeat("k", 251)} {
		assert.Equal(t, memcache.ErrMalformedKey, CheckKey(key), "%q", key)
	}
	assert.NoError(t, CheckKey("ключ}"+strings.Repeat("k", 241)))
}

func TestImpatientLoneCallersStillFindOutAFrozenNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, accept := scripted(t)
		go func() {
			accept().greet("1").expect("gets k\r\n")
			accept().greet("1").expect("mn\r\n")
		}()
		ctx, cancel := context.WithTimeout(t.Context(), timeout/4)
		defer cancel()
		start := time.Now()
		_, err := n.Get(ctx, "k")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, timeout/4, time.Since(start))
		require.NoError(t, n.Status().Err, "a caller's deadline is not the node's fault")
		time.Sleep(timeout * 11 / 10)
		assert.Error(t, n.Status().Err)
	})
}

func TestTimeSpentOnOtherServersIsNotTheNodesFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, accept := scripted(t)
		sent := make(chan struct{})
		go func() {
			p := accept().greet("1").expect("delete k\r\n")
			close(sent)
			p.reply("DELETED")
		}()
		replies := n.DoAll(func() {
			<-sent
			time.Sleep(timeout)
		}, On(Delete, "k"))
		require.NoError(t, replies[0].Err)
	})
}

func TestAKeyThatCouldPassForACommandIsNeverSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, accept := scripted(t)
		const key = "k\r\nflush_all"
		replies := together(n, On(Get, key), On(Inspect, key), store(Set, key, "v"), On(Delete, "k"))
		accept().greet("1").expect("delete k\r\n").reply("DELETED")
		got := replies()
		for _, reply := range got[:3] {
			require.ErrorIs(t, reply.Err, memcache.ErrMalformedKey)
		}
		assert.NoError(t, got[3].Err)
	})
}

func TestAKeyThatCouldPassForAnOptionIsNotTheLastWord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, accept := scripted(t)
		replies := together(n, On(Delete, "noreply"))
		accept().greet("1").expect("delete noreply 0\r\n").reply("DELETED")
		assert.NoError(t, replies()[0].Err)
	})
}

func TestTheRestOfACallGoesToNoOtherProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, accept := scripted(t)
		go func() {
			first := accept().greet("1").expect("mn\r\n").reply("MN")
			_ = first.expect("incr k 1\r\nmg k v f c t u\r\n").reply("8").Close()
			second := accept().greet("2")
			if _, err := second.r.ReadString('\n'); err == nil {
				second.reply("EN")
			}
		}()
		require.NoError(t, n.Do(Command{Verb: Ping}).Err)
		increment := On(Increment, "k")
		increment.Number, increment.OnlyOn = 1, n.Identity().Incarnation
		replies := n.DoAll(nil, increment, On(Inspect, "k"))
		assert.EqualValues(t, 8, replies[0].Number)
		assert.ErrorIs(t, replies[1].Err, tier.ErrOutcomeUnknown)
	})
}

func TestAKeptNodeIsTheSameHoweverItsHostIsSpelt(t *testing.T) {
	first := New(Config{Name: "master", Addresses: []Address{{"tcp", "cache:1"}}, Timeout: time.Second}, nil)
	defer first.Close()
	next := New(Config{Name: "master", Addresses: []Address{{"tcp", "CACHE:1"}}, IDs: []int{0}, Keep: first.Nodes(), Timeout: time.Second}, nil)
	assert.Same(t, first.Nodes()[0], next.Nodes()[0])
}
